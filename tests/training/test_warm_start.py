"""A config's own trunk, started from as much of another model as fits, and sized for a chip."""

import dataclasses
import logging
import math

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import multiverse_jax as mv
from multiverse_jax import rules
from multiverse_jax.config import flatten
from multiverse_jax.data.preprocessing import sides_of
from multiverse_jax.data.survey import Survey
from multiverse_jax.training.finetuning import load_base
from multiverse_jax.training.resolve import resolve
from multiverse_jax.training.setup import set_up
from multiverse_jax.training.warm_start import in_grey, overlaid
from tests.inference.random_models import IMAGES, random_model
from tests.tiny import tiny_arrays

PHOTOS = Survey(np.array([(240, 320, 3)]), ("cat", "dog", "emu"), 300)
# One step that changes next to nothing.
STILL = {"train.steps": 1, "train.learning_rate": 1e-9, "train.muon_rate": 0, "data.pixels": 32**2}


def resolved(settings, survey=PHOTOS):
    request = mv.load_config("photos_tiny", settings)
    return resolve(request, survey, load_base(request))


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=1, max_size=3))
def test_each_weight_is_theirs_where_both_have_it_and_else_its_own(sides):
    own, other = zip(*sides, strict=True)
    theirs = np.arange(1.0, 1 + math.prod(other), dtype="f4").reshape(other)
    mine = {"layer": {"kernel": np.zeros(own, "f4"), "new": np.zeros(2, "f4")}}
    found = jax.device_get(overlaid(mine, {"layer": {"kernel": theirs}, "spare": theirs}))
    assert not found["layer"]["new"].any()
    for place in np.ndindex(own):
        shared = all(np.less(place, other))
        assert found["layer"]["kernel"][place] == (theirs[place] if shared else 0)


def test_every_layer_of_an_untied_stack_starts_as_the_tied_one():
    tied = np.arange(6.0).reshape(2, 3)
    found = overlaid({"kernel": np.zeros((4, 2, 3))}, {"kernel": tied})
    np.testing.assert_array_equal(found["kernel"], [tied] * 4)


def test_a_grey_first_layer_computes_what_the_colour_one_does_on_grey():
    model = random_model({"model.stem_size": 1, "model.maps": 5})
    grey = IMAGES[..., :1]
    assert in_grey(model).preprocessing.image_shape == grey.shape[1:]
    np.testing.assert_allclose(
        in_grey(model).embed(grey), model.embed(grey.repeat(3, -1)), atol=1e-5
    )


def test_photos_tiny_starts_from_the_zoo_without_a_download(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("multiverse_jax.inference.loading.download", pytest.fail)
    caplog.set_level(logging.INFO)
    model = mv.train(mv.load_config("photos_tiny", STILL), tmp_path, tiny_arrays())
    start = mv.load("photos_base").params["trunk"]
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), model.params["trunk"], start
    )
    assert "non-commercial" in caplog.text
    assert not (tmp_path / "teacher").exists()


def test_a_narrower_net_for_grey_images_takes_the_first_maps(tmp_path):
    arrays = {n: x[..., :1] if n.startswith("x_") else x for n, x in tiny_arrays().items()}
    config = mv.load_config("photos_tiny", STILL | {"model.maps": 12})
    model = mv.train(config, tmp_path, arrays)
    assert model.preprocessing.image_shape == (32, 32, 1)
    whole = mv.load("photos_base").params["trunk"]["stack"]["kernel"]
    np.testing.assert_allclose(
        model.params["trunk"]["stack"]["kernel"], whole[..., :12, :12], atol=1e-5
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"finetune.warm_start": ""},
        {"model.name": "compact", "finetune.digest": "stored"},
        {"multiverse.copies": 2, "multiverse.at": "top"},
    ],
)
def test_without_a_warm_start_that_fits_it_starts_from_nothing(settings):
    config = resolved(settings)
    assert not config.finetune.digest
    assert config.model.name == settings.get("model.name", "strided")


def test_a_starting_model_takes_the_place_of_the_warm_start():
    config = resolved({"finetune.model": "cifar10_micro"})
    assert config.model.to_dict() == mv.load("cifar10_micro").config.model.to_dict()


@pytest.mark.parametrize(
    ("stored", "limit", "side"), [(32, 84, 64), (32, 48, 48), (70, 84, 70), (500, 84, 84)]
)
def test_small_images_are_enlarged_to_what_the_warm_start_knows(stored, limit, side):
    square = dataclasses.replace(PHOTOS, shapes=np.array([(stored, stored, 3)]))
    assert resolved({"data.largest_size": limit}, square).data.image_size == side


def test_sweeps_and_plans_take_photos_tiny_as_training_does(tmp_path):
    np.savez(tmp_path / "images.npz", **tiny_arrays())
    config = mv.load_config("photos_tiny", {"data.path": tmp_path / "images.npz"})
    assert set_up(config).for_config(config).teaching is None
    assert mv.plan(50_000, config=config).image_shape == (64, 64, 3)
    for field, value in {"images": tmp_path, "only_with_images": False}.items():
        with pytest.raises(mv.UserError, match="needs a teacher"):
            set_up(mv.make_config(flatten(config) | {f"distill.{field}": value}))


def test_a_trunk_that_was_cut_is_not_frozen():
    with pytest.raises(mv.UserError, match="cannot be frozen"):
        resolved({"model.maps": 12, "finetune.freeze": True})


def test_a_chip_with_room_changes_nothing():
    roomy = flatten(resolved({"chip.flash": "128kB", "chip.ram": "64kB"}))
    assert roomy | {"chip.flash": 0, "chip.ram": 0} == flatten(resolved({}))


def test_little_ram_costs_pixels_and_no_maps():
    config, usual = resolved({"chip.ram": 20_000}), resolved({})
    assert config.model == usual.model
    assert math.prod(sides_of(config.data.image_size)) < math.prod(sides_of(usual.data.image_size))


def test_the_export_of_a_net_that_was_sized_for_a_chip_fits_it_closely(tmp_path):
    settings = STILL | {"chip.flash": 40_000, "chip.ram": 14_000, "data.pixels": 0}
    np.savez(tmp_path / "images.npz", **tiny_arrays())
    config = mv.load_config("photos_tiny", settings | {"data.path": tmp_path / "images.npz"})
    model = mv.train(config, tmp_path / "run")
    figures = mv.export(model, tmp_path / "m.c", allow_loss=True).figures
    assert 35_000 < figures["flash"] <= 40_000
    assert 9_000 < figures["ram"] + math.prod(model.preprocessing.image_shape) <= 14_000
    assert mv.train(tmp_path / "run" / "config.json").folder == model.folder


@pytest.mark.parametrize(
    "settings",
    [
        {"chip.flash": 5000},
        {"chip.ram": 12_000, "data.image_size": 64},
        {"chip.flash": 40_000, "finetune.model": "cifar10_micro"},
    ],
)
def test_a_chip_that_nothing_fits_is_refused_with_what_it_would_take(settings):
    with pytest.raises(mv.UserError, match=r"No net fits .* needs [\d,]+ bytes of flash"):
        resolved(settings)


@pytest.mark.parametrize("text", ["64.000", "6,4k", "-1", "64 Gb", "k", "", "1e99"])
def test_an_unclear_number_of_bytes_is_refused(text):
    with pytest.raises(mv.UserError, match="64kB"):
        rules.BYTES.checked("chip.flash", text)
