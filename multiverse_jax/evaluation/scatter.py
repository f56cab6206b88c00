"""Second moments of embeddings, decomposed in the smaller of their two dimensions."""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.evaluation.arrays import as_embeddings, as_groups, blocks

# A spread below this share of the embeddings' length is rounding noise. Networks compute in
# float32, whatever the dtype that their results arrive in.
_NOISE = 32 * float(np.finfo(np.float32).eps)

# Gives the float64 point that each of a slice of rows is measured from.
Centres = Callable[[slice], np.ndarray]


def origin(_: slice) -> np.ndarray:
    return np.zeros(1)


def smaller_moment(rows: np.ndarray, centres: Centres) -> np.ndarray:
    """XᵀX / N or XXᵀ / N of the centred rows, whichever is smaller. They share their spectrum."""
    images, dimensions = rows.shape
    if images < dimensions:
        centred = rows - centres(slice(None))
        return centred @ centred.T / images
    moment = np.zeros((dimensions, dimensions))
    for block in blocks(images, dimensions, at_least=dimensions):
        centred = rows[block] - centres(block)
        moment += centred.T @ centred
    return moment / images


def principal_axes(rows: np.ndarray, centres: Centres) -> tuple[np.ndarray, np.ndarray]:
    """Descending variances (r,) and orthonormal axes (D, r) of all that is not rounding noise."""
    variances, axes = np.linalg.eigh(smaller_moment(rows, centres))
    mean_square = np.einsum("nd,nd->", rows, rows, dtype=np.float64) / len(rows)
    kept = np.flatnonzero(variances > _NOISE**2 * mean_square)[::-1]
    variances, axes = variances[kept], axes[:, kept]
    if len(rows) < rows.shape[1]:
        axes = (rows - centres(slice(None))).T @ axes / np.sqrt(len(rows) * variances)
    return variances, axes


@dataclasses.dataclass(frozen=True, eq=False)
class ClassScatter:
    """Labelled embeddings, in r coordinates where the within-class covariance is the identity.

    Attributes:
        mean: (D,), over all images.
        whitening: (D, r). The coordinates of x are `(x - mean) @ whitening`.
        class_means: (classes, r), in those coordinates.
        sizes: (classes,), images in each.
    """

    mean: np.ndarray
    whitening: np.ndarray
    class_means: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, embeddings: ArrayLike, labels: ArrayLike) -> "ClassScatter":
        rows = as_embeddings(embeddings)
        classes = as_groups(labels, "labels", len(rows))
        sizes = np.bincount(classes)
        members = np.split(np.argsort(classes, kind="stable"), sizes.cumsum()[:-1])
        means = np.stack([rows[member].mean(axis=0, dtype=np.float64) for member in members])
        variances, axes = principal_axes(rows, lambda block: means[classes[block]])
        mean, whitening = sizes @ means / len(rows), axes / np.sqrt(variances)
        return cls(mean, whitening, (means - mean) @ whitening, sizes)
