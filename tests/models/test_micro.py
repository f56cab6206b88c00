import re

import jax
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.exporting import tflite
from multiverse_jax.exporting.estimating import parameter_count
from multiverse_jax.exporting.program import description, lowered
from multiverse_jax.models.classifier import variable_shapes
from tests import equations
from tests.exporting.networks import varied_images
from tests.models.test_compact import normalise, pool

IMAGES = np.random.default_rng(0).normal(size=(3, 35, 32, 2))
STEPS = (2, 1)


def features_in_training(params, tied, strided):
    def convolve(z, name, depth=None):
        index = (0,) if tied or depth is None else (depth, 0)
        return equations.convolve(z, params[name]["kernel"][index]) + params[name]["bias"][index]

    def halving(z, name):
        return np.maximum(0, normalise(pool(convolve(z, name)), params[f"{name}_norm"]))

    def striding(z, name):
        # With padding on one side only, the windows of an even side are centred on odd pixels.
        top, left = (1 - side % 2 for side in z.shape[1:3])
        z = convolve(z, name)[:, top::2, left::2]
        return np.maximum(0, normalise(z, params[f"{name}_norm"]))

    depth = 0
    z = striding(striding(IMAGES, "stem"), "reduce") if strided else halving(IMAGES, "stem")
    for step in range(2):
        change = normalise(convolve(z, "early", step), params["early_stage1"]["norm"], step)
        z = np.maximum(0, z + change)
    z = halving(z, "widen")
    for stage, count in enumerate(STEPS, start=1):
        z, own = pool(z) if stage > 1 else z, params[f"stack_stage{stage}"]
        for step in range(count):
            change = normalise(convolve(z, "stack", depth), own["norm"], step)
            z, depth = np.maximum(0, z + change), depth + 1
    if strided:
        z = np.maximum(0, normalise(convolve(z, "top"), params["top_norm"]))
    return z.mean(axis=(1, 2))


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("trunk", [{"name": "micro"}, {"name": "strided", "top_maps": 11}])
def test_features_match_numpy(float64, trunk, tied):
    fields = trunk | {"maps": 8, "early_maps": 3, "early_steps": 2}
    fields |= {"steps": STEPS, "tied": tied}
    model, random = mv.build_model(mv.make_config({"model": fields}), 3), np.random.default_rng(1)
    shapes = variable_shapes(model, IMAGES.shape[1:])
    drawn = {
        n: jax.tree.map(lambda x: random.normal(0, 0.4, x.shape), t["trunk"])
        for n, t in shapes.items()
    }
    features, _ = jax.jit(lambda: model.trunk.apply(drawn, IMAGES, True, mutable="batch_stats"))()
    expected = features_in_training(drawn["params"], tied, strided="top_maps" in trunk)
    np.testing.assert_allclose(features, expected, atol=1e-9)


def test_cifar10_micro_fits_its_file_and_its_arena(capfd):
    pytest.importorskip("ai_edge_litert")
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    model = mv.load("cifar10_micro")
    content, _ = tflite.written(lowered(model), description(model), varied_images((32, 32, 3)))
    assert len(content) <= 70_000
    runtime.Interpreter.from_bytes(content, arena_size=2**20).print_allocations()
    assert int(re.search(r"total (\d+) bytes", capfd.readouterr().err)[1]) <= 96_000


def test_photos_tiny_has_under_100_000_parameters_with_11_classes():
    assert parameter_count(mv.load_config("photos_tiny"), (64, 64, 3), 11) <= 100_000
