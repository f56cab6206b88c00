import jax
import jax.numpy as jnp
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.training.optimizer import make_optimizer, make_schedule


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


def test_gradient_is_clipped_to_its_global_norm():
    updates = update({"train.clip_norm": 2.0}, gradient=100)
    assert np.linalg.norm(jax.tree.leaves(updates)) == pytest.approx(2)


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
