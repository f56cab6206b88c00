"""Convolution paths, and the one place that chooses between them."""

import jax
from flax import linen as nn


def convolve(x: jax.Array, kernel: jax.Array, pool: int, convolution: str) -> jax.Array:
    """A "same" convolution of (N, H, W, C), then the maximum of each `pool` × `pool` window."""
    y = jax.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return y if pool == 1 else nn.max_pool(y, (pool, pool), (pool, pool))
