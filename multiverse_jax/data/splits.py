"""Stratified subsets that depend on the labels alone, never on a run's seed."""

import numpy as np


def hold_out(labels: np.ndarray, fraction: float) -> np.ndarray:
    """A mask of `fraction` of the rows, in the classes' proportions. Each class keeps a row.

    >>> labels = np.repeat([0, 1, 2], [20, 10, 1])
    >>> np.bincount(labels[hold_out(labels, 0.2)], minlength=3).tolist()
    [4, 2, 0]
    """
    rank, size, shuffled = _ranks(labels, seed=0)
    wanted = max(1, round(fraction * len(labels))) if fraction > 0 else 0
    spare = rank < size - 1
    priority = np.where(spare, (rank + 0.5) / size, np.inf)
    return _first(priority, shuffled, min(wanted, int(spare.sum())))


def subset(labels: np.ndarray, count: int) -> np.ndarray:
    """A mask of `count` rows that reaches every class it can. A larger count only adds rows."""
    rank, size, shuffled = _ranks(labels, seed=1)
    return _first(np.where(rank == 0, 0, (rank + 0.5) / size), shuffled, count)


def _ranks(labels: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: a random place in its class, its class's size, and a random place overall."""
    # NumPy freezes RandomState's stream across releases, and not Generator's.
    shuffled = np.random.RandomState(seed).permutation(len(labels))
    order = np.lexsort((shuffled, labels))
    rank = np.empty(len(labels), np.int64)
    rank[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return rank, np.bincount(labels)[labels], shuffled


def _first(priority: np.ndarray, tie_break: np.ndarray, count: int) -> np.ndarray:
    mask = np.zeros(len(priority), bool)
    mask[np.lexsort((tie_break, priority))[:count]] = True
    return mask
