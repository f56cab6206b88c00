"""`lax.conv`, with its kernel's gradient as products of its patches, a few rows at a time.

It serves strides and few channels on large maps. There XLA's own kernel gradient transposes the
whole batch and treats each map as one filter, which does not fit in the CPU's cache.
"""

import functools

import jax
import jax.numpy as jnp

from multiverse_jax.layers.convolution.chunks import (
    block_at,
    interleaved,
    join_batch,
    read_runs,
    split_batch,
    unfused,
    varying_like,
)
from multiverse_jax.layers.convolution.direct import Margins, reference
from multiverse_jax.layers.pooling import max_pool

# Patches and outputs of one chunk of rows: about a core's second-level cache.
CHUNK_VALUES = 2**18
# With more values than this under the kernel, products of patches beat a strided `lax.conv` too.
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
    if strides == (1, 1) or len(x) == 1 or len(weights) <= SHORT_PATCH:
        return reference(x, kernel, 1, strides, margins)
    padded = _padded(x, margins)
    down, across = _output_size(padded, kernel, strides)
    chunks = split_batch(jnp.arange(len(x) * down), CHUNK_VALUES // (across * sum(weights.shape)))
    y = jax.lax.map(lambda rows: _patches(padded, rows, kernel, strides) @ weights, chunks)
    return join_batch(y, len(x) * down * across).reshape(len(x), down, across, -1)


def _backward(
    strides: tuple[int, int], margins: Margins, saved: tuple[jax.Array, ...], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel = saved
    # A kernel that is shorter than the stride gets taps of zero, so that every pixel meets one.
    lacking = [
        (0, max(stride - side, 0)) for stride, side in zip(strides, kernel.shape[:2], strict=True)
    ]
    whole = jnp.pad(kernel, [*lacking, (0, 0), (0, 0)])
    of_maps = _maps_gradient(x, gradient, whole, strides, margins)
    return of_maps, _kernel_gradient(_padded(x, margins), gradient, kernel, strides)


_convolve.defvjp(lambda x, kernel, *rest: (_convolve(x, kernel, *rest), (x, kernel)), _backward)


def _maps_gradient(
    x: jax.Array, gradient: jax.Array, kernel: jax.Array, strides: tuple[int, int], margins: Margins
) -> jax.Array:
    """Pixels at one place in each cell of `strides` meet the same few taps: a plain convolution."""

    def taps(axis: int, place: int) -> tuple[slice, tuple[int, int]]:
        """Those of the kernel, and the margins that the gradient needs for them."""
        stride, reach = strides[axis], place + margins[axis][0]
        own = range(reach % stride, kernel.shape[axis], stride)
        spare = -(-x.shape[1 + axis] // stride) - gradient.shape[1 + axis]
        before, after = len(own) - 1 - reach // stride, reach // stride + spare
        return slice(own[-1], None, -stride), (before, after)

    def at_place(row: int, column: int) -> jax.Array:
        (rows, down), (columns, across) = taps(0, row), taps(1, column)
        return reference(gradient, kernel[rows, columns].swapaxes(2, 3), 1, margins=(down, across))

    return interleaved(at_place, strides)[:, : x.shape[1], : x.shape[2]]


def _kernel_gradient(
    padded: jax.Array, gradient: jax.Array, kernel: jax.Array, strides: tuple[int, int]
) -> jax.Array:
    length, (_, _, columns, maps) = kernel[..., 0].size, gradient.shape
    lines = gradient.reshape(-1, columns, maps)
    chunks = split_batch(lines, CHUNK_VALUES // (columns * (length + maps)))

    def add_chunk(index: jax.Array, total: jax.Array) -> jax.Array:
        # Past the batch's end the gradient is zero, so any patch will do.
        rows = jnp.minimum(index * chunks.shape[1] + jnp.arange(chunks.shape[1]), len(lines) - 1)
        patches = _patches(padded, rows, kernel, strides)
        scales = block_at(chunks, (index, 0, 0, 0), (1, *chunks.shape[1:])).reshape(-1, maps)
        return total + (scales.T @ patches if is_long else patches.T @ scales)

    # A product with a transposed side is fastest if its result is wider than it is high.
    is_long = length > maps
    zeros = varying_like(jnp.zeros(sorted((length, maps)), gradient.dtype), gradient)
    total = jax.lax.fori_loop(0, len(chunks), add_chunk, zeros)
    return (total.T if is_long else total).reshape(kernel.shape)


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
