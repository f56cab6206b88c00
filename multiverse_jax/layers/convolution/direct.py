"""The paths that leave the convolution to XLA."""

import flax.linen as nn
import jax

from multiverse_jax.layers.pooling import max_pool

# Zeros before and after the rows, and before and after the columns.
Margins = tuple[tuple[int, int], ...]


def reference(
    x: jax.Array,
    kernel: jax.Array,
    pool: int,
    strides: tuple[int, int] = (1, 1),
    margins: Margins | None = None,
) -> jax.Array:
    """`lax.conv` and `reduce_window`: the definition, and the path of GPUs and TPUs."""
    y = jax.lax.conv_general_dilated(
        x, kernel, strides, margins or "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return y if pool == 1 else nn.max_pool(y, (pool, pool), (pool, pool))


def pointwise(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    """A 1×1 convolution as one product, whose gradient needs no transposed copy of the maps."""
    y = x.reshape(-1, x.shape[-1]) @ kernel[0, 0]
    return max_pool(y.reshape(*x.shape[:3], -1), pool, pool)


def direct(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    """`lax.conv`, then the pooling whose gradient is fast on a CPU."""
    return max_pool(reference(x, kernel, 1), pool, pool)
