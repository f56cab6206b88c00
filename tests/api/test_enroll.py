import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.data.learnt import Learnt
from tests.tiny import tiny_arrays

ARRAYS = tiny_arrays(seed=3)
IMAGES, NAMES = ARRAYS["x_test"], ARRAYS["class_names"][ARRAYS["y_test"]]
NOISE = np.random.default_rng(0).integers(0, 256, (39, 8, 8, 3), np.uint8)


@pytest.fixture(scope="module")
def base(tiny_run):
    return mv.load(tiny_run.folder.path)


def unit(rows):
    return rows / np.linalg.norm(np.float64(rows), axis=-1, keepdims=True)


def save(images, names, folder):
    for number, (image, name) in enumerate(zip(images, names, strict=True)):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path(folder, name, f"{number}.png"))


def test_a_class_is_the_mean_direction_of_its_examples(base, tmp_path):
    mv.enroll(base, IMAGES, NAMES, strangers=NOISE, output=tmp_path / "m.safetensors")
    model, embeddings = mv.load(tmp_path / "m.safetensors"), unit(base.embed(IMAGES))
    centres = unit(embeddings.reshape(5, 7, -1).mean(axis=1))
    logits = 20 * embeddings @ centres.T
    expected = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert model.class_names == ("ant", "bee", "cat", "dog", "eel")
    np.testing.assert_allclose(model.predict(IMAGES), expected, atol=1e-4)
    unaware = dataclasses.replace(model, learnt=Learnt())
    error = mv.evaluate(unaware, {"x_test": IMAGES, "y_test": NAMES})["error"]
    assert error == np.mean(expected.argmax(axis=1) != ARRAYS["y_test"])
    assert model.is_known(IMAGES).mean() > 0.8
    assert model.is_known(NOISE).sum() <= 2
    with pytest.raises(mv.UserError, match="where its data is"):
        mv.evaluate(model)


def test_adding_replacing_and_removing_needs_no_earlier_images(base, tmp_path):
    file, last = tmp_path / "m.safetensors", np.isin(NAMES, ["cat", "dog", "eel"])
    first = np.concatenate([IMAGES[:14], NOISE[:4]])
    mv.enroll(
        base, first, [*NAMES[:14], "x", "x", "cat", "cat"], false_accept_rate=0.2, output=file
    )
    stepwise = mv.enroll(file, IMAGES[last], NAMES[last], remove="x", replace=True)
    at_once = mv.enroll(base, IMAGES, NAMES, false_accept_rate=0.2)
    assert stepwise.class_names == at_once.class_names
    np.testing.assert_allclose(stepwise.predict(IMAGES), at_once.predict(IMAGES), atol=1e-4)
    assert stepwise.result["threshold"] == pytest.approx(at_once.result["threshold"], abs=1e-3)
    assert stepwise.result["threshold_from"] == "left-out classes"

    checked = mv.enroll(at_once, strangers=NOISE)
    assert mv.enroll(checked, remove=["ant"]).result["threshold_samples"] == len(NOISE)


def test_more_photos_add_to_a_class_and_none_counts_twice(base, tmp_path):
    file = tmp_path / "m.safetensors"
    mv.enroll(base, IMAGES[::2], NAMES[::2], strangers=NOISE, output=file)
    stepwise, at_once = (
        mv.enroll(file, IMAGES, NAMES),
        mv.enroll(base, IMAGES, NAMES, strangers=NOISE),
    )
    assert len(stepwise.enrolment.labels) == len(IMAGES)
    np.testing.assert_allclose(stepwise.predict(IMAGES), at_once.predict(IMAGES), atol=1e-4)
    assert stepwise.known_rule.radius == pytest.approx(at_once.known_rule.radius, rel=0.01)


def test_a_label_is_one_class_however_it_is_spelt(base):
    model = mv.enroll(base, IMAGES[:5], ["Ann", "Ann", "ann\u200b", "A", "a"])
    assert model.class_names == ("Ann", "A", "a")
    model = mv.enroll(model, IMAGES[5:8], ["ANN", "Bob", "Cy"])
    assert np.bincount(model.enrolment.labels).tolist() == [4, 1, 1, 1, 1]
    assert mv.enroll(model, remove="BOB").class_names == ("Ann", "A", "a", "Cy")


def test_a_dict_of_labels_is_read_by_path_or_by_file_name(base, tmp_path):
    save(IMAGES[[0, 7, 14]], ["x"] * 3, tmp_path)
    labels = {"2.png": "cat", tmp_path / "x/1.png": "bee", str(tmp_path / "x/0.png"): "ant"}
    model = mv.enroll(base, tmp_path, labels)
    assert model.class_names == ("ant", "bee", "cat")
    with pytest.raises(mv.UserError, match=r"lacks .*0\.png"):
        mv.enroll(base, tmp_path, {"ant": ["0.png"], "bee": ["1.png", "2.png"]})
    save(IMAGES[:3], ["y"] * 3, tmp_path)
    with pytest.raises(mv.UserError, match=r"lacks .*2\.png"):
        mv.enroll(base, tmp_path, labels)


