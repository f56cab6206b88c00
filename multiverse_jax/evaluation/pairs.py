"""Drawing same and different pairs from labelled images."""

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import as_groups, require_both_kinds

# Apart from a run's seed, so that every model is scored on the same pairs.
_SEED = 0


def draw_pairs(
    labels: ArrayLike, count: int = 3000, folds: int = 10
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """`count` same and `count` different pairs, uniformly and without repeats (Section VI).

    Where either kind has fewer than `count`, both are cut to that number. Every fold holds as
    many same pairs as different ones, so there are never more folds than pairs of one kind.

    Returns:
        `first`, `second`, `same` and `folds`, each with an entry for every pair: its two row
        numbers, whether their labels agree, and its fold.

    >>> first, second, same, folds = draw_pairs(list("aaabbb"), count=4, folds=2)
    >>> same.astype(int), folds
    (array([1, 1, 1, 1, 0, 0, 0, 0]), array([0, 1, 0, 1, 0, 1, 0, 1]))
    """
    if count < 1 or folds < 1:
        raise UserError(f"Cannot draw {count} pairs in {folds} folds. Ask for at least 1 of each.")
    classes = as_groups(labels, "labels")
    require_both_kinds(classes)
    # Ordered by class, an image's later partners are two ranges: the rest of its class, and beyond.
    # Classes go by their first image, so that renaming them leaves the pairs as they are.
    classes = np.unique(classes, return_index=True)[1][classes]
    order = np.argsort(classes, kind="stable")
    following = np.arange(len(order)) + 1
    class_end = np.searchsorted(classes[order], classes[order], side="right")
    ranges = [(following, class_end - following), (class_end, len(order) - class_end)]
    count = min(count, *(int(lengths.sum()) for _, lengths in ranges))
    rng = np.random.default_rng(_SEED)
    first, second = order[np.hstack([_draw(rng, *partners, count) for partners in ranges])]
    return first, second, np.repeat([True, False], count), np.tile(np.arange(count) % folds, 2)


def _draw(
    rng: np.random.Generator, starts: np.ndarray, lengths: np.ndarray, count: int
) -> np.ndarray:
    """(2, count): distinct pairs (i, j) with j among the `lengths[i]` numbers from `starts[i]`."""
    ends = np.cumsum(lengths, dtype=np.int64)
    numbers = rng.choice(ends[-1], count, replace=False)
    rows = np.searchsorted(ends, numbers, side="right")
    return np.stack([rows, starts[rows] + numbers - (ends - lengths)[rows]])
