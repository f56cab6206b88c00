"""`lax.conv`, with its kernel's gradient as products of its patches, a few rows at a time.

It serves strides and few channels on large maps. There XLA's own kernel gradient transposes the
whole batch and treats each map as one filter, which does not fit in the CPU's cache.
"""

import functools

import jax
import jax.numpy as jnp

from multiverse_jax.layers.convolution.chunks import (
    read_runs,
    split_batch,
    unfused,
    varying_like,
)
from multiverse_jax.layers.convolution.direct import Margins, reference
from multiverse_jax.layers.pooling import max_pool

# Patches and outputs of one chunk of rows: about a core's second-level cache.
CHUNK_VALUES = 2**18
# With at most this many values under the kernel, a product beats a strided `lax.conv` too.
SHORT_PATCH = 32


@functools.partial(jax.jit, static_argnames=("pool", "strides", "margins"))
def unfolded(
    x: jax.Array,
    kernel: jax.Array,
    pool: int,
    strides: tuple[int, int] = (1, 1),
    margins: Margins | None = None,
) -> jax.Array:
    # The kernel's gradient is a running sum over the batch, which bfloat16 would lose.
    exact = jnp.promote_types(x.dtype, jnp.float32)
    maps, kernel = varying_like(x, kernel), varying_like(kernel, x)
    margins = margins or tuple(
        jax.lax.padtype_to_pads(x.shape[1:3], kernel.shape[:2], strides, "SAME")
    )
    y = _convolve(maps.astype(exact), kernel.astype(exact), strides, margins)
    return max_pool(y, pool, pool).astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _convolve(
    x: jax.Array, kernel: jax.Array, strides: tuple[int, int], margins: Margins
) -> jax.Array:
    weights = kernel.reshape(-1, kernel.shape[-1])
    if len(weights) > SHORT_PATCH or strides == (1, 1):
        return reference(x, kernel, 1, strides, margins)
    padded = _padded(x, margins)
    rows, columns = _output_size(padded, kernel, strides)
    patches = _patches(padded, jnp.arange(len(x) * rows), kernel, strides)
    return (patches @ weights).reshape(len(x), rows, columns, -1)


def _backward(
    strides: tuple[int, int], margins: Margins, saved: tuple[jax.Array, ...], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    _, transposed = jax.vjp(lambda x: reference(x, kernel, 1, strides, margins), x)
    return transposed(gradient)[0], _kernel_gradient(_padded(x, margins), gradient, kernel, strides)


_convolve.defvjp(lambda x, kernel, *rest: (_convolve(x, kernel, *rest), (x, kernel)), _backward)


def _kernel_gradient(
    padded: jax.Array, gradient: jax.Array, kernel: jax.Array, strides: tuple[int, int]
) -> jax.Array:
    length, (_, _, columns, maps) = kernel[..., 0].size, gradient.shape
    lines = gradient.reshape(-1, columns, maps)
    chunks = split_batch(lines, CHUNK_VALUES // (columns * (length + maps)))

    def add_chunk(index: jax.Array, total: jax.Array) -> jax.Array:
        # Past the batch's end the gradient is zero, so any patch will do.
        rows = jnp.minimum(index * chunks.shape[1] + jnp.arange(chunks.shape[1]), len(lines) - 1)
        return total + _patches(padded, rows, kernel, strides).T @ chunks[index].reshape(-1, maps)

    zeros = varying_like(jnp.zeros((length, maps), gradient.dtype), gradient)
    return jax.lax.fori_loop(0, len(chunks), add_chunk, zeros).reshape(kernel.shape)


def _patches(
    padded: jax.Array, rows: jax.Array, kernel: jax.Array, strides: tuple[int, int]
) -> jax.Array:
    """(outputs, values under the kernel), for rows of outputs numbered through the whole batch."""
    (_, height, width, _), (tall, wide, channels, _) = padded.shape, kernel.shape
    down, across = _output_size(padded, kernel, strides)
    _, z, tap = jnp.indices((1, across, tall), sparse=True)
    image, y = jnp.divmod(rows[:, None, None], down)
    starts = ((image * height + y * strides[0] + tap) * width + z * strides[1]) * channels
    runs = unfused(functools.partial(read_runs, length=wide * channels), padded, starts.ravel())
    return runs.reshape(len(rows) * across, -1)


def _output_size(padded: jax.Array, kernel: jax.Array, strides: tuple[int, int]) -> list[int]:
    return [(padded.shape[1 + n] - kernel.shape[n]) // strides[n] + 1 for n in (0, 1)]


def _padded(x: jax.Array, margins: Margins) -> jax.Array:
    return jnp.pad(x, [(0, 0), *margins, (0, 0)])
