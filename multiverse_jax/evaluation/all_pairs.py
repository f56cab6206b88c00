"""The best balanced accuracy over all pairs of images, without ever listing the pairs."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.evaluation.arrays import as_groups, blocks, require_both_kinds

_DISTANCE_STEPS = 2**20

# From two runs of images to the matrix of their distances, each from 0 to 1.
Distances = Callable[[slice, slice], np.ndarray]


def best_balanced_accuracy(distances: Distances, labels: ArrayLike, images: int) -> float:
    """Pairs are counted into a histogram, so memory is linear in the images and time quadratic."""
    classes = as_groups(labels, "labels", images)
    require_both_kinds(classes)
    counts = np.zeros(2 * (_DISTANCE_STEPS + 1), np.int64)
    index = np.arange(images)
    for block in blocks(images, images):
        rest = slice(block.start, None)
        cells = 2 * np.rint(distances(block, rest) * _DISTANCE_STEPS).astype(np.intp)
        cells += classes[block, None] == classes[rest]
        counts += np.bincount(cells[index[block, None] < index[rest]], minlength=len(counts))
    different, same = counts[0::2].cumsum(), counts[1::2].cumsum()
    return float(0.5 + 0.5 * np.max(same / same[-1] - different / different[-1]))
