"""The nearest neighbours of embeddings by cosine, and how often those are of the same class."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.evaluation.arrays import (
    as_embeddings,
    as_groups,
    blocks,
    require_both_kinds,
    unit_rows,
)

MOST_QUERIES = 5000


class Retrieval(NamedTuple):
    recall_at_1: float
    recall_at_5: float
    map_at_r: float


def nearest(
    queries: np.ndarray, gallery: Iterable[tuple[np.ndarray, np.ndarray]], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the rows and cosines of the `count` nearest. Of equals, the lowest row wins.

    `gallery` gives the numbers and the embeddings of some rows at a time, in any order.

    >>> gallery = [(np.array([7, 3]), np.eye(2)), (np.array([5]), np.ones((1, 2)))]
    >>> nearest(np.eye(2)[:1], gallery, 2)[0]
    array([[7, 5]])
    """
    queries = unit_rows(queries)
    rows, cosines = np.empty((len(queries), 0), np.int64), np.empty((len(queries), 0))
    for numbers, embeddings in gallery:
        units = unit_rows(embeddings)
        shape = len(queries), min(count, rows.shape[1] + len(numbers))
        merged_rows, merged_cosines = np.empty(shape, np.int64), np.empty(shape)
        for block in blocks(len(queries), len(units) + count):
            found = np.hstack([cosines[block], queries[block] @ units.T])
            names = np.hstack([rows[block], np.broadcast_to(numbers, (len(found), len(units)))])
            merged_rows[block], merged_cosines[block] = _highest(found, names, shape[1])
        rows, cosines = merged_rows, merged_cosines
    return rows, cosines


def _highest(scores: np.ndarray, names: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Only the scores that reach a row's `count`-th are sorted."""
    least = np.partition(scores, -count, axis=1)[:, -count, None]
    query, column = np.nonzero(scores >= least)
    names, scores = names[query, column], scores[query, column]
    starts = np.searchsorted(query, np.arange(len(least)))
    chosen = np.lexsort((names, -scores, query))[starts[:, None] + np.arange(count)]
    return names[chosen], scores[chosen]


def neighbours(embeddings: np.ndarray, queries: np.ndarray, count: int) -> np.ndarray:
    """For each of the rows `queries`, the `count` nearest of the other rows."""
    numbers = np.arange(len(embeddings))
    gallery = ((numbers[block], embeddings[block]) for block in blocks(*embeddings.shape))
    rows, _ = nearest(embeddings[queries], gallery, count + 1)
    own_last = np.argsort(rows == queries[:, None], axis=1, kind="stable")
    return np.take_along_axis(rows, own_last, axis=1)[:, :-1]


def retrieval(embeddings: ArrayLike, labels: ArrayLike) -> Retrieval:
    """Each image searches the others, as in Musgrave et al. (2020).

    Recall@k is the share of queries with their own class among the k nearest. For a query with R
    others of its class, MAP@R sums the precision at each right one of the R nearest, over R.
    An image that is alone in its class is no query, and of over 5,000 a fixed sample is.
    """
    rows = as_embeddings(embeddings)
    classes = as_groups(labels, "labels", len(rows))
    require_both_kinds(classes)
    others = np.bincount(classes)[classes] - 1
    queries = np.random.RandomState(0).permutation(np.flatnonzero(others))[:MOST_QUERIES]
    sums, depth = np.zeros(3), max(5, others.max())
    for block in blocks(len(queries), depth):
        some = queries[block]
        right = classes[neighbours(rows, some, depth)] == classes[some, None]
        ranks, r = np.arange(1, right.shape[1] + 1), others[some, None]
        precisions = right * (ranks <= r) * right.cumsum(axis=1) / ranks / r
        sums += right[:, 0].sum(), right[:, :5].any(axis=1).sum(), precisions.sum()
    return Retrieval(*(sums / len(queries)).tolist())
