"""The nearest images of a gallery that is seen a batch at a time."""

from collections.abc import Iterable

import numpy as np

from multiverse_jax.evaluation.arrays import unit_rows
from multiverse_jax.inference.files import Outputs


def nearest(
    queries: np.ndarray, gallery: Iterable[Outputs], count: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each query embedding, the paths and cosines of the `count` nearest, nearest first."""
    queries = unit_rows(queries)
    paths, cosines = np.empty((len(queries), 0), object), np.empty((len(queries), 0))
    for batch in gallery:
        paths = np.hstack([paths, np.tile(np.array(batch.paths, object), (len(queries), 1))])
        cosines = np.hstack([cosines, queries @ unit_rows(batch.embeddings).T])
        best = np.argsort(-cosines, axis=1, kind="stable")[:, :count]
        paths, cosines = np.take_along_axis(paths, best, 1), np.take_along_axis(cosines, best, 1)
    return paths, cosines
