"""Pooling and normalisation over feature maps of shape (N, H, W, M)."""

import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from multiverse_jax.layers.storing import stored


def max_pool(x: jax.Array, window: int, stride: int) -> jax.Array:
    """The maximum of each square window. Sizes round down. Of equal values the first counts."""
    if window == stride == 1:
        return x
    if min(x.shape[1:3]) < window or x.shape[0] == 0:
        return _reduce_window(x, window, stride)
    return _max_pool_by_winners(x, window, stride)


def _reduce_window(x: jax.Array, window: int, stride: int) -> jax.Array:
    return nn.max_pool(x, (window, window), (stride, stride))


# On a CPU, noting each window's winner gives a much faster gradient than XLA's own.
_max_pool_by_winners = jax.custom_jvp(_reduce_window, nondiff_argnums=(1, 2))


@_max_pool_by_winners.defjvp
def _max_pool_jvp(
    window: int, stride: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    # Asked only here, so that tracing a network for its shapes starts no backend.
    if jax.default_backend() != "cpu":
        return jax.jvp(lambda x: _reduce_window(x, window, stride), primals, tangents)
    (x,), (tangent,) = primals, tangents
    height, width = (size - window + 1 for size in x.shape[1:3])
    places = itertools.product(range(window), repeat=2)
    pooled, winners = first_maximum(
        [
            jax.lax.slice(
                x, (0, y, z, 0), (len(x), y + height, z + width, x.shape[3]), (1, stride, stride, 1)
            )
            for y, z in places
        ]
    )
    return stored(pooled), keep_winners(tangent, stored(winners), window, stride)


def first_maximum(candidates: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """The elementwise maximum, and the index of the first candidate that has it."""
    best = candidates[0]
    winners = jnp.zeros(best.shape, np.min_scalar_type(len(candidates)))
    for index, candidate in enumerate(candidates[1:], start=1):
        winners = jnp.where(candidate > best, index, winners)
        best = jnp.maximum(best, candidate)
    return best, winners


def keep_winners(x: jax.Array, winners: jax.Array, window: int, stride: int) -> jax.Array:
    """From each window of x, the value at the place that `winners` gives, counted row by row."""
    count, height, width, maps = winners.shape
    if window == stride:
        windows = x[:, : height * window, : width * window]
        windows = windows.reshape(count, height, window, width, window, maps)
        places = np.arange(window**2, dtype=winners.dtype).reshape(1, 1, window, 1, window, 1)
        return jnp.where(winners[:, :, None, :, None] == places, windows, 0).sum(axis=(2, 4))
    # Masks of overlapping windows would need padding, which stops XLA from vectorising.
    _, y, z, _ = np.indices((1, height, width, 1), np.int32, sparse=True)
    winners = winners.astype(jnp.int32)
    rows, columns = y * stride + winners // window, z * stride + winners % window
    pixels = (rows * x.shape[2] + columns).reshape(count, -1, maps)
    kept = jnp.take_along_axis(x.reshape(count, -1, maps), pixels, 1, mode="promise_in_bounds")
    return kept.reshape(winners.shape)


def unit_length(x: jax.Array) -> jax.Array:
    """Scales the last axis, such as a pixel's maps, to length 1. A vector of zeros stays zero."""
    # The gradient is a difference of two terms that grow as the pixel fades: too fine for bfloat16.
    x = x.astype(jnp.promote_types(x.dtype, jnp.float32))
    squares = jnp.sum(jnp.square(x), axis=-1, keepdims=True)
    # The guard sits under the root, so that the gradient is finite too.
    return x * jax.lax.rsqrt(jnp.maximum(squares, 1e-20))
