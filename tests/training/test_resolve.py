import dataclasses
import logging
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.config import flatten, stored_config
from multiverse_jax.config.schema import SCHEMA
from multiverse_jax.data.preprocessing import sides_of
from multiverse_jax.data.probe import Probed
from multiverse_jax.data.survey import Survey
from multiverse_jax.training import resolve as resolving
from multiverse_jax.training.resolve import reopened, resolve, with_teacher_weighed
from multiverse_jax.training.setup import set_up
from tests.data import samples
from tests.inference.random_models import random_model
from tests.tiny import interrupt, tiny_arrays

AUTOMATIC = {"train.epochs": "auto", "train.budget": 100, "train.batch_size": "auto"}


def survey(*shapes, count=300, **found):
    return Survey(np.array(shapes), ("a", "b"), count, **found)


@pytest.mark.parametrize(
    ("shapes", "size", "channels", "reason"),
    [
        ([(32, 20, 1)] * 2, "32x20", 1, "All images have this size"),
        ([(40, 50, 1), (30, 90, 3), (99, 99, 1)], "40x64", 3, "as many pixels as their median."),
        ([(480, 640, 3)], "56x72", 3, "as many pixels as 64×64 (data.largest_size)"),
        ([(4, 4, 1)], 8, 1, "the trunk needs 8 a side"),
    ],
)
def test_each_choice_is_made_and_explained(shapes, size, channels, reason):
    config = resolve(mv.load_config("custom"), survey(*shapes))
    assert {field: value for field, value, _ in config.choices} == {
        "data.image_size": size,
        "data.channels": channels,
        "data.fit": "stretch",
        "data.pixel_range": (0, 65535),
        "augment.flip": False,
        "train.calibrate": True,
        "train.balanced": False,
        "train.batch_size": 32,
        "train.epochs": 100,
    }
    assert all(flatten(config)[field] == value for field, value, _ in config.choices)
    assert reason in config.choices[0][2]


@given(st.integers(1, 3000), st.integers(1, 3000), st.integers(1, 10**6), st.sampled_from([0, 64]))
def test_nothing_is_left_open_and_other_data_changes_no_choice(height, width, count, largest):
    request = mv.load_config("custom", {"data.largest_size": largest})
    config = resolve(request, survey((height, width, 3), count=count))
    left = {name for name, value in flatten(config).items() if value == "auto"}
    # These go by the machine, or by another model.
    assert left == {"train.feed", "train.convolution", "match.image_size"}
    assert config.train.batch_size <= count
    assert resolve(config, survey((5, 5, 1), count=7)) == config


def test_an_overridden_choice_loses_its_reason():
    config = resolve(mv.load_config("custom"), survey((8, 8, 3)))
    config.train.epochs = 3
    fields = [field for field, _, _ in resolve(config, survey((8, 8, 3))).choices]
    assert "train.batch_size" in fields
    assert "train.epochs" not in fields


@given(st.integers(1, 5000), st.integers(1, 5000), st.sampled_from([16, 32, 64, 160, 224]))
def test_any_shape_gets_about_the_pixels_that_are_asked_for(height, width, side):
    request = mv.load_config("photos_tiny", {"data.pixels": side**2})
    down, across = sides_of(resolve(request, survey((height, width, 3))).data.image_size)
    assert 0.7 * side**2 <= down * across <= side**2
    assert min(down, across) >= 16
    assert (down - across) * (height - width) >= 0


@pytest.mark.parametrize(
    ("trunk", "size"), [({"model.name": "small"}, "64x24"), ({"model.name": "recursive"}, 40)]
)
def test_a_starting_model_keeps_its_pixels_and_its_shape_only_if_it_must(trunk, size):
    base = random_model(trunk)
    square = dataclasses.replace(base.preprocessing, height=40, width=40)
    base = dataclasses.replace(base, preprocessing=square)
    data = resolve(mv.load_config("custom"), survey((300, 100, 3)), base).data
    assert (data.image_size, data.fit) == (size, "stretch")


