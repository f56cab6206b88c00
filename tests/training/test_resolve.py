import dataclasses
import logging
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import multiverse_jax as mv
from multiverse_jax.config import flatten
from multiverse_jax.config.schema import SCHEMA
from multiverse_jax.data.survey import Survey
from multiverse_jax.training import resolve as resolving
from multiverse_jax.training.resolve import resolve
from multiverse_jax.training.setup import set_up
from tests.data import samples
from tests.tiny import interrupt, tiny_arrays

AUTOMATIC = {"train.epochs": "auto", "train.budget": 100, "train.batch_size": "auto"}


def survey(*shapes, count=300):
    return Survey(np.array(shapes), ("a", "b"), count)


@pytest.mark.parametrize(
    ("shapes", "size", "channels", "reason"),
    [
        ([(32, 20, 1)] * 2, "32x20", 1, "All images have this size"),
        ([(40, 50, 1), (30, 90, 3), (99, 99, 1)], 40, 3, "median shorter side is 40 pixels."),
        ([(480, 640, 3)], 64, 3, "480 pixels, and the limit (data.largest_size) is 64"),
    ],
)
def test_each_choice_is_made_and_explained(shapes, size, channels, reason):
    config = resolve(mv.load_config("custom"), survey(*shapes))
    assert {field: value for field, value, _ in config.choices} == {
        "data.image_size": size,
        "data.channels": channels,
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
    assert left == {"train.feed", "train.convolution"}  # These go by the machine.
    assert config.train.batch_size <= count
    assert resolve(config, survey((5, 5, 1), count=7)) == config


def test_an_overridden_choice_loses_its_reason():
    config = resolve(mv.load_config("custom"), survey((8, 8, 3)))
    config.train.epochs = 3
    fields = [field for field, _, _ in resolve(config, survey((8, 8, 3))).choices]
    assert fields == ["data.image_size", "data.channels", "train.batch_size"]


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
    assert config.choices[1][2] == "The images are all grey."

    file.write_text(file.read_text().replace(str(tiny_run.data_file), "grey.npz"))
    with pytest.raises(mv.UserError, match="restore its images"):
        mv.train(file)
