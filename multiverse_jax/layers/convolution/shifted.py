"""`lax.conv` on large maps, with its kernel's gradient as products of shifted rows of pixels.

XLA's own kernel gradient treats a whole map as one filter, which does not fit in the CPU's cache.
"""

import functools

import jax
import jax.numpy as jnp

from multiverse_jax.layers.convolution.chunks import varying_like
from multiverse_jax.layers.convolution.direct import reference
from multiverse_jax.layers.pooling import max_pool

# Pixels in one product: with their shifted copies, they fit in a core's second-level cache.
CHUNK_PIXELS = 384


@functools.partial(jax.jit, static_argnames="pool")
def shifted_rows(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    return max_pool(_convolve(varying_like(x, kernel), varying_like(kernel, x)), pool, pool)


@jax.custom_vjp
def _convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    return reference(x, kernel, 1)


def _backward(saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    _, transposed = jax.vjp(lambda x: reference(x, kernel, 1), x)
    return transposed(gradient)[0], _kernel_gradient(x, gradient, kernel)


_convolve.defvjp(lambda x, kernel: (_convolve(x, kernel), (x, kernel)), _backward)


def _kernel_gradient(x: jax.Array, gradient: jax.Array, kernel: jax.Array) -> jax.Array:
    """Shifting x sideways and the gradient up and down gives every tap in one product."""
    height, width, channels, maps = kernel.shape
    # With zeros after each row and each image, a shift is an offset into one list of pixels.
    gaps = [(0, 0), (0, height // 2), (0, width // 2), (0, 0)]
    x, gradient = jnp.pad(x, gaps), jnp.pad(gradient, gaps)
    row, pixels = x.shape[2], x.size // channels
    spare = -pixels % CHUNK_PIXELS
    x = jnp.pad(x.reshape(-1, channels), [((width - 1) // 2, width // 2 + spare), (0, 0)])
    above, below = height // 2 * row, (height - 1) // 2 * row
    gradient = jnp.pad(gradient.reshape(-1, maps), [(above, below + spare), (0, 0)])
    # The sum runs over the batch, which bfloat16 would lose.
    exact = jnp.promote_types(x.dtype, jnp.float32)

    def side_by_side(values: jax.Array, start: jax.Array, offsets: range) -> jax.Array:
        chunks = [jax.lax.dynamic_slice_in_dim(values, start + n, CHUNK_PIXELS) for n in offsets]
        return jnp.concatenate(chunks, axis=1).astype(exact)

    def add_chunk(index: jax.Array, total: jax.Array) -> jax.Array:
        start = index * CHUNK_PIXELS
        across = side_by_side(x, start, range(width))
        return total + across.T @ side_by_side(gradient, start, range(0, height * row, row)[::-1])

    zeros = varying_like(jnp.zeros((width * channels, height * maps), exact), gradient)
    total = jax.lax.fori_loop(0, (pixels + spare) // CHUNK_PIXELS, add_chunk, zeros)
    return total.reshape(width, channels, height, maps).transpose(2, 0, 1, 3).astype(kernel.dtype)
