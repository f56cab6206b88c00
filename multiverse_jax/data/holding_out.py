"""Stratified subsets that never depend on a run's seed.

A published set is fixed, so it is split at random. The user's own data grows, so there an image's
split follows from the image alone, and adding others does not move it.
"""

import hashlib
import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import PurePath

import numpy as np

# The multiples of this, modulo 1, are spread as evenly as those of any number.
_GOLDEN = (5**0.5 - 1) / 2


def hold_out(labels: np.ndarray, fraction: float) -> np.ndarray:
    """A mask of `fraction` of the rows, in the classes' proportions. Each class keeps a row.

    >>> labels = np.repeat([0, 1, 2], [20, 10, 1])
    >>> np.bincount(labels[hold_out(labels, 0.2)], minlength=3).tolist()
    [4, 2, 0]
    """
    shuffled = _shuffled(labels, seed=0)
    rank, size = _ranks(labels, shuffled)
    wanted = max(1, round(fraction * len(labels))) if fraction > 0 else 0
    spare = rank < size - 1
    priority = np.where(spare, (rank + 0.5) / size, np.inf)
    return _first(priority, shuffled, min(wanted, int(spare.sum())))


def hold_out_by_order(
    labels: np.ndarray, class_names: Sequence[str], fraction: float
) -> np.ndarray:
    """Evenly spaced rows of each class, never its first. Appending rows or classes moves none.

    >>> np.diff(np.flatnonzero(hold_out_by_order(np.zeros(15, int), ["cat"], 0.2))).tolist()
    [5, 5]
    """
    rank, _ = _ranks(labels, np.arange(len(labels)))
    # Classes start at different points, so that many small ones still give their share.
    start = np.array(list(map(place_of, class_names)))[labels] * (1 - fraction)
    before, after = (np.floor(start + rows * fraction) for rows in (rank, rank + 1))
    return (rank > 0) & (after > before)


def hold_out_by_place(labels: np.ndarray, places: np.ndarray, fraction: float) -> np.ndarray:
    """The rows whose place, from 0 to 1, is below `fraction`.

    Only a class that chance leaves with none, or with far too many, has that number corrected.
    """
    rank, size = _ranks(labels, places)
    share, below = fraction * size, np.bincount(labels, places < fraction)[labels]
    return rank < np.clip(below, share >= 0.5, np.minimum(np.ceil(2 * share) + 1, size - 1))


def place_of(file: str) -> float:
    """A place from 0 to 1, from the names of a file and its folder, without the extension.

    Numbered files get evenly spread places, which keeps each class close to its share.

    >>> sum(place_of(f"cat/IMG_{number:04}.jpg") < 0.2 for number in range(100))
    21
    """
    path = PurePath(unicodedata.normalize("NFC", file))
    numbered = re.fullmatch(r"(.*?)([0-9]{1,9})([^0-9]*)", path.stem, re.DOTALL)
    series, number = (numbered[1] + numbered[3], int(numbered[2])) if numbered else (path.stem, 0)
    digest = hashlib.sha256(os.fsencode(f"{path.parent.name}/{series}")).digest()
    return (int.from_bytes(digest[:6]) / 2**48 + number * _GOLDEN) % 1


def subset(labels: np.ndarray, count: int) -> np.ndarray:
    """A mask of `count` rows that reaches every class it can. A larger count only adds rows."""
    shuffled = _shuffled(labels, seed=1)
    rank, size = _ranks(labels, shuffled)
    return _first(np.where(rank == 0, 0, (rank + 0.5) / size), shuffled, count)


def _shuffled(labels: np.ndarray, seed: int) -> np.ndarray:
    # NumPy freezes RandomState's stream across releases, and not Generator's.
    return np.random.RandomState(seed).permutation(len(labels))


def _ranks(labels: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each row: its place in its class when that is sorted by `keys`, and the class's size."""
    order = np.lexsort((keys, labels))
    rank = np.empty(len(labels), np.int64)
    rank[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return rank, np.bincount(labels)[labels]


def _first(priority: np.ndarray, tie_break: np.ndarray, count: int) -> np.ndarray:
    mask = np.zeros(len(priority), bool)
    mask[np.lexsort((tie_break, priority))[:count]] = True
    return mask
