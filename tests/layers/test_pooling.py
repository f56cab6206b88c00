"""Max pooling against `reduce_window`, and the normalisation of pixels."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from multiverse_jax.layers.pooling import first_maximum, max_pool, unit_length


@pytest.mark.parametrize(("window", "stride"), [(1, 1), (2, 2), (4, 4), (3, 2), (3, 1), (2, 3)])
def test_values_and_gradients_match_reduce_window_with_ties(window, stride):
    x = np.random.default_rng(0).integers(-1, 2, (2, 9, 10, 3)).astype(np.float32)

    def results(pool):
        y, transposed = jax.vjp(pool, x)
        return pool(x), y, *transposed(jnp.arange(y.size, dtype=y.dtype).reshape(y.shape))

    ours = jax.jit(lambda: results(lambda x: max_pool(x, window, stride)))()
    theirs = jax.jit(lambda: results(lambda x: nn.max_pool(x, (window,) * 2, (stride,) * 2)))()
    for actual, expected in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_winners_count_past_one_byte():
    find = jax.jit(lambda values: first_maximum(list(values)))
    assert find(np.arange(17.0**2)) == (288, 288)


def test_pixels_get_unit_length_and_zero_stays_zero_with_a_finite_gradient():
    x = jnp.array([[[[3.0, 4.0], [0.0, 0.0]]]])
    np.testing.assert_allclose(unit_length(x), [[[[0.6, 0.8], [0, 0]]]], rtol=1e-6)
    assert np.isfinite(jax.grad(lambda x: unit_length(x).sum())(x)).all()


def test_a_faint_pixel_adds_no_noise_to_a_bfloat16_gradient():
    """With one active map a pixel's direction is fixed, so the gradient along that map is 0."""
    faint = jnp.outer(jnp.linspace(1e-3, 2e-3, 50), jnp.array([1, 0, 0])).astype(jnp.bfloat16)
    gradient = jax.grad(lambda x: 0.7 * unit_length(x).sum())(faint)
    assert abs(gradient[:, 0]).max() < 1e-4 * abs(gradient[:, 1]).min()


def test_other_backends_get_xlas_own_gradient(monkeypatch):
    x = np.random.RandomState(0).normal(size=(2, 5, 5, 3)).astype(np.float32)
    theirs = jax.grad(lambda x: nn.max_pool(x, (3, 3), (2, 2)).sum())(x)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    ours = jax.grad(lambda x: max_pool(x, 3, 2).sum())
    assert "select_and_scatter" in str(jax.make_jaxpr(ours)(x))
    np.testing.assert_array_equal(ours(x), theirs)
