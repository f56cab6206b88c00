"""Winograd convolution of large maps, whose tiles are copied out a few rows at a time.

`winograd` transforms a whole side in one product, which costs in proportion to that side. Here the
cost of a pixel is the same at any size.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from multiverse_jax.layers.convolution.chunks import (
    count_chunks,
    read_runs,
    transposed,
    unfused,
    varying_like,
)
from multiverse_jax.layers.convolution.toom_cook import TILE, Transforms, of_one_tile
from multiverse_jax.layers.pooling import max_pool

# Tiles in one chunk: enough rows for each product to repay loading its kernel.
CHUNK_TILES = 192


@functools.partial(jax.jit, static_argnames="pool")
def winograd_tiles(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    # The transforms magnify rounding errors a hundredfold, which bfloat16 cannot afford.
    exact = jnp.promote_types(x.dtype, jnp.float32)
    maps, kernel = varying_like(x, kernel), varying_like(kernel, x)
    return max_pool(_convolve(maps.astype(exact), kernel.astype(exact)), pool, pool).astype(x.dtype)


@jax.custom_vjp
def _convolve(x: jax.Array, kernel: jax.Array) -> jax.Array:
    matrices = _matrices(kernel)
    weights = _mix(matrices.kernel, kernel)

    def convolve_rows(rows: jax.Array) -> jax.Array:
        patches = _mix(matrices.inputs, _tiles(x, rows, kernel.shape[:2]))
        return _as_pixels(_mix(matrices.outputs, patches @ weights), len(rows))

    return _as_maps(jax.lax.map(convolve_rows, _chunks_of_rows(x)), x)


def _backward(saved: tuple[jax.Array, ...], gradient: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The maps' gradient is a convolution too, and the kernel's uses the same patches."""
    x, kernel = saved
    matrices = _matrices(kernel)
    weights = _mix(matrices.kernel, kernel[::-1, ::-1].swapaxes(2, 3))

    def add_rows(total: jax.Array, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
        patches = _mix(matrices.inputs, _tiles(gradient, rows, kernel.shape[:2]))
        # A product with a transposed side runs in a slower library, so this is transposed first.
        tiles = transposed(_tiles(x, rows, (1, 1)), 0, 2, 1)
        total += _mix(matrices.outputs.T, tiles) @ patches
        return total, _as_pixels(_mix(matrices.outputs, patches @ weights), len(rows))

    zeros = varying_like(jnp.zeros((len(weights), *kernel.shape[2:]), x.dtype), gradient)
    total, of_maps = jax.lax.scan(add_rows, zeros, _chunks_of_rows(x))
    return _as_maps(of_maps, x), _mix(matrices.kernel.T, total).reshape(kernel.shape)[::-1, ::-1]


_convolve.defvjp(lambda x, kernel: (_convolve(x, kernel), (x, kernel)), _backward)


def _matrices(kernel: jax.Array) -> Transforms:
    """For both axes of a tile at once."""
    return Transforms(*map(np.kron, *(of_one_tile(TILE, taps) for taps in kernel.shape[:2])))


def _mix(matrix: np.ndarray, x: jax.Array) -> jax.Array:
    """The product of a matrix with all axes of x but the last two."""
    mixed = jnp.asarray(matrix, x.dtype) @ x.reshape(matrix.shape[1], -1)
    return mixed.reshape(-1, *x.shape[-2:])


def _grid(x: jax.Array) -> tuple[int, int]:
    """Tiles down and across an image."""
    return -(-x.shape[1] // TILE), -(-x.shape[2] // TILE)


def _chunks_of_rows(x: jax.Array) -> jax.Array:
    """Rows of tiles are numbered through the whole batch. The last chunk may run past its end."""
    down, across = _grid(x)
    rows = len(x) * down
    chunks = count_chunks(rows, CHUNK_TILES // across)
    return jnp.arange(rows + -rows % chunks).reshape(chunks, -1)


def _tiles(x: jax.Array, rows: jax.Array, taps: tuple[int, ...]) -> jax.Array:
    """(pixels of a tile, tiles, C), with the margin that a kernel of so many taps reads."""
    count, height, width, channels = x.shape
    down, across = _grid(x)
    shape = TILE + taps[0] - 1, TILE + taps[1] - 1, len(rows), across
    i, j, _, column = jnp.indices(shape, sparse=True)
    image, row = jnp.divmod(rows.reshape(1, 1, -1, 1), down)
    y, z = row * TILE + i - taps[0] // 2, column * TILE + j - taps[1] // 2
    inside = (image < count) & (y >= 0) & (y < height) & (z >= 0) & (z < width)
    image, y, z = jnp.minimum(image, count - 1), y.clip(0, height - 1), z.clip(0, width - 1)
    starts = ((image * height + y) * width + z) * channels

    def read(x: jax.Array, starts: jax.Array, inside: jax.Array) -> jax.Array:
        # With `where`, XLA would store a mask as large as the tiles.
        return read_runs(x, starts, channels) * inside[:, None]

    return unfused(read, x, starts.ravel(), inside.ravel().astype(x.dtype)).reshape(
        -1, len(rows) * across, channels
    )


def _as_pixels(tiles: jax.Array, rows: int) -> jax.Array:
    """(pixels of a tile, tiles, M) to (rows, TILE, tiles across, TILE, M)."""
    return tiles.reshape(TILE, TILE, rows, -1, tiles.shape[-1]).transpose(2, 0, 3, 1, 4)


def _as_maps(chunks: jax.Array, like: jax.Array) -> jax.Array:
    count, height, width, _ = like.shape
    down, across = _grid(like)
    lines = chunks.reshape(-1, across * TILE, chunks.shape[-1])[: count * down * TILE]
    return lines.reshape(count, down * TILE, *lines.shape[1:])[:, :height, :width]
