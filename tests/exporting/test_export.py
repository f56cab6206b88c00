import dataclasses
import functools
import json
import re
import sys
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pytest

import multiverse_jax as mv
from multiverse_jax import exporting
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.exporting.checking import results_of
from multiverse_jax.exporting.program import lowered
from tests.exporting.networks import varied_images
from tests.exporting.runtimes import in_litert, in_micro, in_onnxruntime, relative_error
from tests.inference.random_models import IMAGES, NAMES, TIED, random_model, with_random_rule

VARIED = varied_images(IMAGES.shape[1:])
WRITTEN = [suffix for suffix in exporting.FORMATS if suffix not in (".h", ".c", ".zip")]
COMPACT = {"model.name": "compact", "model.steps": (2, 1), **TIED}
MICRO = {"model.name": "micro", "model.maps": 16, "model.early_maps": 8, "model.steps": (2, 1)}
# Under a linear head, these trunks' random weights would give every image the same probabilities.
COSINE = {"head.cosine_scale": 4}
SLOW = pytest.mark.slow


@pytest.mark.parametrize(
    ("settings", "standardize"),
    [
        (TIED, "image"),
        (TIED | {"model.tied": False}, "channel"),
        ({"model.name": "small", "multiverse.copies": 2, "multiverse.at": "conv4"}, "channel"),
        (COMPACT, "channel"),
        (COMPACT | {"model.tied": False}, "channel"),
        (COMPACT | {"head.cosine_scale": 4, "multiverse.at": "stack"}, "channel"),
        (MICRO | COSINE, "channel"),
        pytest.param({"model.name": "mobilenetv4_conv_small"} | COSINE, "channel", marks=SLOW),
        pytest.param({"model.name": "nin"}, "channel", marks=SLOW),
        pytest.param({"model.name": "scratch"} | COSINE, "channel", marks=SLOW),
        pytest.param({"model.name": "resnet18"}, "channel", marks=SLOW),
    ],
)
def test_every_trunk_runs_in_every_runtime(settings, standardize):
    model = random_model(settings, standardize)
    graph, expected = lowered(model.averaged()), results_of(model, VARIED)

    def assert_within(limit, found):
        for output, name in zip(found, ("probabilities", "embeddings"), strict=True):
            assert relative_error(output, expected[name]) < limit

    assert_within(1e-3, in_onnxruntime(exporting.onnx.written(graph, {})[0], VARIED))
    assert_within(0.5, in_onnxruntime(exporting.onnx.written(graph, {}, VARIED)[0], VARIED))
    pytest.importorskip("ai_edge_litert")
    assert_within(1e-3, in_litert(exporting.tflite.written(graph, {})[0], VARIED))
    assert_within(0.5, in_micro(exporting.tflite.written(graph, {}, VARIED)[0], VARIED, outputs=2))


@pytest.mark.parametrize("suffix", [".onnx", ".tflite", ".stablehlo"])
def test_an_export_whitens_as_the_model_does(tmp_path, suffix):
    if suffix == ".tflite":
        pytest.importorskip("ai_edge_litert")
    plain = random_model(TIED)
    model = dataclasses.replace(plain, preprocessing=plain.preprocessing.whitened(VARIED))
    assert relative_error(model.embed(VARIED), plain.embed(VARIED)) > 0.1
    assert mv.export(model, tmp_path / f"m{suffix}").figures["difference"] < 1e-4


@pytest.mark.parametrize("options", [{}, {"int8": True, "calibration": VARIED}], ids=len)
def test_onnx_takes_any_batch_and_describes_itself(tmp_path, options):
    model = random_model(TIED)
    difference = mv.export(model, tmp_path / "m.onnx", **options).figures["difference"]
    assert (difference < 1e-4) == (not options)
    onnx.checker.check_model(tmp_path / "m.onnx", full_check=True)
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    declared = [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()]
    assert declared == [
        ("images", "tensor(uint8)", ["batch", 16, 18, 3]),
        ("probabilities", "tensor(float)", ["batch", 3]),
        ("embeddings", "tensor(float)", ["batch", 96]),
    ]
    about = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert sorted(about) == ["class_names", "preprocessing", "threshold"]
    assert (tuple(about["class_names"]), about["threshold"]) == (NAMES, 0.25)
    assert Preprocessing(**about["preprocessing"]) == model.preprocessing


