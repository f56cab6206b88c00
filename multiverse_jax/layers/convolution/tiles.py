"""Winograd convolution of large maps, whose tiles are copied out a few rows at a time.

`winograd` transforms a whole side in one product, which costs in proportion to that side. Here the
cost of a pixel is the same at any size.
"""

import functools
import math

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
from multiverse_jax.layers.convolution.direct import direct
from multiverse_jax.layers.convolution.toom_cook import TILE, Transforms, of_one_tile
from multiverse_jax.layers.pooling import first_maximum, keep_winners, max_pool

# Tiles in one chunk: enough rows for each product to repay loading its kernel.
CHUNK_TILES = 192
# Up to this many pairs of a channel and a map, 3×3 tiles repay their transforms only in training.
NARROW = 32 * 32


@functools.partial(jax.jit, static_argnames="pool")
def winograd_tiles(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    # The transforms magnify rounding errors a hundredfold, which bfloat16 cannot afford.
    exact = jnp.promote_types(x.dtype, jnp.float32)
    maps, kernel = varying_like(x, kernel), varying_like(kernel, x)
    # Windows that lie within tiles are pooled before the outputs leave the cache.
    early = pool if TILE % pool == 0 else 1
    y = _convolve(maps.astype(exact), kernel.astype(exact), early)
    return max_pool(y, pool // early, pool // early).astype(x.dtype)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _convolve(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    """Runs only where no gradient is taken."""
    if kernel[0, 0].size <= NARROW and len(kernel) == 3:
        return direct(x, kernel, pool)
    return _forward(x, kernel, pool)[0]


def _forward(x: jax.Array, kernel: jax.Array, pool: int) -> tuple[jax.Array, tuple[jax.Array, ...]]:
    matrices, side = _matrices(kernel), TILE // pool
    weights = _mix(matrices.kernel, kernel)
    # The pixels of a tile, ordered by their place in a window and then by window.
    outputs = matrices.outputs.reshape(side, pool, side, pool, -1).transpose(1, 3, 0, 2, 4)

    def convolve_rows(rows: jax.Array) -> list[jax.Array]:
        patches = _mix(matrices.inputs, _tiles(x, rows, kernel.shape[:2]))
        pixels = _mix(outputs.reshape(TILE**2, -1), patches @ weights)
        places = list(pixels.reshape(pool**2, side**2, *pixels.shape[1:]))
        return [_as_pixels(tiles, len(rows)) for tiles in first_maximum(places)]

    pooled, winners = (_as_maps(c, x) for c in jax.lax.map(convolve_rows, _chunks_of_rows(x)))
    return pooled, (x, kernel, winners)


def _backward(
    pool: int, saved: tuple[jax.Array, ...], gradient: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """The maps' gradient is a convolution too, and the kernel's uses the same patches."""
    x, kernel, winners = saved
    if pool > 1:
        unpooled = varying_like(jnp.zeros((*x.shape[:3], kernel.shape[-1]), x.dtype), gradient)
        _, spread = jax.vjp(lambda y: keep_winners(y, winners, pool, pool), unpooled)
        (gradient,) = spread(gradient)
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


_convolve.defvjp(_forward, _backward)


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
    """(side², tiles, M) to (rows, side, tiles across, side, M). Pooling shortens a tile's side."""
    side = math.isqrt(len(tiles))
    return tiles.reshape(side, side, rows, -1, tiles.shape[-1]).transpose(2, 0, 3, 1, 4)


def _as_maps(chunks: jax.Array, like: jax.Array) -> jax.Array:
    count, height, width, _ = like.shape
    (down, across), (side, maps) = _grid(like), chunks.shape[-2:]
    lines = chunks.reshape(-1, across * side, maps)[: count * down * side]
    images = lines.reshape(count, down * side, *lines.shape[1:])
    return images[:, : height * side // TILE, : width * side // TILE]
