"""What a run says of its data reaches its report, and its pictures do too."""

import dataclasses
import logging

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.data import logbook
from multiverse_jax.data.findings import describe
from multiverse_jax.data.loading import load_dataset
from multiverse_jax.inference.scoring import assess
from multiverse_jax.reporting import samples, showing
from multiverse_jax.reporting.lettering import ClassLabels
from multiverse_jax.reporting.run_report import run_page
from multiverse_jax.runs import Identity, RunFolder
from tests.data.samples import data_config
from tests.inference.random_models import TIED, random_model

logger = logging.getLogger("multiverse_jax.data.sources.folders")


@pytest.fixture
def dataset(tmp_path):
    random = np.random.default_rng(0)
    for number in range(24):
        (folder := tmp_path / "my files" / "abc"[number % 3]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 256, (30, 40, 3), np.uint8)).save(
            folder / f"{number}.png"
        )
    return load_dataset(data_config(tmp_path / "my files", image_size="16x18"))


def test_the_warnings_of_every_sitting_head_the_report(dataset, tmp_path):
    data, folder = tmp_path / "my files", RunFolder(tmp_path / "run")
    config = mv.load_config("digits", {"data.name": "custom", "data.path": str(data)})
    dataset = dataclasses.replace(dataset, notes=("24 photos of 8 things, such as clip7",))
    for sitting in ("first", "second"):
        with logbook.recording():
            logger.warning("Left out, as hidden: %s.", data / "a" / "my secret.png")
            logging.getLogger("multiverse_jax.data.cache").warning("Waiting.")
            with logbook.recording():
                logger.warning("Of the teacher.")
            describe(dataset, balanced=True)
            with folder.claim(Identity.of(config, dataset, {}), config):
                logger.warning("In the %s sitting.", sitting)
    (summary, *_), (shared, *_) = (run_page(folder, names)[1] for names in (True, False))
    assert summary.warnings[0] == "Left out, as hidden: a/my secret.png."
    assert summary.warnings[-2:] == ["In the first sitting.", "In the second sitting."]
    assert len(set(summary.warnings)) == len(summary.warnings) == len(shared.warnings)
    assert not {"Waiting.", "Of the teacher."} & set(summary.warnings)
    assert "24 photos of 8 things, such as clip7." in summary.text
    assert shared.warnings[0] == "Left out, as hidden."
    assert "24 photos of 8 things." in shared.text


@pytest.mark.parametrize("text", ["My secret.JPG is odd: very.", "In secret/a, all is odd."])
def test_a_name_in_an_unusual_place_does_not_get_out(text):
    assert "secret" not in logbook.without_names(text)


def test_a_data_path_of_one_word_leaves_the_sentence_alone():
    told = logbook.without_folders("480 photos, such as photos/a/1.png.", ["photos", ""])
    assert told == "480 photos, such as a/1.png."


def test_a_program_without_logging_still_sees_the_warnings(monkeypatch, capsys):
    package = logging.getLogger("multiverse_jax")
    monkeypatch.setattr(package, "propagate", False)
    monkeypatch.setattr(package, "handlers", [])
    with logbook.recording(), logbook.recording():
        logger.warning("Once.")
    assert (capsys.readouterr().err, package.handlers) == ("Once.\n", [])


def test_the_pictures_are_of_the_images_that_they_stand_for(dataset):
    groups = np.r_[[50, 50, 50, 60, 60], np.arange(len(dataset.train) - 5)]
    dataset = dataclasses.replace(dataset, train=dataclasses.replace(dataset.train, groups=groups))
    model = random_model(TIED)
    _, arrays = assess(model, dataset)
    arrays |= samples.sample_arrays(model, dataset, arrays)
    pictures = showing.data_pictures(arrays, ClassLabels("abc"))
    prepared, grouped = ([i.get_array() for i in p.figure.axes[0].images] for p in pictures)
    files = [np.asarray(Image.open(dataset.name_of("train", row))) for row in range(len(groups))]
    np.testing.assert_array_equal(grouped, files[:5])
    for before, after in zip(prepared[:8], prepared[8:], strict=True):
        (row,) = (row for row, file in enumerate(files) if np.array_equal(file, before))
        np.testing.assert_array_equal(after, dataset.train.images[row])

    right = arrays["right_rows"]
    assert len(right)
    assert (arrays["labels"][right] == arrays["predictions"][right]).all()
    (section,) = showing.looking_section(arrays, ClassLabels("abc"))
    for picture, rows in zip(section.pictures, (arrays["mistake_rows"], right), strict=True):
        shown = [image.get_array() for image in picture.figure.axes[0].images[::2]]
        np.testing.assert_array_equal(shown, dataset.test.images[rows])


def test_a_net_without_maps_says_so(dataset):
    model = random_model(
        {"model.name": "tests.inference.test_evidence:Pooled", "model.end": "gelu"}
    )
    arrays = samples.sample_arrays(model, dataset, assess(model, dataset)[1])
    (section,) = showing.looking_section(arrays, ClassLabels("abc"))
    assert section.text.startswith("There is no exact map")
    assert not section.pictures
