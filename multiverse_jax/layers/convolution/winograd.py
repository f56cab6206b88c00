"""Winograd convolution: 3×3 kernels at a quarter of the multiplications, and 5×5 at a sixth.

The transforms are matrix products too, one axis at a time, since XLA runs those at full speed.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from multiverse_jax.layers.convolution.chunks import (
    join_batch,
    split_batch,
    transposed,
    varying_like,
)
from multiverse_jax.layers.convolution.toom_cook import Transforms, transforms
from multiverse_jax.layers.pooling import max_pool

# Pixels in one chunk of images: enough rows for each product to repay loading its kernel.
CHUNK_PIXELS = 4096
# Rearranging one value around the transforms takes about as long as this many multiplications.
COPY_COST = 40


@functools.partial(jax.jit, static_argnames="pool")
def winograd(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    count, height, width, _ = x.shape
    rows, columns = transforms(height, kernel.shape[0]), transforms(width, kernel.shape[1])
    # The transforms magnify rounding errors a hundredfold, which bfloat16 cannot afford.
    exact = jnp.promote_types(x.dtype, jnp.float32)
    weights = _transform(
        np.kron(rows.kernel, columns.kernel), varying_like(kernel, x).astype(exact)
    )
    weights = weights.reshape(-1, *kernel.shape[2:])

    def convolve_chunk(chunk: jax.Array) -> jax.Array:
        return max_pool(_convolve(chunk.astype(exact), weights, rows, columns), pool, pool)

    chunks = split_batch(x, CHUNK_PIXELS // (height * width))
    if len(chunks) == 1:
        return convolve_chunk(x).astype(x.dtype)
    return join_batch(jax.lax.map(convolve_chunk, chunks), count).astype(x.dtype)


def relative_cost(shape: tuple[int, ...], kernel_shape: tuple[int, ...]) -> float:
    """An estimate of this path's time as a fraction of `lax.conv`'s, from multiplications a pixel.

    The transforms cost in proportion to an image's side, so they only pay on small or deep maps.
    """
    _, height, width, _ = shape
    taps, _, channels, maps = kernel_shape
    down, across = (len(transforms(size, taps).inputs) / size for size in (height, width))
    transform = down * height + down * across * width + COPY_COST
    products = down * across * channels * maps + transform * (channels + maps)
    return products / (taps**2 * channels * maps)


def _convolve(x: jax.Array, weights: jax.Array, rows: Transforms, columns: Transforms) -> jax.Array:
    count, height, width, channels = x.shape
    points = len(rows.kernel)
    tiles = len(rows.inputs) // points

    # Transforming the input again in the gradient is cheaper than storing it.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def multiply(x: jax.Array, weights: jax.Array) -> jax.Array:
        v = _transform(rows.inputs, transposed(x, 1, 2, 0, 3))
        v = transposed(v.reshape(points, tiles, width, -1), 0, 2, 1, 3)
        v = _transform_each(columns.inputs, v)
        return v.reshape(len(weights), -1, channels) @ weights

    y = _transform_each(columns.outputs, multiply(x, weights).reshape(points, -1))
    y = _transform(rows.outputs, transposed(y.reshape(points, width, tiles, -1), 0, 2, 1, 3))
    return transposed(y.reshape(height, width, count, -1), 2, 0, 1, 3)


def _transform(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """The product of a matrix with the leading axes of x."""
    return _times(matrix, x.reshape(matrix.shape[1], -1))


def _transform_each(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """`_transform` of each x[i]."""
    matrices = np.broadcast_to(matrix, (len(x), *matrix.shape))
    return _times(matrices, x.reshape(len(x), matrix.shape[1], -1))


def _times(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """`matrix @ x`. XLA runs a product with a transposed side at half the speed.

    So the tangent is written with one, and its transpose, the gradient, has none.
    """
    matrix = matrix.astype(x.dtype)
    flipped = matrix.swapaxes(-1, -2)
    product = jax.custom_jvp(lambda x: jnp.matmul(matrix, x))
    product.defjvps(lambda tangent, *_: jnp.einsum("...ji,...jk->...ik", flipped, tangent))
    return product(x)
