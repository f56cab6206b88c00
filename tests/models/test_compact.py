import jax
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.models.classifier import variable_shapes
from tests import equations

IMAGES = np.random.default_rng(0).normal(size=(3, 9, 10, 2))
STEPS = (2, 1)


def model_and_variables(**fields):
    settings = {"name": "compact", "maps": 5, "steps": STEPS, **fields}
    config = mv.make_config({"model": settings, "multiverse": {"copies": 2, "at": "stack"}})
    model, random = mv.build_model(config, 3), np.random.default_rng(1)
    shapes = variable_shapes(model, IMAGES.shape[1:])
    drawn = jax.tree.map(lambda leaf: random.normal(0, 0.4, leaf.shape), shapes)
    return model.trunk, {name: tree["trunk"] for name, tree in drawn.items()}


def pool(x):
    count, height, width, maps = x.shape
    x = x[:, : height // 2 * 2, : width // 2 * 2]
    return x.reshape(count, height // 2, 2, width // 2, 2, maps).max(axis=(2, 4))


def normalise(x, norm, index=()):
    standard = (x - x.mean((0, 1, 2))) / np.sqrt(x.var((0, 1, 2)) + 1e-5)
    return standard * norm["scale"][index] + norm["bias"][index]


def features_in_training(params, copy, tied=True, residual=True, normalize=True):
    stem, stack, depth = params["stem"], params["stack"], 0
    z = pool(equations.convolve(IMAGES, stem["kernel"][0]) + stem["bias"][0])
    z = np.maximum(0, normalise(z, params["stem_norm"]))
    for stage, count in enumerate(STEPS, start=1):
        z = pool(z) if stage > 1 else z
        for step in range(count):
            index = (copy,) if tied else (depth, copy)
            change = equations.convolve(z, stack["kernel"][index]) + stack["bias"][index]
            if normalize:
                change = normalise(change, params[f"stack_stage{stage}"]["norm"], step)
            z, depth = np.maximum(0, residual * z + change), depth + 1
    return z.mean(axis=(1, 2))


@pytest.mark.parametrize("fields", [{}, {"tied": False}, {"residual": False, "normalize": False}])
def test_features_and_a_derivative_match_numpy(float64, fields):
    trunk, variables = model_and_variables(**fields)
    params = variables["params"]

    def total(params):
        given = {**variables, "params": params}
        features, _ = trunk.apply(given, IMAGES, True, {"stack": 1}, mutable="batch_stats")
        return features.sum(), features

    gradient, features = jax.jit(jax.grad(total, has_aux=True))(params)
    np.testing.assert_allclose(features, features_in_training(params, 1, **fields), atol=1e-10)

    def moved(step):
        changed = jax.tree.map(lambda array: array + step * np.cos(9 * array), params)
        return features_in_training(changed, 1, **fields).sum()

    along = jax.tree.map(lambda slope, array: (slope * np.cos(9 * array)).sum(), gradient, params)
    expected = (moved(1e-7) - moved(-1e-7)) / 2e-7
    assert sum(jax.tree.leaves(along)) == pytest.approx(expected, rel=1e-5)


def test_untied_kernels_start_different_and_each_depth_keeps_its_own_statistics():
    trunk, _ = model_and_variables(tied=False)
    variables = jax.jit(trunk.init)(jax.random.key(0), IMAGES)
    kernels = np.asarray(variables["params"]["stack"]["kernel"])
    assert len({kernel.tobytes() for kernel in kernels}) == sum(STEPS)
    _, changed = jax.jit(lambda: trunk.apply(variables, IMAGES, True, mutable="batch_stats"))()
    first, second = changed["batch_stats"]["stack_stage1"]["norm"]["std"]
    assert not np.allclose(first, second)
