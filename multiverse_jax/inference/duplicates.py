"""Groups of near-identical images: neighbours by embedding whose pixels agree too.

An embedding alone would not do, since it is trained to make different images of a class alike.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from multiverse_jax.data.images import list_problems
from multiverse_jax.data.inputs import FileImages, as_images
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import blocks, unit_rows
from multiverse_jax.evaluation.retrieval import neighbours

# Time grows with the square of this.
MOST_IMAGES = 100_000
_NEIGHBOURS = 10


def near_pairs(embeddings: np.ndarray, least_cosine: float) -> np.ndarray:
    """(pairs, 2): each image with those of its nearest that are near enough."""
    rows = np.arange(len(embeddings))
    others = neighbours(embeddings, rows, _NEIGHBOURS)
    pairs = np.stack([np.repeat(rows, others.shape[1]), others.ravel()], axis=1)
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    return pairs[_alike(embeddings, pairs, unit_rows) >= least_cosine - 1e-6]


def thumbnails(images: Sequence[Any], like: Geometry, remedy: str) -> np.ndarray:
    """uint8 (N, 32, 32, 1), of the whole pictures."""
    inputs = as_images(images, Geometry(32, 32, 1, fit="stretch", pixel_range=like.pixel_range))
    small = inputs[:]
    if isinstance(inputs, FileImages) and inputs.problems:
        raise UserError(f"Cannot read {list_problems(inputs.problems.values())}\n{remedy}")
    return small


def likeness(small: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The correlation of the edges in two `thumbnails`, or 1 if those are equal.

    Plain pixels would correlate for any two things on one background.
    """
    equal = [np.array_equal(small[first], small[second]) for first, second in pairs]
    return np.where(equal, 1.0, _alike(small, pairs, _edges))


def groups_of(pairs: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows that pairs join, directly or through others, in the order of their first."""
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    _, group = connected_components(graph, directed=False)
    rows = np.argsort(group, kind="stable")
    groups = np.split(rows, np.flatnonzero(np.diff(group[rows])) + 1)
    return sorted((rows for rows in groups if len(rows) > 1), key=lambda rows: rows[0])


def _edges(small: np.ndarray) -> np.ndarray:
    steps = (np.diff(small.astype(np.float32), axis=axis) for axis in (1, 2))
    return unit_rows(np.hstack([step.reshape(len(small), -1) for step in steps]))


def _alike(
    items: np.ndarray, pairs: np.ndarray, as_units: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    cosines = np.empty(len(pairs))
    for block in blocks(len(pairs), 2 * math.prod(items.shape[1:])):
        first, second = (as_units(items[rows]) for rows in pairs[block].T)
        cosines[block] = (first * second).sum(axis=1)
    return cosines
