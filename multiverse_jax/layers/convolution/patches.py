"""A pooled convolution of images with few channels, as products of their patches with the kernel.

Only one output of each pooling window gets a gradient, so the kernel's gradient adds up the patches
that won, at 1 / pool² of the arithmetic of a convolution.
"""

import functools

import jax
import jax.numpy as jnp

from multiverse_jax.layers.convolution.chunks import (
    join_batch,
    pad_for,
    read_runs,
    split_batch,
    unfused,
    varying_like,
)
from multiverse_jax.layers.convolution.direct import reference
from multiverse_jax.layers.convolution.tall_filters import WindowOutputs, by_bands, is_tall
from multiverse_jax.layers.pooling import first_maximum, keep_winners

# Patches and outputs of one chunk of images: about a core's second-level cache.
CHUNK_VALUES = 2**18
# Pooling windows whose patches are added in one pass over the kernel's gradient.
WINDOWS_PER_PASS = 16
# The gradient reads patches in whole vectors of this many values.
VECTOR = 8


@functools.partial(jax.jit, static_argnames="pool")
def pooled_patches(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    # The gradient is a running sum over the batch, which bfloat16 would lose.
    exact = jnp.promote_types(x.dtype, jnp.float32)
    images, kernel = varying_like(x, kernel), varying_like(kernel, x)
    return _pooled(images.astype(exact), kernel.astype(exact), pool).astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _pooled(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    return _forward(x, kernel, pool)[0]


def _forward(x: jax.Array, kernel: jax.Array, pool: int) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    count, height, width, _ = x.shape
    maps = kernel.shape[-1]
    chunks = split_batch(x, CHUNK_VALUES // (height * width * (kernel.size // maps + maps)))
    outputs = by_bands(kernel) if is_tall(kernel, pool) else _by_patches(kernel, pool)
    pooled, winners = jax.lax.map(lambda images: first_maximum(list(outputs(images))), chunks)
    return join_batch(pooled, count), (x, kernel, join_batch(winners, count))


def _by_patches(kernel: jax.Array, pool: int) -> WindowOutputs:
    weights = kernel.reshape(-1, kernel.shape[-1])

    def outputs(images: jax.Array) -> jax.Array:
        windows = len(images), images.shape[1] // pool, images.shape[2] // pool
        row, column, image, y, z = jnp.indices((pool, pool, *windows), sparse=True)
        strips = _strips(images, kernel.shape)
        starts = _patch_starts(strips, image, y * pool + row, z * pool + column).ravel()
        return (read_runs(strips, starts, len(weights)) @ weights).reshape(pool**2, *windows, -1)

    return outputs


def _backward(
    pool: int, saved: tuple[jax.Array, ...], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel, winners = saved
    # Compilation drops this half when, as in training, nothing asks for the images' gradient.
    _, transposed = jax.vjp(lambda x: keep_winners(reference(x, kernel, 1), winners, pool, pool), x)
    return transposed(gradient)[0], _kernel_gradient(x, winners, gradient, kernel, pool)


_pooled.defvjp(_forward, _backward)


def _kernel_gradient(
    x: jax.Array, winners: jax.Array, gradient: jax.Array, kernel: jax.Array, pool: int
) -> jax.Array:
    maps = kernel.shape[-1]
    length = kernel.size // maps
    padded_length = length + -length % VECTOR

    def add_chunk(total: jax.Array, chunk: list[jax.Array]) -> tuple[jax.Array, None]:
        images, winners, gradient = chunk
        strips, winners = _strips(images, kernel.shape), winners.astype(jnp.int32)
        image, y, z, _ = jnp.indices((*winners.shape[:3], 1), sparse=True)
        row, column = jax.lax.div(winners, jnp.int32(pool)), jax.lax.rem(winners, jnp.int32(pool))
        starts = _patch_starts(strips, image, y * pool + row, z * pool + column)
        starts, scales = (
            split_batch(values.reshape(-1, maps), WINDOWS_PER_PASS) for values in (starts, gradient)
        )

        def add_windows(index: jax.Array, total: jax.Array) -> jax.Array:
            # Written out, the sum becomes one vectorised loop that never stores the patches.
            for start, scale in zip(starts[index], scales[index], strict=True):
                total += read_runs(strips, start, padded_length) * scale[:, None]
            return total

        return jax.lax.fori_loop(0, len(starts), add_windows, total), None

    most = CHUNK_VALUES // (x[0].size * kernel.shape[1] + 2 * gradient[0].size)
    chunks = [split_batch(values, most) for values in (x, winners, gradient)]
    zeros = varying_like(jnp.zeros((maps, padded_length), gradient.dtype), gradient)
    return jax.lax.scan(add_chunk, zeros, chunks)[0][:, :length].T.reshape(kernel.shape)


def _strips(x: jax.Array, kernel_shape: tuple[int, ...]) -> jax.Array:
    """(columns, N, padded H, kernel width × C): upright strips, in which a patch is contiguous."""
    count, _, width, channels = x.shape
    padded = pad_for(x, kernel_shape)
    lines, length = count * padded.shape[1], kernel_shape[1] * channels
    # A last patch that is read in whole vectors runs on into these.
    spare = -(-VECTOR // (lines * length))
    column, line = jnp.indices((width + spare, lines), sparse=True)
    starts = (line * padded.shape[2] + jnp.minimum(column, width - 1)) * channels
    strips = unfused(functools.partial(read_runs, length=length), padded, starts.ravel())
    return strips.reshape(width + spare, count, -1, length)


def _patch_starts(strips: jax.Array, image: jax.Array, y: jax.Array, z: jax.Array) -> jax.Array:
    _, count, height, length = strips.shape
    return ((z * count + image) * height + y) * length
