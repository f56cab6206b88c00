"""What keeps int8 sound where maps have very different ranges, as in the MobileNets."""

import flax.linen as nn
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax import exporting
from multiverse_jax.exporting import kernels, onnx, tflite
from multiverse_jax.exporting.balancing import balanced
from multiverse_jax.exporting.graph import Node, ordered
from multiverse_jax.exporting.precision import with_float_start
from tests.exporting import networks
from tests.exporting.networks import IMAGES, NETWORKS, varied_images
from tests.exporting.runtimes import in_micro, in_onnxruntime, relative_error
from tests.inference import random_models

pytest.importorskip("ai_edge_litert")

SPREAD = np.geomspace(0.2, 20, 8, dtype=np.float32).reshape(1, 1, 1, 8)


def uneven(x):
    """The kernel that reads the maps undoes their spread, as a trained one would."""
    x = nn.hard_swish(nn.Conv(8, (3, 3))(x) * SPREAD)
    return nn.Conv(8, (3, 3), feature_group_count=8)(x) / SPREAD


def residual(x):
    x = nn.Conv(8, (3, 3))(x) * SPREAD
    for _ in range(2):
        x += nn.Conv(8, (1, 1))(nn.Conv(8, (3, 3), feature_group_count=8)(x) / SPREAD) * SPREAD
    return nn.Conv(8, (3, 3), feature_group_count=8)(nn.relu(x)) / SPREAD


def gated_residual(x):
    """A product's factors cannot be chosen, so nothing that it is added to may have any."""
    x = nn.Conv(8, (3, 3))(x) * SPREAD
    return nn.Conv(4, (1, 1))(x + nn.Conv(8, (1, 1))(x) * nn.sigmoid(nn.Conv(8, (1, 1))(x)))


def in_float(graph):
    return onnx.run(onnx.written(graph, {})[0], IMAGES)


@pytest.mark.parametrize("network", [*NETWORKS, uneven, residual, gated_residual])
def test_balancing_changes_no_result_in_float(lowered, network):
    graph, expected = lowered(network)
    assert relative_error(in_float(balanced(graph, in_float))["y"], expected) < 1e-5


@pytest.mark.parametrize(("writer", "runtime"), [(onnx, in_onnxruntime), (tflite, in_micro)])
@pytest.mark.parametrize("network", [uneven, residual])
def test_faint_maps_survive_int8(lowered, monkeypatch, network, writer, runtime):
    graph, expected = lowered(network)
    error = relative_error(*runtime(writer.written(graph, {}, IMAGES)[0], IMAGES), expected)
    monkeypatch.setattr(writer, "balanced", lambda graph, run: graph)
    unbalanced = relative_error(*runtime(writer.written(graph, {}, IMAGES)[0], IMAGES), expected)
    assert error < unbalanced / 3


def test_the_bias_makes_up_for_rounding_at_the_mean_input():
    random = np.random.default_rng(0)
    kernel, means, bias = random.normal(size=(6, 4)), random.normal(size=6), random.normal(size=4)
    weights = {"kernel": kernel, "scale": np.full(4, 2.0), "bias": bias, "input_means": means}
    layer = Node("dense", (Node("input", (), (1, 6)),), (1, 4), weights)
    rounded = kernels.for_int8({"y": layer}, levels=3)["y"]
    found = means @ rounded["kernel"] * rounded["scale"] + rounded["bias"]
    np.testing.assert_allclose(found, means @ kernel * 2 + bias, atol=1e-5)


def test_a_float_start_ends_before_a_tied_kernel(lowered):
    graph, count = with_float_start(lowered(networks.tied)[0])
    assert count == sum(map(kernels.is_float, ordered(graph))) > 0
    assert not any(map(kernels.is_float, kernels.tied_layers(graph)))


@pytest.mark.parametrize(("suffix", "runtime"), [("onnx", in_onnxruntime), ("tflite", in_micro)])
@pytest.mark.parametrize(("cosines", "kept"), [([0.99], 0), ([0.9, 0.99], 2), ([0.9, 0.92], 0)])
def test_the_first_layers_stay_in_float_only_if_that_is_needed_and_helps(
    tmp_path, monkeypatch, suffix, runtime, cosines, kept
):
    model = random_models.random_model({"model.name": "small", "model.maps": 4})
    images, file = varied_images((16, 18, 3)), tmp_path / f"m.{suffix}"
    answers = iter([*cosines, 1.0])
    monkeypatch.setattr(exporting.checking, "mean_cosine", lambda *_: next(answers))
    result = mv.export(model, file, int8=True, calibration=images, allow_loss=True)
    assert result.figures["float_layers"] == kept
    assert ("Kept in float" in result.summary) == bool(kept)
    assert relative_error(runtime(file.read_bytes(), images)[0], model.predict(images)) < 0.3
