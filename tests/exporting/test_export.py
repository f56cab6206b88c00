import dataclasses
import json
import sys

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import multiverse_jax as mv
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.exporting.onnx_graph import graph_of
from multiverse_jax.inference import exporting
from tests.inference.random_models import IMAGES, NAMES, TIED, random_model


@pytest.mark.parametrize(
    ("settings", "standardize"),
    [
        (TIED, "image"),
        (TIED | {"model.tied": False}, "channel"),
        ({"model.name": "small", "multiverse.copies": 2, "multiverse.at": "conv4"}, "channel"),
        ({"model.name": "compact", "model.steps": (2, 1), **TIED}, "channel"),
        ({"model.name": "compact", "model.steps": (1, 1), **TIED, "model.tied": False}, "channel"),
        (TIED | {"head.cosine_scale": 4, "multiverse.at": "stack"}, "channel"),
        ({"model.name": "nin"}, "channel"),
        ({"model.name": "resnet18"}, "channel"),
    ],
)
def test_onnx_takes_any_batch_and_describes_itself(tmp_path, settings, standardize):
    model = random_model(settings, standardize)
    assert mv.export(model, tmp_path / "m.onnx") < 1e-4
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    expected = model.predict(IMAGES)
    assert expected.std(axis=0).max() > 1e-3
    for count in (1, 7):
        (found,) = session.run(["probabilities"], {"images": IMAGES[:count]})
        np.testing.assert_allclose(found, expected[:count], atol=1e-4)
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (tuple(about["class_names"]), about["threshold"]) == (NAMES, 0.25)
    assert Preprocessing(**about["preprocessing"]) == model.preprocessing


@pytest.mark.parametrize("suffix", exporting.FORMATS)
def test_an_export_holds_one_copy_and_a_tied_kernel_once(tmp_path, suffix):
    model = random_model(TIED | {"model.maps": 48, "model.layers": 6})
    mv.export(model, tmp_path / f"m{suffix}")
    assert 1 < (tmp_path / f"m{suffix}").stat().st_size / (4 * model.num_params) < 1.2


@pytest.mark.parametrize("suffix", exporting.FORMATS)
def test_a_model_that_crops_can_be_exported(tmp_path, suffix):
    model = random_model(TIED)
    cropping = dataclasses.replace(model.preprocessing, crop=0.6)
    assert (
        mv.export(dataclasses.replace(model, preprocessing=cropping), tmp_path / f"m{suffix}")
        < 1e-4
    )


def test_safetensors_and_stablehlo_give_the_model_back(tmp_path):
    model = random_model(TIED, "image")
    mv.export(model, tmp_path / "m.safetensors")
    loaded = mv.load(tmp_path / "m.safetensors")
    assert (loaded.class_names, loaded.threshold, loaded.classifier.copies) == (NAMES, 0.25, {})
    np.testing.assert_allclose(loaded.predict(IMAGES), model.predict(IMAGES), atol=1e-4)

    mv.export(model, tmp_path / "m.stablehlo")
    content = (tmp_path / "m.stablehlo").read_bytes()
    found = jax.export.deserialize(bytearray(content)).call(IMAGES)
    np.testing.assert_allclose(found["probabilities"], model.predict(IMAGES), atol=1e-5)
    assert tuple(json.loads(bytes(np.asarray(found["description"])))["class_names"]) == NAMES


def test_an_export_that_differs_is_not_written(tmp_path, monkeypatch):
    model = random_model(TIED, "image")
    wrong = dataclasses.replace(model, variables=jax.tree.map(np.negative, model.variables))
    monkeypatch.setattr(mv.Model, "averaged", lambda _: wrong)
    with pytest.raises(mv.UserError, match="differs from the model"):
        mv.export(model, tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_an_unknown_primitive_is_refused():
    with pytest.raises(mv.UserError, match="uses sin"):
        graph_of(jax.make_jaxpr(jax.numpy.sin)(np.ones(2, "f4")), "x", ["y"])


def test_the_absence_of_onnx_is_explained(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(mv.UserError, match="onnx extra"):
        mv.export(random_model(TIED), tmp_path / "m.onnx")
