"""A student, with AdamW, averaged weights, resized crops and calibration all switched on."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.api import reports
from multiverse_jax.data.copies import are_copies
from multiverse_jax.sweeps.folder import Trial, varied_fields
from multiverse_jax.training import distilling
from multiverse_jax.training.compiled import check_feasible
from multiverse_jax.training.feed import training_examples
from multiverse_jax.training.setup import set_up
from tests.tiny import SETTINGS, interrupt, tiny_arrays

ARRAYS, OTHERS = tiny_arrays(), tiny_arrays(seed=3)["x_train"][:60:3]
STUDENT = {
    "data.image_size": 12,
    "multiverse.copies": 1,
    "augment.shift": 0,
    "augment.resized_crop": 0.9,
    "train.optimizer": "adamw",
    "train.learning_rate": 0.02,
    "train.average": 0.5,
    "train.calibrate": True,
    "train.convolution": "reference",
}


@pytest.fixture(scope="module")
def student(tiny_run, tmp_path_factory):
    """The unlabelled folder has 20 new images, and a copy of every labelled one."""
    folder = tmp_path_factory.mktemp("unlabelled")
    for number, image in enumerate([*OTHERS, *ARRAYS["x_train"][:60], *ARRAYS["x_test"]]):
        Image.fromarray(image).save(folder / f"{number:03}.png")
    return STUDENT | {"distill.teacher": mv.load(tiny_run.folder.path), "distill.images": folder}


def test_the_targets_are_the_teachers_and_held_out_images_are_kept_away(tiny_run, student):
    plain = {"augment.resized_crop": 0, "data.image_size": 0, "distill.label_share": 0.25}
    setup = set_up(mv.load_config(tiny_run.config_file, student | plain))
    examples, train = training_examples(setup), setup.dataset.train
    images = examples["image"][:]
    assert (len(images), setup.teaching.left_out) == (48 + 20 + 48, 12 + 35)
    np.testing.assert_array_equal(images[:68], np.concatenate([train.images, OTHERS]))
    held_out = {image.tobytes() for image in [*ARRAYS["x_test"], *setup.dataset.validation.images]}
    assert not held_out & {image.tobytes() for image in images}

    expected = np.sqrt(student["distill.teacher"].predict(images).astype(np.float64))
    expected /= expected.sum(axis=1, keepdims=True)
    expected[:48] = 0.75 * expected[:48] + 0.25 * np.eye(3)[train.labels]
    np.testing.assert_allclose(examples["label"], expected, atol=1e-5)


def test_a_student_learns_and_resumes_exactly_without_asking_again(new_run, student, monkeypatch):
    model = new_run.train(student)
    monkeypatch.setattr(distilling, "tqdm", None)
    stopped = new_run.at(new_run.folder.path.with_name("stopped"))
    interrupt(stopped, 17, student | {"train.feed": "stream"})
    stopped.train(student)
    assert stopped.losses() == new_run.losses()
    stopped.assert_same_as(new_run)

    result, teacher = model.result, student["distill.teacher"].result
    assert (result["steps"], result["image_shape"]) == (4 * (116 // 8), [12, 12, 3])
    assert result["test_error"] < 0.2
    assert result["teacher_test_error"] == teacher["test_error"]
    assert result["temperature"] != 1
    assert np.load(new_run.folder.evaluation_file)["augmented"].shape == (4, 8, 12, 12, 3)
    assert model.config.distill.teacher == model.config.distill.images == ""


def test_a_teacher_is_trained_first_if_there_is_none(tiny_run, new_run, tmp_path):
    (tmp_path / "teacher.json").write_text(json.dumps(SETTINGS))
    shutil.copytree(tiny_run.folder.path, new_run.folder.path / "teacher")
    settings = {"distill.teacher_config": str(tmp_path / "teacher.json"), "train.steps": 2}
    result = new_run.train(STUDENT | settings).result
    assert result["teacher_validation_error"] == tiny_run.result()["validation_error"]

    moved = new_run.folder.path.rename(tmp_path / "moved")
    assert mv.train(mv.load_config(moved / "config.json"), moved).result == result
    shutil.rmtree(moved / "teacher")
    with pytest.raises(mv.UserError, match="no teacher's run"):
        mv.train(mv.load_config(moved / "config.json"), moved)

    elsewhere = new_run.at(tmp_path / "elsewhere")
    with pytest.raises(mv.UserError, match="only 48 training images"):
        elsewhere.train(settings | {"train.batch_size": 49})
    assert not elsewhere.folder.path.exists()


def test_a_student_that_is_not_mirrored_gets_a_teacher_that_is_not(new_run, tmp_path):
    (tmp_path / "teacher.json").write_text(json.dumps(SETTINGS | {"train.steps": 1}))
    settings = {"distill.teacher_config": str(tmp_path / "teacher.json"), "train.steps": 1}
    new_run.train(settings | {"augment.flip": False})
    teacher = mv.load(new_run.folder.path / "teacher").config.augment
    assert (teacher.flip, teacher.shift) == (False, SETTINGS["augment.shift"])


def test_no_teacher_is_trained_for_images_that_the_probe_gets_right(new_run, monkeypatch):
    monkeypatch.setattr("multiverse_jax.training.resolve.ENOUGH_IMAGES", 10)
    monkeypatch.setattr("multiverse_jax.training.resolve._EASY_ERROR", 1)
    model = new_run.train({"distill.teacher_config": "no such recipe", "train.steps": 1})
    assert new_run.folder.read_choices()[0]["field"] == "distill.spare_teacher"
    assert mv.train(new_run.folder.config_file).result == model.result


def test_a_teacher_that_cannot_start_is_named_as_the_cause(new_run, tmp_path):
    (tmp_path / "teacher.json").write_text(json.dumps({"finetune.model": "nowhere"}))
    with pytest.raises(mv.UserError, match="That is about the teacher"):
        new_run.train({"distill.teacher_config": str(tmp_path / "teacher.json")})


def test_a_handful_of_images_does_not_calibrate(new_run, caplog):
    settings = {"train.calibrate": True, "data.validation_fraction": 0.1, "train.steps": 1}
    assert "temperature" not in new_run.train(settings).result
    assert "will not be calibrated" in caplog.text


def test_teachers_that_do_not_suit_are_refused(tiny_run, new_run):
    teacher = mv.load(tiny_run.folder.path)
    mistakes = {
        "does not know these classes: cat": {
            "distill.teacher": dataclasses.replace(teacher, class_names=("bee", "ant", "owl"))
        },
        "needs a teacher": {"distill.images": "somewhere"},
    }
    for message, overrides in mistakes.items():
        with pytest.raises(mv.UserError, match=message):
            new_run.train(overrides)


def test_unlabelled_images_do_not_make_the_batch_too_large_for_a_few_labelled(tiny_run, student):
    settings = student | {"train.batch_size": 0, "data.train_limit": 6}
    setup = set_up(mv.load_config(tiny_run.config_file, settings))
    check_feasible(setup.config, setup.dataset)
    assert setup.config.train.batch_size == 6


def test_a_sweep_names_the_teachers_that_it_compares():
    trials = [Trial(name, None, {"distill.teacher": name}, "finished", {}) for name in "ab"]
    assert varied_fields(trials) == ["distill.teacher"]


def test_a_report_without_names_has_none_in_its_teachers_page_either(
    tiny_run, tmp_path, monkeypatch
):
    for folder in ("student", "student/teacher"):
        shutil.copytree(tiny_run.folder.path, tmp_path / folder)
    written = {}
    monkeypatch.setattr(
        reports, "write_run_report", lambda path, names: written.update({path: names})
    )
    mv.report(tmp_path / "student", names=False)
    assert written == {tmp_path / "student": False, tmp_path / "student/teacher": False}


def test_a_copy_is_known_after_resizing_and_compression(tmp_path):
    smooth = [Image.fromarray(image).resize((64, 64), Image.Resampling.BICUBIC) for image in OTHERS]
    smooth[0].resize((100, 100)).save(tmp_path / "copy.jpg", quality=90)
    copy = Image.open(tmp_path / "copy.jpg").resize((64, 64))
    found = are_copies(np.array([copy, *smooth[10:]]), of=np.array(smooth[:10]))
    assert found.tolist() == [True] + [False] * 10
