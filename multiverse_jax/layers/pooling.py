"""Pooling and normalisation over feature maps of shape (N, H, W, M)."""

import functools
import itertools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np


def max_pool(x: jax.Array, window: int, stride: int) -> jax.Array:
    """The maximum of each square window. Sizes round down. Of equal values the first counts."""
    if window == stride == 1:
        return x
    if jax.default_backend() != "cpu" or min(x.shape[1:3]) < window:
        return _reduce_window(x, window, stride)
    return _max_pool_by_winners(x, window, stride)


def _reduce_window(x: jax.Array, window: int, stride: int) -> jax.Array:
    return nn.max_pool(x, (window, window), (stride, stride))


# XLA's own gradient of a pool is a scalar loop on a CPU. Masks of the winners vectorise.
_max_pool_by_winners = jax.custom_jvp(_reduce_window, nondiff_argnums=(1, 2))


@_max_pool_by_winners.defjvp
def _max_pool_jvp(
    window: int, stride: int, primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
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
    return pooled, keep_winners(tangent, winners, window, stride)


def first_maximum(candidates: list[jax.Array]) -> tuple[jax.Array, jax.Array]:
    """The elementwise maximum, and the index of the first candidate that has it."""
    best = candidates[0]
    winners = jnp.zeros(best.shape, np.min_scalar_type(len(candidates)))
    for index, candidate in enumerate(candidates[1:], start=1):
        winners = jnp.where(candidate > best, index, winners)
        best = jnp.maximum(best, candidate)
    return best, winners


# The gradient keeps the winners, a byte for each window, and builds the masks again.
@functools.partial(jax.checkpoint, static_argnums=(2, 3), prevent_cse=False)
def keep_winners(x: jax.Array, winners: jax.Array, window: int, stride: int) -> jax.Array:
    """From each window of x, the value at the place that `winners` gives, counted row by row."""
    count, height, width, maps = winners.shape
    # Seen as blocks of stride × stride, a window lies in reach × reach neighbouring blocks.
    reach = -(-window // stride)
    rows, columns = height + reach - 1, width + reach - 1
    margins = [0, rows * stride - x.shape[1], columns * stride - x.shape[2], 0]
    x = jax.lax.pad(x, jnp.zeros((), x.dtype), [(0, margin, 0) for margin in margins])
    blocks = x.reshape(count, rows, stride, columns, stride, maps)
    places = np.full((reach * stride, reach * stride), window**2, winners.dtype)
    places[:window, :window] = np.arange(window**2).reshape(window, window)
    places = places.reshape(reach, stride, reach, stride)
    parts = [
        jnp.where(
            winners[:, :, None, :, None] == places[y, :, z].reshape(1, 1, stride, 1, stride, 1),
            blocks[:, y : y + height, :, z : z + width],
            0,
        ).sum(axis=(2, 4))
        for y, z in itertools.product(range(reach), repeat=2)
    ]
    return functools.reduce(jnp.add, parts)


def normalize_pixels(x: jax.Array) -> jax.Array:
    """Scales each pixel's vector of maps to unit length. One that is all zero stays zero."""
    squares = jnp.sum(jnp.square(x), axis=-1, keepdims=True)
    # The guard sits under the root, so that the gradient is finite too.
    return x * jax.lax.rsqrt(jnp.maximum(squares, 1e-20))