@pytest.mark.parametrize("recipe", ["cifar10_tied", "cifar10_micro", "cifar100_multiverse:paper"])
def test_a_published_set_is_treated_as_ever_and_other_images_by_what_they_are(recipe):
    def chosen(**settings):
        found = survey((32, 32, 3), class_counts=(290, 10))
        config = resolve(mv.load_config(recipe, settings), found)
        return config.data.fit, config.augment.flip, config.train.balanced, config.train.calibrate

    assert chosen() == ("crop", True, False, False)
    assert chosen(**{"data.name": "custom"}) == ("stretch", False, "partly", True)


@pytest.mark.parametrize("settings", [{"train.calibrate": False}, {"head.cosine_scale": 8}])
def test_classes_are_not_balanced_where_that_could_not_be_undone(settings):
    found = survey((8, 8, 3), class_counts=(290, 10))
    assert resolve(mv.load_config("custom", settings), found).train.balanced is False


@pytest.mark.parametrize(
    ("settings", "evidence", "colour"),
    [
        ({}, "", 0.3),
        ({}, "Shades matter.", 0.0),
        ({"augment.colour": 0.1}, "Shades matter.", 0.1),
        ({"augment.colour": 0}, "", 0.0),
        ({"data.name": "cifar10"}, "", 0.0),
    ],
)
def test_colours_vary_unless_they_decide_the_class(settings, evidence, colour):
    found = survey((64, 64, 3), probed=Probed(colour_matters=evidence))
    assert resolve(mv.load_config("photos_tiny", settings), found).augment.colour == colour


def test_the_shades_of_real_files_are_noticed(tmp_path):
    noise = np.random.default_rng(0).normal(0, 8, (2, 40, 32, 32, 3))
    for level, images in zip((100, 112), noise, strict=True):
        (folder := tmp_path / str(level)).mkdir()
        for number, image in enumerate(images):
            Image.fromarray((level + image).astype(np.uint8)).save(folder / f"{number}.png")
    config = set_up(mv.load_config("photos_tiny", {"data.path": str(tmp_path)})).config
    reasons = {field: reason for field, _, reason in config.choices}
    assert config.augment.colour == 0
    assert "Shades of colour matter" in reasons["augment.colour"]


def test_what_was_chosen_is_reopened_and_what_was_set_is_not():
    easy = survey((30, 20, 1), levels=(400, 480), probed=Probed(300, 0.0, True, "It does no harm."))
    request = mv.load_config("photos_tiny", {"data.fit": "pad", "distill.only_with_images": False})
    config = resolve(with_teacher_weighed(request, easy), easy)
    assert config.distill.spare_teacher
    assert (config.augment.flip, config.data.pixel_range) == (True, (390, 490))
    assert flatten(reopened(config)) | {"choices": ()} == flatten(request)


@pytest.mark.parametrize(
    ("settings", "probed"),
    [
        ({}, Probed(300, 0.05)),
        ({}, Probed(30, 0.0)),
        ({"distill.images": "more"}, Probed(300, 0.0)),
        ({"distill.check": False}, Probed(300, 0.0)),
    ],
)
def test_a_teacher_that_may_help_is_trained(settings, probed):
    request = mv.load_config("custom", settings | {"distill.teacher_config": "photos"})
    assert with_teacher_weighed(request, survey((8, 8, 3), probed=probed)) == request


def test_a_config_that_was_stored_before_these_choices_is_resolved_as_it_was():
    values = {"data.name": "custom", "data.largest_size": 64, "distill.teacher_config": "photos"}
    config = resolve(stored_config(values), survey((40, 50, 1), (30, 90, 3), (99, 99, 1)))
    assert (config.data.image_size, config.data.fit) == (40, "crop")
    assert not any((config.data.colour_profiles, config.train.calibrate, config.distill.check))


@pytest.mark.parametrize(
    ("marked", "detect", "channels"), [(False, True, 1), (True, True, 3), (False, False, 3)]
)
def test_colour_files_without_any_colour_are_grey(marked, detect, channels):
    images = np.repeat(samples.pixels(40, (16, 16, 1)), 3, axis=-1)
    if marked:
        images[-1, 0, 0] = 255, 0, 0
    request = mv.load_config("custom", {"data.detect_grey": detect})
    setup = set_up(request, {"x_train": images, "y_train": np.arange(40) % 2})
    assert setup.config.data.channels == channels