def test_a_picture_under_two_names_or_among_the_strangers_is_named(base, caplog):
    mv.enroll(base, IMAGES[[0, 7, 14, 7]], ["a", "b", "c", "again"])
    assert "apart: b, again." in caplog.text
    mv.enroll(base, IMAGES[[0, 7]], ["a", "b"], strangers=IMAGES[[14, 7]])
    assert "1 look to be b, and no longer count" in caplog.text


@pytest.mark.parametrize("recipe", ["photos", "photos:small", "photos_tiny"])
def test_a_model_of_each_recipe_for_photos_can_be_enrolled_into(base, recipe):
    config = mv.load_config(recipe, {"model": base.config.model.to_dict()})
    model = mv.enroll(dataclasses.replace(base.averaged(), config=config), IMAGES, range(35))
    assert mv.enroll(model, remove=3).predict(IMAGES).shape == (35, 34)


def test_the_command_takes_folders_a_lone_class_and_tables(tiny_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    save(IMAGES[:14], NAMES[:14], "data/train")
    save(IMAGES[14:21], NAMES[:7], "data/test")
    save(IMAGES[21:28], NAMES[21:28], "more")
    Path("more/t.csv").write_text("path,a,b\ndog/0.png,p,r\ndog/1.png,q,r\ndog/2.png,q,s\n")

    def enroll(model, *words):
        assert main(["enroll", str(model), *words]) == 0
        return mv.load(words[-1].removeprefix("--output=")).class_names

    assert enroll(tiny_run.folder.path, "data", "--output=1.safetensors") == ("ant", "bee")
    printed = capsys.readouterr()
    assert "14 images" in printed.out
    assert "leaving out each of 2 classes" in printed.out
    assert "too little" in printed.err
    words = "more/t.csv", "--config.data.label_column=b", "--remove=ant", "--output=2.safetensors"
    assert enroll("1.safetensors", *words) == ("bee", "r", "s")
    Path("more/t.csv").unlink()
    assert enroll("1.safetensors", "more", "--output=2.safetensors") == ("ant", "bee", "dog")
    with pytest.raises(mv.UserError, match="give --label=NAME"):
        mv.enroll("1.safetensors", "more/dog")
    words = "more/dog/0.png", "--label=Rex", "--output=3.safetensors"
    assert enroll("2.safetensors", *words) == ("ant", "bee", "dog", "Rex")

    capsys.readouterr()
    assert main(["predict", "3.safetensors", "more", "--unknown", "--top=2", "--json"]) == 0
    rows = json.loads(capsys.readouterr().out)
    assert list(rows[0]) == ["path", "rank", "label", "probability", "known"]
    expected = mv.load("3.safetensors").is_known(IMAGES[21:28])
    assert [row["known"] for row in rows[::2]] == expected.tolist()
    with pytest.raises(mv.UserError, match="examples too"):
        mv.enroll("1.safetensors", "data", strangers="data")


def test_a_trained_classifier_knows_images_near_its_training_images(base):
    own = tiny_arrays()["x_train"][:60]
    assert base.is_known(own).mean() > 0.6
    assert not base.is_known(np.full((1, 8, 8, 3), 255, np.uint8)).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: mv.enroll(m), "Give the examples"),
        (lambda m: mv.enroll(m, IMAGES), "need their classes"),
        (lambda m: mv.enroll(m, IMAGES, ["a"]), "1 labels for 35"),
        (lambda m: mv.enroll(m, IMAGES[:2], ["a", None]), "must be a name"),
        (lambda m: mv.enroll(m, IMAGES[:2], {0: "a", 1: "b"}), "each image's path"),
        (lambda m: mv.enroll(m, IMAGES[:2], {"a", "b"}), "no order"),
        (lambda m: mv.enroll(mv.enroll(m, IMAGES, NAMES), NOISE, "ant", remove="ant"), "--replace"),
        (lambda m: mv.enroll(m, IMAGES, "one"), "--strangers"),
        (lambda m: mv.enroll(m, IMAGES, NAMES, false_accept_rate=5), "below 1"),
        (lambda m: mv.enroll(m, IMAGES, NAMES, reading={"crop": 0.5}), "not crop"),
        (lambda m: mv.enroll(m, ["no.png", "nor.png"], ["a", "b"]), "Cannot read"),
        (lambda m: mv.enroll(m, IMAGES, NAMES, remove="ant"), "no enrolled classes"),
        (lambda m: mv.enroll(mv.enroll(m, IMAGES, NAMES), remove="fox"), "Cannot remove fox"),
        (lambda m: mv.enroll(mv.enroll(m, IMAGES, NAMES), remove=NAMES), "not 0"),
        (lambda m: m.with_layers(1).is_known(IMAGES), "no rule"),
        (lambda m: mv.cut(m, IMAGES, 2).is_known(IMAGES), "no rule"),
        (lambda m: mv.predict(m, IMAGES, copies=0, unknown=True), "averaged weights"),
    ],
)
def test_what_cannot_work_is_refused(base, call, message):
    with pytest.raises(mv.UserError, match=message):
        call(base)
