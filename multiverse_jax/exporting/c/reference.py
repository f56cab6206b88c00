"""What the C computes, in NumPy and to the bit. So an export is checked without a compiler."""

import math

import numpy as np

from multiverse_jax.exporting.c.layers import (
    LEVEL_PARTS,
    OWN_MEAN,
    POOL_GAIN,
    UNIT,
    Layer,
    Network,
)
from multiverse_jax.exporting.program import Results
from multiverse_jax.exporting.ranges import batches, taps

ONE = 2**30
LN_2 = round(math.log(2) * ONE)


def run(network: Network, images: np.ndarray) -> Results:
    sizes = (math.prod(layer.shape) for layer in network.layers)
    each = [_run_batch(network, batch) for batch in batches(images, sizes)]
    return {name: np.concatenate([results[name] for results in each]) for name in each[0]}


def _run_batch(network: Network, images: np.ndarray) -> Results:
    values: dict[Layer | None, np.ndarray] = {None: images}
    for layer in network.layers:
        levels = np.clip(_totals(layer, values) >> 32, 0, 255).astype(np.uint8)
        (height, width, maps), (down, across) = layer.output_shape, layer.pool
        tiles = levels[:, : height * down, : width * across]
        values[layer] = tiles.reshape(-1, height, down, width, across, maps).max(axis=(2, 4))
    logits, embedding = _totals(network.head, values)[:, 0, 0], network.embedding
    centred = values[embedding.layer].reshape(len(images), -1) - np.float32(embedding.zero)
    return {
        "classes": logits.argmax(axis=1),
        "probabilities": softmax(logits),
        "embeddings": centred * np.float32(embedding.step),
    }


def _totals(layer: Layer, values: dict[Layer | None, np.ndarray]) -> np.ndarray:
    sums = _sums(layer, values[layer.input].reshape(-1, *layer.input_shape))
    multipliers, offsets = (layer.scales.astype(np.int64) * layer.scale_unit).T
    if layer.residual:
        residual = values[layer.residual].reshape(sums.shape).astype(np.int64)
        offsets = offsets + residual * layer.residual_multiplier
    return sums * multipliers + offsets * 2**16


def _sums(layer: Layer, x: np.ndarray) -> np.ndarray:
    if layer.kind == "normalise":
        return _normalised(layer, x)
    layout = dict(layer.layout)
    if layer.kind == "max_pool":
        x = np.pad(x, [(0, 0), *layout["padding"], (0, 0)], "edge")
        layout["padding"] = (0, 0), (0, 0)
    windows = taps(x, layer.border, layer.shape, layer.window, layout)
    if layer.weights is None:
        pool = np.max if layer.kind == "max_pool" else np.sum
        return POOL_GAIN * pool(windows, axis=0).astype(np.int64)
    # These whole numbers are exact in float64, which has fast products.
    weights = layer.weights.reshape(-1, layer.shape[-1]).astype(np.float64)
    rows = np.concatenate(windows, axis=-1).reshape(-1, len(weights)).astype(np.float64)
    return (rows @ weights).astype(np.int64).reshape(-1, *layer.shape)


def _normalised(layer: Layer, x: np.ndarray) -> np.ndarray:
    count = math.prod(layer.window) * layer.input_shape[-1]
    parts = LEVEL_PARTS * x.reshape(-1, count).astype(np.int64)
    parts -= parts.sum(axis=1, keepdims=True) // count if layer.centre == OWN_MEAN else layer.centre
    lengths = [max(math.isqrt(squares), layer.least_length) for squares in np.square(parts).sum(1)]
    products = parts * (UNIT**2 // np.array(lengths)[:, None])
    # C rounds a quotient towards zero.
    return (np.sign(products) * (np.abs(products) // UNIT)).reshape(x.shape)


def softmax(logits: np.ndarray) -> np.ndarray:
    gaps = (logits.max(axis=1, keepdims=True) - logits) >> 16
    exponents, powers = (gaps & 0xFFFF) * LN_2 >> 16, np.full(gaps.shape, ONE)
    for term in range(7, 0, -1):
        powers = ONE - (exponents * powers >> 30) // term
    chances = (powers >> np.minimum(gaps >> 16, 31)).astype(np.float32)
    return chances / np.cumsum(chances, axis=1)[:, -1:]
