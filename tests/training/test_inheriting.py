import dataclasses

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax import migrations
from multiverse_jax.data.learnt import Learnt
from multiverse_jax.training.setup import set_up
from tests.tiny import tiny_arrays

ARRAYS, OTHERS = tiny_arrays(), tiny_arrays(seed=1)
HEAD_ONLY = {"multiverse.at": "head"}
ROLES = {"distill.teacher": "teacher", "finetune.model": "starting model"}


@pytest.fixture(scope="module")
def learnt(tiny_run):
    train = set_up(mv.load_config(tiny_run.config_file)).dataset.train
    return np.array(train.images), train.labels


def with_learnt_tests(learnt, count):
    """Other data, whose first test images are ones that the tiny run has learnt."""
    images, labels = OTHERS["x_test"].copy(), OTHERS["y_test"].copy()
    images[:count], labels[:count] = learnt[0][:count], learnt[1][:count]
    return OTHERS | {"x_test": images, "y_test": labels}


def config_with(tiny_run, field, **data):
    settings = {f"data.{name}": value for name, value in data.items()} | HEAD_ONLY
    return mv.load_config(tiny_run.config_file, {field: tiny_run.folder.model_file} | settings)


@pytest.mark.parametrize("field", ROLES)
def test_learnt_images_leave_the_test_split_at_any_size(tiny_run, learnt, field):
    config = config_with(tiny_run, field, image_size=12)
    dataset = set_up(config, with_learnt_tests(learnt, 5)).dataset
    assert len(dataset.test) == 16
    assert dataset.name_of("test", 0) == "row 5 of x_test"
    assert f"5 of the 21 test images, since the {ROLES[field]}" in dataset.warnings[-1]
    with pytest.raises(mv.UserError, match="has learnt all 21 test images"):
        set_up(config, with_learnt_tests(learnt, 21))


@pytest.mark.parametrize("field", ROLES)
def test_a_target_that_the_earlier_model_was_trained_on_is_refused(tiny_run, field):
    with pytest.raises(mv.UserError, match=r"were trained on \(cat\)"):
        set_up(config_with(tiny_run, field, target_classes="cat,dog,eel"))


def test_a_model_without_a_record_is_refused_on_other_splits_of_its_data(tiny_run):
    model = dataclasses.replace(mv.load(tiny_run.folder.model_file), learnt=Learnt())
    settings = {"finetune.model": model, "data.validation_fraction": 0.3} | HEAD_ONLY
    with pytest.raises(mv.UserError, match="may have learnt images"):
        set_up(mv.load_config(tiny_run.config_file, settings))


def test_the_record_passes_through_training_cutting_and_enrolling(tiny_run, learnt, tmp_path):
    unlabelled, examples, new = tiny_arrays(seed=2)["x_train"][:9].reshape(3, 3, 8, 8, 3)
    (tmp_path / "extra").mkdir()
    for n, image in enumerate(unlabelled):
        Image.fromarray(image).save(tmp_path / "extra" / f"{n}.png")
    config = config_with(tiny_run, "distill.teacher")
    config.distill.images = str(tmp_path / "extra")
    student = mv.train(config, tmp_path / "run", data=(data := with_learnt_tests(learnt, 5)))
    again = mv.evaluate(student.file, data)
    assert (again["examples"], again["left_out"]) == (16, 5)
    assert again["error"] == student.result["test_error"]

    short = mv.cut(student, OTHERS["x_train"], 4)
    mv.enroll(short, examples, [0, 1, 1], output=(file := tmp_path / "enrolled.safetensors"))
    own = set_up(config, data).dataset.train.images[:2]
    images = np.concatenate([learnt[0][:4], own, unlabelled, examples, new])
    found = mv.evaluate(file, {"x_test": images, "y_test": np.arange(15) % 2})
    assert (found["examples"], found["left_out"]) == (3, 12)
    assert "ant" in mv.cut(file, OTHERS["x_train"], 2).bequest.classes
    with pytest.raises(mv.UserError, match="trained on all"):
        mv.evaluate(file, {"x_test": examples, "y_test": np.array([0, 1, 1])})


def test_a_stored_student_leaves_out_the_unlabelled_images_that_it_did():
    held_out = ARRAYS["x_test"] // 2
    images = np.stack([held_out[0] + 4, held_out[0] + 5, held_out[1][:, ::-1]])
    assert migrations.are_copies(images, held_out).tolist() == [True, False, False]
