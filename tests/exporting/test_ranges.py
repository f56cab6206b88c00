"""Ranges that are stored with a model, and calibration images of the wrong kind."""

import dataclasses

import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax import zoo
from multiverse_jax.exporting import onnx, ranges, tflite
from multiverse_jax.exporting.checking import results_of, sample_photos
from multiverse_jax.exporting.program import lowered
from tests.exporting.networks import varied_images
from tests.exporting.runtimes import relative_error
from tests.inference.random_models import TIED, random_model

pytest.importorskip("ai_edge_litert")

VARIED = varied_images((16, 18, 3))


@pytest.mark.parametrize("name", zoo.cards())
def test_a_zoo_model_has_a_range_for_each_value(name):
    model = mv.load(name)
    widths = [node.shape[-1] for node in ranges.varying(lowered(model))]
    assert [seen.shape for seen in ranges.stored(model)] == [(3, width) for width in widths]


@pytest.mark.parametrize(
    ("name", "suffix"),
    [("cifar10_micro", ".tflite"), ("svhn_compact", ".onnx"), ("cifar10_micro", ".c")],
)
def test_a_zoo_model_exports_without_its_data(tmp_path, monkeypatch, name, suffix):
    monkeypatch.setattr("multiverse_jax.api.exporting.load_dataset", pytest.fail)
    result = mv.export(name, tmp_path / f"m{suffix}", int8=True)
    assert result.figures["embedding_cosine"] > 0.99
    assert "the ranges that come with the model" in result.summary
    assert "Agreement" not in result.summary


@pytest.mark.parametrize("suffix", [".onnx", ".tflite"])
def test_stored_ranges_give_what_their_images_do(tmp_path, suffix):
    """This model is tied, and has negative scales."""
    mv.export("cifar10_micro", tmp_path / "m.safetensors")
    model = mv.load(tmp_path / "m.safetensors")
    images = sample_photos(model.preprocessing)[::4]
    ranges.store(model, images)
    found = []
    for options in ({}, {"calibration": images}):
        mv.export(model, file := tmp_path / f"m{suffix}", int8=True, **options)
        found.append((onnx if suffix == ".onnx" else tflite).run(file.read_bytes(), images))
    expected = results_of(model, images)["embeddings"]
    stored, measured = (relative_error(each["embeddings"], expected) for each in found)
    assert stored == pytest.approx(measured, rel=0.1)


def test_a_changed_model_does_not_take_the_stored_ranges(tmp_path):
    mv.export(random_model(TIED), tmp_path / "m.safetensors")
    ranges.store(model := mv.load(tmp_path / "m.safetensors"), VARIED)
    assert ranges.stored(model)
    assert not ranges.stored(model.with_layers(2))
    assert not ranges.stored(mv.cut(model, VARIED, 3))
    other = dataclasses.replace(model.preprocessing, standardize="image")
    assert not ranges.stored(dataclasses.replace(model, preprocessing=other))


@pytest.mark.parametrize(("suffix", "runtime"), [(".onnx", onnx), (".tflite", tflite)])
def test_dark_images_are_noticed_and_do_not_cut_off_bright_pixels(tmp_path, suffix, runtime):
    model, file = mv.load("cifar10_micro"), tmp_path / f"m{suffix}"
    photos = sample_photos(model.preprocessing)[::4]
    result = mv.export(model, file, int8=True, calibration=photos // 5, allow_loss=True)
    assert "Caution         the calibration images are much darker and flatter" in result.summary
    found, expected = runtime.run(file.read_bytes(), photos), results_of(model, photos)
    assert relative_error(found["embeddings"], expected["embeddings"]) < 0.4


def test_typical_images_get_no_caution(tmp_path):
    result = mv.export(random_model(TIED), tmp_path / "m.c", calibration=VARIED)
    assert "unlike" not in result.figures


def test_numpy_measures_what_jax_computes():
    model = random_model(TIED, "image").averaged()
    graph = lowered(model)
    # More than one batch.
    images = np.tile(VARIED, (30, 1, 1, 1))
    seen = ranges.with_ranges(graph, ranges.measured(graph, images))["embeddings"]["seen"]
    embeddings = model.embed(VARIED).astype(np.float64)
    expected = [embeddings.min(axis=0), embeddings.max(axis=0), embeddings.mean(axis=0)]
    np.testing.assert_allclose(seen, expected, atol=1e-4)


@pytest.mark.parametrize("suffix", [".c", ".tflite", ".onnx"])
def test_a_model_that_was_enrolled_from_the_zoo_exports_without_images(tmp_path, suffix):
    photos = sample_photos(mv.load("photos_base").preprocessing)
    mv.enroll("photos_base", photos[::12], range(7), output=tmp_path / "m.safetensors")
    result = mv.export(tmp_path / "m.safetensors", tmp_path / f"m{suffix}", int8=True)
    assert result.figures["embedding_cosine"] > 0.98
    assert result.figures["difference"] < 0.25


def test_only_an_unchanged_zoo_model_passes_its_ranges_on():
    images = sample_photos(mv.load("cifar10_micro").preprocessing)
    assert ranges.stored(mv.enroll("cifar10_micro", images[:4], list("aabb")))
    assert not ranges.stored(
        mv.enroll(mv.cut("cifar10_micro", images, 8), images[:4], list("aabb"))
    )
