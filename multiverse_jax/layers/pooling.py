"""Pooling and normalisation over feature maps of shape (N, H, W, M)."""

import flax.linen as nn
import jax
import jax.numpy as jnp


def max_pool(x: jax.Array, window: int, stride: int) -> jax.Array:
    """The maximum of each square window. Sizes round down."""
    return nn.max_pool(x, (window, window), (stride, stride))


def normalize_pixels(x: jax.Array) -> jax.Array:
    """Scales each pixel's vector of maps to unit length. One that is all zero stays zero."""
    squares = jnp.sum(jnp.square(x), axis=-1, keepdims=True)
    # The guard sits under the root, so that the gradient is finite too.
    return x * jax.lax.rsqrt(jnp.maximum(squares, 1e-20))