@pytest.mark.parametrize("options", [{}, {"int8": True, "calibration": VARIED}], ids=len)
def test_tflite_takes_raw_pixels_and_describes_itself(tmp_path, options):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    from ai_edge_litert.schema_py_generated import ModelT

    model = random_model(TIED)
    mv.export(model, tmp_path / "m.tflite", **options)
    content = (tmp_path / "m.tflite").read_bytes()
    interpreter = litert.Interpreter(model_content=content)
    (images,) = interpreter.get_input_details()
    expected = (np.int8, (1, -128)) if options else (np.uint8, (1, 0))
    assert (images["dtype"], images["quantization"]) == expected
    outputs = ["probabilities", "embeddings"]
    assert [output["name"] for output in interpreter.get_output_details()] == outputs
    file = ModelT.InitFromPackedBuf(content)
    assert [output.name.decode() for output in file.signatureDefs[0].outputs] == outputs
    about = {m.name.decode(): json.loads(bytes(file.buffers[m.buffer].data)) for m in file.metadata}
    assert (tuple(about["class_names"]), about["threshold"]) == (NAMES, 0.25)
    assert Preprocessing(**about["preprocessing"]) == model.preprocessing


@pytest.mark.parametrize("suffix", WRITTEN)
def test_an_export_holds_one_copy_and_a_tied_kernel_once_and_may_crop(tmp_path, suffix):
    if suffix == ".tflite":
        pytest.importorskip("ai_edge_litert")
    model = random_model(TIED | {"model.maps": 48, "model.layers": 6})
    cropping = dataclasses.replace(model.preprocessing, crop=0.6)
    result = mv.export(dataclasses.replace(model, preprocessing=cropping), tmp_path / f"m{suffix}")
    assert result.figures["difference"] < 1e-4
    assert result.figures["bytes"] == (tmp_path / f"m{suffix}").stat().st_size
    assert 1 < result.figures["bytes"] / (4 * model.num_params) < 1.2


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


@pytest.mark.parametrize(
    ("module", "suffix"), [("onnxruntime", "onnx"), ("ai_edge_litert.interpreter", "tflite")]
)
def test_the_absence_of_a_runtime_is_explained(tmp_path, monkeypatch, module, suffix):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(mv.UserError, match=f"{suffix} extra"):
        mv.export(random_model(TIED), tmp_path / f"m.{suffix}")


@pytest.mark.parametrize("options", [{}, {"int8": True, "calibration": VARIED}], ids=len)
def test_the_manuals_lines_for_litert(tmp_path, monkeypatch, options):
    pytest.importorskip("ai_edge_litert")
    page = (Path(__file__).parents[2] / "docs" / "exporting.md").read_text("utf-8")
    monkeypatch.chdir(tmp_path)
    mv.export(model := random_model(TIED), "model.tflite", **options)
    exec(re.search(r"## LiteRT\s+```python(.*?)```", page, re.S)[1], names := {"pixels": VARIED[3]})
    expected = results_of(model, VARIED)["probabilities"][3]
    np.testing.assert_allclose(names["probabilities"], expected, atol=0.05 if options else 1e-5)


@SLOW
def test_mobilenetv3_runs_in_every_runtime():
    """Its random weights hardly tell images apart, so int8 is judged by the embeddings' size."""
    pytest.importorskip("ai_edge_litert")
    model = random_model({"model.name": "mobilenetv3_small"})
    graph, expected = lowered(model), results_of(model, VARIED)["embeddings"]
    in_micro_too = functools.partial(in_micro, outputs=2)
    for writer, runtime in ((exporting.onnx, in_onnxruntime), (exporting.tflite, in_micro_too)):
        assert relative_error(runtime(writer.written(graph, {})[0], VARIED)[1], expected) < 1e-3
        _, found = runtime(writer.written(graph, {}, VARIED)[0], VARIED)
        assert np.linalg.norm(found - expected) < 0.1 * np.linalg.norm(expected)


def test_tflite_holds_the_arrays_of_the_rule_for_unknown_images_as_bytes(tmp_path):
    schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
    mv.export(model := with_random_rule(random_model(TIED)), tmp_path / "m.tflite")
    file = schema.ModelT.InitFromPackedBuf((tmp_path / "m.tflite").read_bytes())
    held = {each.name.decode(): file.buffers[each.buffer].data.tobytes() for each in file.metadata}
    rule = json.loads(held["known"])
    for name in ("centres", "directions"):
        rule[name] = np.frombuffer(held[f"known_{name}"], np.int8).reshape(-1, 96).tolist()
    assert rule == model.known_rule.to_json()
