"""What a user can act on: the files to look at, each class's figures, and how sure all that is."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.data.loading import load_dataset
from multiverse_jax.inference.scoring import assess, validation_warning
from multiverse_jax.reporting import galleries, mistakes
from multiverse_jax.reporting.run_report import run_page
from multiverse_jax.reporting.summary import headline_table
from tests.data.samples import data_config
from tests.reporting.folders import copy_of
from tests.tiny import tiny_arrays


def listed(folder):
    return list(csv.DictReader(folder.mistakes_file.read_text("utf-8-sig").splitlines()))


@pytest.fixture
def of_photos(tiny_run, tmp_path):
    """The tiny run, as if its data were files."""
    arrays, folder = tiny_arrays(), copy_of(tiny_run.folder, tmp_path / "run")
    for row in np.flatnonzero(arrays["y_train"] < 3):
        name = arrays["class_names"][arrays["y_train"][row]]
        (tmp_path / "private" / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(arrays["x_train"][row]).save(tmp_path / "private" / name / f"{row}&.png")
    dataset = load_dataset(data_config(tmp_path / "private"))
    folder.mistakes_file.unlink()
    found, arrays = assess(mv.load(folder.path), dataset)
    folder.finish(tiny_run.result() | found, arrays)
    return folder


def test_the_listed_files_are_those_that_the_model_gets_wrong_or_doubts(of_photos):
    rows, model = listed(of_photos), mv.load(of_photos.path)
    result = json.loads(of_photos.result_file.read_text())
    for split in ("test", "validation"):
        wrong = round(result[f"{split}_error"] * result[f"{split}_examples"])
        assert sum(row["split"] == split for row in rows) == wrong
    assert sum(row["split"] == "train" for row in rows) >= 24
    for row, given in zip(rows, model.predict([row["path"] for row in rows]), strict=True):
        others = dict(zip(model.class_names, given, strict=True))
        assert row["label"] == Path(row["path"]).parent.name
        assert float(row["label_probability"]) == pytest.approx(others.pop(row["label"]), abs=1e-4)
        assert row["rival"] == max(others, key=others.get)
        assert float(row["rival_probability"]) == pytest.approx(max(others.values()), abs=1e-4)


def test_the_page_names_each_pictured_file_unless_it_is_for_sharing(
    of_photos, tmp_path, monkeypatch
):
    (section,) = [s for s in run_page(of_photos)[1] if s.title == "Labels to check"]
    names = [row[1] for row in section.closing_tables[0].rows]
    for name, shown in zip(names, section.pictures[0].figure.axes[0].images, strict=True):
        np.testing.assert_array_equal(shown.get_array(), Image.open(tmp_path / "private" / name))
    monkeypatch.setattr("multiverse_jax.reporting.page.render", lambda figure: {"png": b""})
    for flags, named in (([], True), (["--no-names"], False)):
        assert main(["report", str(of_photos.path), *flags]) == 0
        page = of_photos.report_file.read_text("utf-8")
        assert ("&amp;.png" in page) == named
        assert "private" not in page


def test_a_wrong_label_comes_first_and_arrays_are_named_by_row(tiny_run):
    model, arrays = mv.load(tiny_run.folder.path), tiny_arrays()
    images = arrays["x_train"][arrays["y_train"] < 3]
    given = model.predict(images)
    labels, row = given.argmax(1), given.min(1).argmin()
    labels[row] = given[row].argmin()
    config = data_config(test_fraction=0.0, validation_fraction=0.0)
    dataset = load_dataset(
        config, {"x_train": images, "y_train": labels, "class_names": list("abc")}
    )
    _, found = assess(model, dataset)
    assert found["review_path"][0] == f"row {row} of x_train"
    np.testing.assert_array_equal(found["suspect_images"][0], images[row])


def test_a_list_with_the_user_s_corrections_is_kept(tiny_run, tmp_path):
    folder = copy_of(tiny_run.folder, tmp_path / "run")
    folder.mistakes_file.write_text("mine")
    with np.load(folder.evaluation_file) as arrays:
        folder.finish(tiny_run.result(), dict(arrays))
    assert folder.mistakes_file.read_text() == "mine"


def test_each_class_s_figures():
    arrays = {"labels": np.array([0, 0, 0, 1, 1, 3]), "predictions": np.array([0, 0, 1, 1, 2, 1])}
    (table,) = mistakes.classes_section(arrays, "abcd", "test").tables
    assert [row[:5] for row in table.rows] == [
        ("c", "0", "0.0%", "–", "0.0%"),
        ("d", "1", "–", "0.0%", "0.0%"),
        ("b", "2", "33.3%", "50.0%", "40.0%"),
        ("a", "3", "100.0%", "66.7%", "80.0%"),
    ]


def test_reliability_sets_sureness_against_being_right():
    right = np.r_[np.arange(20) < 15, np.arange(20) < 8]
    arrays = {"labels": right, "predictions": np.ones(40), "confidences": np.repeat([0.9, 0.6], 20)}
    section = mistakes.reliability_section(arrays, {"temperature": 1.5}, "test")
    points = section.pictures[0].figure.axes[0].containers[0].lines[0].get_xydata()
    np.testing.assert_allclose(points, [[0.6, 0.4], [0.9, 0.75]])
    for told in ("75.0% sure", "57.5% of them", "temperature of 1.5"):
        assert told in section.text


def test_the_teacher_stands_beside_the_student():
    result = {"test_error": 0.2, "test_examples": 100, "teacher_test_error": 0.1}
    rows = headline_table(result | {"num_params": 9, "teacher_num_params": 1000}).rows
    assert rows[1:] == [
        ("Teacher's test error", "10.00% of 100 images (95% interval: 5.5% to 17.4%)"),
        ("Parameters", "9"),
        ("Teacher's parameters", "1,000"),
    ]


def test_only_a_handful_of_validation_images_is_warned_of(tiny_run):
    warned = [bool(validation_warning({"validation_examples": n})) for n in (0, 49, 50)]
    assert warned == [False, True, False]
    assert "chosen on only" in tiny_run.folder.report_file.read_text("utf-8")


def test_augmentations_are_drawn_in_their_rows():
    sheet = np.random.default_rng(0).integers(0, 256, (2, 3, 4, 6, 3), np.uint8)
    shown = galleries.augmentations_picture(sheet).figure.axes[0].images
    np.testing.assert_array_equal([image.get_array() for image in shown], sheet.reshape(6, 4, 6, 3))
    assert shown[2].get_extent()[2] < shown[3].get_extent()[3]


def test_the_likeliest_labels(tiny_run, tmp_path):
    model, images = mv.load(tiny_run.folder.path), tiny_arrays()["x_test"][:2]
    rows, given = mv.predict(model, images, top=2), model.predict(images)
    assert [(row["path"], row["rank"]) for row in rows] == [(0, 1), (0, 2), (1, 1), (1, 2)]
    expected = -np.sort(-given)[:, :2].ravel()
    np.testing.assert_allclose([row["probability"] for row in rows], expected, atol=1e-6)
    assert rows[3]["label"] == model.class_names[np.argsort(-given[1])[1]]
    Image.fromarray(images[0]).save(tmp_path / "a.png")
    command = ["predict", str(model.folder), str(tmp_path / "a.png"), f"--output={tmp_path}/a.csv"]
    for flags, status, lines in (([], 0, 2), (["--top=9"], 0, 4), (["--top=0"], 2, 4), ([], 0, 2)):
        assert main(command + flags) == status
        assert len((tmp_path / "a.csv").read_text("utf-8").splitlines()) == lines
