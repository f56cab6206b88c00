"""A pooled convolution of an image with few channels, as products with its patches.

Only one output of each pooling window gets a gradient, so the kernel's gradient adds up the patches
that won, at 1 / pool² of the arithmetic of a convolution.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from multiverse_jax.layers.convolution.chunks import join_batch, split_batch, varying_like
from multiverse_jax.layers.convolution.direct import reference
from multiverse_jax.layers.pooling import first_maximum, keep_winners

# Patches and outputs of one chunk of images: about a core's second-level cache.
CHUNK_VALUES = 2**18
# Pooling windows whose patches are added in one pass over the kernel's gradient.
WINDOWS_PER_PASS = 16
# Patches are read in whole vectors of this many values.
VECTOR = 8


@functools.partial(jax.jit, static_argnames="pool")
def pooled_patches(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    exact = jnp.promote_types(x.dtype, jnp.float32)
    images, kernel = varying_like(x, kernel), varying_like(kernel, x)
    return _pooled(images.astype(exact), kernel.astype(exact), pool).astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _pooled(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    return _forward(x, kernel, pool)[0]


def _forward(x: jax.Array, kernel: jax.Array, pool: int) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    count, height, width, _ = x.shape
    maps = kernel.shape[-1]
    weights = kernel.reshape(-1, maps)
    chunks = split_batch(x, CHUNK_VALUES // (height * width * (len(weights) + maps)))
    strips = _strips(chunks.reshape(-1, *x.shape[1:]), kernel.shape)
    row, column, image, y, z = np.ogrid[
        :pool, :pool, : chunks.shape[1], : height // pool, : width // pool
    ]
    starts = _patch_starts(strips, image, y * pool + row, z * pool + column)
    chunk_values = strips.size // len(chunks)

    def pool_chunk(index: jax.Array) -> tuple[jax.Array, jax.Array]:
        patches = _read(strips, index * chunk_values + starts.ravel(), len(weights))
        return first_maximum(list((patches @ weights).reshape(pool**2, *starts.shape[2:], maps)))

    pooled, winners = jax.lax.map(pool_chunk, jnp.arange(len(chunks)))
    return join_batch(pooled, count), (x, kernel, strips, join_batch(winners, count))


def _backward(
    pool: int, saved: tuple[jax.Array, ...], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    x, kernel, strips, winners = saved
    # Compilation drops this half when, as in training, nothing asks for the images' gradient.
    _, transposed = jax.vjp(lambda x: keep_winners(reference(x, kernel, 1), winners, pool, pool), x)
    return transposed(gradient)[0], _kernel_gradient(strips, winners, gradient, kernel, pool)


_pooled.defvjp(_forward, _backward)


def _kernel_gradient(
    strips: jax.Array, winners: jax.Array, gradient: jax.Array, kernel: jax.Array, pool: int
) -> jax.Array:
    maps = kernel.shape[-1]
    length = kernel.size // maps
    padded_length = length + -length % VECTOR
    image, y, z, _ = np.indices((*winners.shape[:3], 1), sparse=True)
    row, column = jnp.divmod(winners.astype(jnp.int32), pool)
    starts = _patch_starts(strips, image, y * pool + row, z * pool + column)
    starts, gradient = (
        split_batch(values.reshape(-1, maps), WINDOWS_PER_PASS) for values in (starts, gradient)
    )
    # A last patch that is read in whole vectors runs past the end.
    strips = jnp.pad(strips.ravel(), (0, padded_length - length))

    def add_windows(index: jax.Array, total: jax.Array) -> jax.Array:
        # Written out, the sum becomes one vectorised loop that never stores the patches.
        for start, scale in zip(starts[index], gradient[index], strict=True):
            total += _read(strips, start, padded_length) * scale[:, None]
        return total

    zeros = varying_like(jnp.zeros((maps, padded_length), gradient.dtype), gradient)
    total = jax.lax.fori_loop(0, len(starts), add_windows, zeros)
    return total[:, :length].T.reshape(kernel.shape)


def _strips(x: jax.Array, kernel_shape: tuple[int, ...]) -> jax.Array:
    """(N, W, padded H, kernel width × C): columns of the image, in which a patch is contiguous."""
    count, _, width, channels = x.shape
    margins = [((size - 1) // 2, size // 2) for size in kernel_shape[:2]]
    rows = jnp.pad(x, [(0, 0), *margins, (0, 0)])
    rows = rows.reshape(count, rows.shape[1], -1)
    size = kernel_shape[1] * channels
    return jnp.stack([rows[..., z * channels :][..., :size] for z in range(width)], axis=1)


def _patch_starts(
    strips: jax.Array, image: np.ndarray, y: jax.Array | np.ndarray, z: jax.Array | np.ndarray
) -> jax.Array:
    _, width, height, size = strips.shape
    return jnp.asarray(((image * width + z) * height + y) * size)


def _read(values: jax.Array, starts: jax.Array, length: int) -> jax.Array:
    """(len(starts), length): runs of the flattened values."""
    numbers = jax.lax.GatherDimensionNumbers((1,), (), (0,))
    return jax.lax.gather(
        values.ravel(), starts[:, None], numbers, (length,), mode="promise_in_bounds"
    )
