import jax
import jax.numpy as jnp
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.training.optimizer import make_optimizer, make_schedule
from multiverse_jax.training.step import TrainState, moving_average


def rates(total_steps, **train):
    config = mv.make_config({"train": {"learning_rate": 1.0, **train}})
    return np.asarray(jax.vmap(make_schedule(config, total_steps))(np.arange(total_steps)))


@pytest.mark.parametrize(("total_steps", "peak"), [(1, 0), (30, 10), (3000, 300)])
def test_warm_up_shrinks_to_fit_a_short_run(total_steps, peak):
    found = rates(total_steps, warmup_steps=300)
    assert found.argmax() == peak
    assert found.max() == pytest.approx(1)
    assert found.min() > 0
    assert found[-1] == pytest.approx(1 / (total_steps - peak), rel=1e-3)


def test_stepped_schedule_has_the_proportions_30_10_5():
    expected = np.repeat([1, 0.2, 0.04], [30, 10, 5])
    np.testing.assert_allclose(rates(45, schedule="steps", warmup_steps=0), expected, rtol=1e-6)


def update(settings, gradient):
    plain = {"train.learning_rate": 1.0, "train.warmup_steps": 0, "train.clip_norm": 0.0}
    optimizer = make_optimizer(mv.make_config(plain | settings), 10)
    params = {name: {"kernel": jnp.ones(2), "bias": jnp.ones(2)} for name in ("head", "trunk")}
    gradients = jax.tree.map(lambda leaf: gradient * leaf, params)
    return optimizer.update(gradients, optimizer.init(params), params)[0]


def test_muon_evens_out_the_singular_values_of_each_hidden_kernel_and_leaves_the_rest_to_sgd():
    train = {"learning_rate": 0.5, "muon_rate": 0.1, "weight_decay": 0.01, "momentum": 0.9}
    config = mv.make_config({"train": train | {"warmup_steps": 0, "clip_norm": 0.0}})
    random = np.random.default_rng(0)
    shapes = {"stem": (1, 3, 3, 3, 6), "stack": (2, 1, 3, 3, 6, 6)}
    params = {"trunk": {name: {"kernel": np.ones(shape, "f4")} for name, shape in shapes.items()}}
    gradients = jax.tree.map(lambda p: random.normal(0, np.arange(1, 7), p.shape), params)
    optimizer = make_optimizer(config, 10)
    updates = jax.jit(optimizer.update)(gradients, optimizer.init(params), params)[0]["trunk"]
    gradients = gradients["trunk"]

    expected = -0.5 * (gradients["stem"]["kernel"] + 0.01)
    np.testing.assert_allclose(updates["stem"]["kernel"], expected, atol=1e-5)
    directions = (-updates["stack"]["kernel"] - 0.5 * 0.01 / (1 - 0.9)) / 0.1
    for direction, gradient in zip(directions, gradients["stack"]["kernel"], strict=True):
        left, _, right = np.linalg.svd(gradient.reshape(-1, 6), full_matrices=False)
        values = left.T @ np.asarray(direction).reshape(-1, 6) @ right.T
        np.testing.assert_allclose(values, np.diag(np.diag(values)), atol=1e-3)
        # Five Newton-Schulz steps are tuned for speed, and end this far from 1.
        np.testing.assert_allclose(np.diag(values), 1, atol=0.35)


def test_gradient_is_clipped_to_its_global_norm():
    updates = update({"train.clip_norm": 2.0}, gradient=100)
    assert np.linalg.norm(jax.tree.leaves(updates)) == pytest.approx(2)


@pytest.mark.parametrize(
    ("settings", "divisor"),
    [
        ({"train.tied_power": 0}, 1),
        ({"train.tied_power": 1}, 4),
        ({"train.tied_power": 2}, 16),
        ({"train.tied_power": 1, "model.tied": False}, 1),
        ({"train.tied_power": 1, "model.name": "compact"}, 1),
    ],
)
def test_gradient_of_four_tied_layers_is_divided_before_clipping_and_decay(settings, divisor):
    plain = {"train.learning_rate": 1.0, "train.warmup_steps": 0, "train.weight_decay": 0.5}
    optimizer = make_optimizer(mv.make_config(plain | settings), 10)
    layer = {"kernel": np.ones((), "f4"), "bias": np.ones((), "f4")}
    params = {"head": layer, "trunk": {"stack": layer, "stem": layer}}
    updates = optimizer.update(params, optimizer.init(params), params)[0]

    gradients = np.array([1, 1, 1 / divisor, 1 / divisor, 1, 1])
    decay = np.tile([0, 0.5], 3)
    expected = -(gradients / np.linalg.norm(gradients) + decay)
    np.testing.assert_allclose(jax.tree.leaves(updates), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("settings", "head", "trunk"),
    [
        ({}, 1, 1),
        ({"multiverse.divide_decay": "none"}, 4, 1),
        ({"multiverse.divide_decay": "all"}, 1, 0.25),
        ({"multiverse.scale_head_rate": False}, 0.25, 1),
        ({"multiverse.at": "stem,head", "multiverse.divide_decay": "all"}, 1, 1),
    ],
)
def test_rate_and_decay_with_four_copies(settings, head, trunk):
    updates = update({"multiverse.copies": 4, "train.weight_decay": 1.0} | settings, gradient=0)
    assert (-updates["head"]["kernel"][0], -updates["trunk"]["kernel"][0]) == (head, trunk)
    assert not updates["trunk"]["bias"].any()


def test_adamw_steps_by_the_rate_and_decays_kernels_apart_from_the_gradient():
    updates = update({"train.optimizer": "adamw", "train.weight_decay": 0.25}, gradient=100)
    np.testing.assert_allclose(updates["trunk"]["kernel"], -1.25, rtol=1e-4)
    np.testing.assert_allclose(updates["trunk"]["bias"], -1, rtol=1e-4)


def test_the_average_forgets_fast_at_first_and_then_at_its_decay():
    for step, share in {1: 0.9, 9: 0.5, 1000: 0.1}.items():
        old = {"params": jnp.zeros(()), "batch_stats": jnp.ones(())}
        state = TrainState(jnp.int32(step), None, jnp.ones(()), jnp.ones(()), None, old)
        assert moving_average(state, 0.9) == {
            "params": pytest.approx(share, rel=1e-5),
            "batch_stats": 1,
        }