def test_dim_wide_pictures_keep_their_edge_and_their_contrast(tmp_path):
    levels = np.random.default_rng(0).integers(400, 420, (20, 64, 128), np.uint16)
    levels[::2, :, :8] += 60
    for number, image in enumerate(levels):
        (folder := tmp_path / "set" / "ba"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / f"{number}.png")
    settings = {"data.path": tmp_path / "set", "data.grouping": False}
    dataset = set_up(mv.load_config("custom:small", settings)).dataset
    edges, chipped = dataset.train.images[:, :, 0].mean(axis=(1, 2)), dataset.train.labels == 1
    assert edges[chipped].min() > edges[~chipped].max() + 120
    assert not dataset.warnings


def test_a_size_that_is_not_square_is_decoded():
    setup = set_up(mv.load_config("custom", {"data.image_size": "12x8"}), tiny_arrays())
    assert setup.dataset.train.images.shape[1:] == (12, 8, 3)


def test_damaged_images_do_not_count_towards_a_batch(tmp_path):
    samples.write_images(tmp_path / "set", [f"{n % 2}/{n}.png" for n in range(10)], (8, 8, 3))
    (tmp_path / "set" / "0" / "2.png").write_text("damaged")
    settings = {"data.path": tmp_path / "set", "data.skip_damaged": True}
    settings |= {"data.test_fraction": 0, "data.validation_fraction": 0}
    setup = set_up(mv.load_config("custom", settings))
    assert setup.config.train.batch_size == len(setup.dataset.train) == 9


def test_a_run_prints_its_choices_and_keeps_them_when_the_rule_changes(
    new_run, monkeypatch, caplog
):
    with caplog.at_level(logging.INFO):
        interrupt(new_run, 1, AUTOMATIC)
    assert "Chose train.batch_size=16. It suits 48 training images." in caplog.text
    choices = new_run.folder.read_choices()
    assert {"field": "train.epochs", "value": 2}.items() <= choices[-1].items()

    monkeypatch.setattr(resolving, "choose_batch_size", lambda images: 4)
    with pytest.raises(mv.UserError, match=r"batch_size was 16, now 4(?s:.*)--config=.*run"):
        new_run.train(AUTOMATIC)
    assert mv.train(new_run.folder.config_file).folder == new_run.folder.path
    assert new_run.folder.read_choices() == choices
    assert str(new_run.folder.path) not in new_run.folder.config_file.read_text()


def test_without_a_workdir_a_run_is_found_by_its_config_or_pointed_to(
    tiny_run, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    stopped = tiny_run.at("runs/run-0123abcd")
    interrupt(stopped, 20)
    with monkeypatch.context() as patch:
        changed = dataclasses.replace(SCHEMA["train.momentum"], default=0.5)
        patch.setitem(SCHEMA, "train.momentum", changed)
        patch.setattr("multiverse_jax.training.run.compile_run", lambda setup: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            mv.train(tiny_run.config_file)
    assert "momentum was 0.9, now 0.5" in caplog.text
    assert f"--config={stopped.folder.config_file}" in caplog.text

    assert mv.train(tiny_run.config_file).folder.name == "run-0123abcd"
    stopped.assert_same_as(tiny_run)


def test_a_stored_config_refuses_changed_images_and_chooses_anew_for_others(
    tiny_run, tmp_path, monkeypatch
):
    def stop(setup):
        raise RuntimeError(setup.config)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("multiverse_jax.training.run.compile_run", stop)
    file = shutil.copytree(tiny_run.folder.path, tmp_path / "run") / "config.json"
    grey = {n: x[:, :6, :, :1] if x.ndim == 4 else x for n, x in tiny_arrays().items()}
    np.savez("grey.npz", **grey)
    with pytest.raises(RuntimeError) as started:
        mv.train(file, data="grey.npz")
    config = started.value.args[0]
    assert (config.data.image_size, config.data.channels) == ("6x8", 1)
    assert ("data.channels", 1, "The images are all grey.") in config.choices

    file.write_text(file.read_text().replace(str(tiny_run.data_file), "grey.npz"))
    with pytest.raises(mv.UserError, match="restore its images"):
        mv.train(file)
