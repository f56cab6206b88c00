"""The outputs in each pooling window of a tall filter, by Winograd's algorithm down the columns.

A filter is cut into bands of 4 rows, and a window's 4 rows of outputs then take 7 products a band
in place of 16. With few channels, transforming the other axis too would cost more than it saves.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from multiverse_jax.layers.convolution.chunks import pad_for, read_runs, unfused
from multiverse_jax.layers.convolution.toom_cook import TILE, of_one_tile

# From images (N, H, W, C) to (places in a window, N, windows down, windows across, M).
WindowOutputs = Callable[[jax.Array], jax.Array]


def is_tall(kernel: jax.Array, pool: int) -> bool:
    return pool == TILE and len(kernel) % TILE == 0


def by_bands(kernel: jax.Array) -> WindowOutputs:
    tall, wide, channels, maps = kernel.shape
    matrices, bands = of_one_tile(TILE, TILE), tall // TILE
    points = len(matrices.kernel)
    weights = jnp.einsum(
        "pr,brk->pbk", jnp.asarray(matrices.kernel, kernel.dtype), kernel.reshape(bands, TILE, -1)
    ).reshape(points, -1, maps)

    def outputs(images: jax.Array) -> jax.Array:
        count, height, width, _ = images.shape
        down, across = height // TILE, width // TILE
        # A window's second band reads the tile that the next window's first band reads.
        tiles = down + bands - 1
        padded = pad_for(images, kernel.shape)
        line = padded.shape[2] * channels
        row, image, tile = jnp.indices((points, count, tiles), sparse=True)
        starts = (image * padded.shape[1] + tile * TILE + row) * line
        lines = unfused(functools.partial(read_runs, length=line), padded, starts.ravel())
        mixed = jnp.asarray(matrices.inputs, images.dtype) @ lines.reshape(points, -1)

        point, column, image, y, z, band = jnp.indices(
            (points, TILE, count, down, across, bands), sparse=True
        )
        in_line = (z * TILE + column) * channels
        starts = ((point * count + image) * tiles + y + band) * line + in_line
        patches = unfused(
            functools.partial(read_runs, length=wide * channels), mixed, starts.ravel()
        )
        products = patches.reshape(points, -1, weights.shape[1]) @ weights
        rows = jnp.asarray(matrices.outputs, images.dtype) @ products.reshape(points, -1)
        return rows.reshape(TILE**2, count, down, across, maps)

    return outputs
