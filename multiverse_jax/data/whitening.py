"""ZCA whitening as one small filter, which suits any image size and fits in a model file.

The ZCA matrix of whole photos does nearly the same around every pixel, and reads only pixels
nearby. So it is fitted to patches, and the rows that give a patch's middle pixel are kept.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from multiverse_jax.layers.convolution import convolve_constant

SIDE = 7
# Added to each eigenvalue, on inputs of unit variance, so that noise is hardly amplified.
DAMPING = 0.1
MOST_IMAGES = 2000
PATCHES = 50_000


def fit_whitening(
    images: np.ndarray, standardize: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """The filter (SIDE, SIDE, C, C) that whitens uint8 `images` once they are standardised.

    It is scaled to keep their variance. A fixed sample of patches is read.
    """
    random, channels = np.random.default_rng(0), images.shape[-1]
    chosen = np.sort(random.permutation(len(images))[:MOST_IMAGES])
    sample = [_patches(standardize(images[n]), PATCHES // len(chosen), random) for n in chosen]
    patches = np.concatenate(sample, dtype=np.float64)
    moments = patches.T @ patches / len(patches)
    variances, axes = np.linalg.eigh(moments)
    middle = slice(SIDE**2 // 2 * channels, (SIDE**2 // 2 + 1) * channels)
    weights = axes / np.sqrt(variances + DAMPING) @ axes[middle].T
    before, after = np.trace(moments[middle, middle]), np.trace(weights.T @ moments @ weights)
    return (weights * np.sqrt(before / after if after else 1)).reshape(SIDE, SIDE, channels, -1)


def whiten(images: jax.Array, weights: Sequence[float]) -> jax.Array:
    """Filters standardised images (..., H, W, C). Beyond an edge, its pixels are repeated."""
    channels = images.shape[-1]
    side = math.isqrt(len(weights)) // channels
    kernel = np.reshape(weights, (side, side, channels, channels))
    padded = images.reshape(-1, *images.shape[-3:])
    for axis in (1, 2):
        first, last = ([jax.lax.index_in_dim(padded, end, axis)] * (side // 2) for end in (0, -1))
        padded = jnp.concatenate([*first, padded, *last], axis)
    return convolve_constant(padded, kernel).reshape(images.shape)


def _patches(image: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """(count, SIDE × SIDE × C): what `whiten` reads around random pixels of one image."""
    margin = (SIDE // 2,) * 2
    padded = np.pad(image, [margin, margin, (0, 0)], "edge")
    windows = sliding_window_view(padded, (SIDE, SIDE, image.shape[-1]))
    rows, columns = random.integers(image.shape[:2], size=(count, 2)).T
    return windows[rows, columns].reshape(count, -1)
