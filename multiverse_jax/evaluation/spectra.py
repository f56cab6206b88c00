"""The spectra of a representation, and the classifier that its null space allows (Section V).

Embeddings are (N, D), the transpose of the paper's R.
"""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import as_embeddings, as_finite, as_groups, blocks

# A spread below this share of the embeddings' length is rounding noise. Networks compute in
# float32, whatever the dtype that their results arrive in.
_NOISE = 32 * float(np.finfo(np.float32).eps)

# Gives the float64 point that each of a slice of rows is measured from.
Centres = Callable[[slice], np.ndarray]


def covariance_spectrum(embeddings: ArrayLike, centred: bool = False) -> np.ndarray:
    """The min(N, D) largest eigenvalues of RRᵀ / N, descending (Fig. 2a). Any others are 0.

    >>> covariance_spectrum([[2, 1], [2, -1]]), covariance_spectrum([[2, 1], [2, -1]], centred=True)
    (array([4., 1.]), array([1., 0.]))
    """
    rows = as_embeddings(embeddings)
    mean = rows.mean(axis=0, dtype=np.float64)
    moment = _smaller_moment(rows, (lambda _: mean) if centred else _origin)
    return np.linalg.eigvalsh(moment)[::-1].clip(min=0)


def effective_rank(spectrum: ArrayLike, share: float = 0.999) -> int:
    """The fewest eigenvalues that hold `share` of the trace (Fig. 2b); 0 if the trace is 0.

    >>> effective_rank([90, 9, 0.95, 0.05])
    3
    """
    values = as_finite(spectrum, "eigenvalues").astype(np.float64)
    if values.ndim != 1:
        raise UserError(f"The spectrum has shape {values.shape}. Pass `covariance_spectrum` of it.")
    if not 0 < share <= 1:
        raise UserError(f"The share of the trace is {share}. Pass one above 0 and at most 1.")
    held = np.append(0, np.sort(values.clip(min=0))[::-1].cumsum())
    return int(np.searchsorted(held, share * held[-1]))


def fisher_spectrum(embeddings: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """The γ of S_between v = γ S_within v, descending. Both covariances weigh every image alike.

    There is one for each dimension in which images vary within their classes, and at most
    classes − 1 of them are not 0.

    >>> fisher_spectrum([[-4, 7], [-2, 7], [2, 7], [4, 7]], labels=[0, 0, 1, 1]).round(6)
    array([9.])
    """
    scatter = ClassScatter.of(embeddings, labels)
    weighted = scatter.class_means * np.sqrt(scatter.sizes / scatter.sizes.sum())[:, None]
    values = np.linalg.svdvals(weighted)[: len(weighted) - 1] ** 2
    return np.pad(values, (0, weighted.shape[1] - len(values)))


def second_classifier(
    weights: ArrayLike, embeddings: ArrayLike, rank: int | None = None
) -> np.ndarray:
    """The shortest w + Uγ that is orthogonal to w and gives the same scores (Eq. 23).

    U spans the null space of the embeddings. The shift has ‖γ‖² = ‖w‖⁴ / ‖Uᵀw‖², the least
    possible. Eq. 24 prints ‖w‖² as the numerator, which holds only for a w of norm 1.

    Args:
        weights: w, of shape (D,), or (D, classes) for a classifier in each column.
        embeddings: (N, D).
        rank: Counts all but this many principal axes as null, for embeddings that are only nearly
            of low rank. The scores then agree only nearly.

    >>> second_classifier([2, 1], embeddings=[[1, 0], [3, 0]])
    array([ 2., -4.])
    """
    rows, first = as_embeddings(embeddings), as_finite(weights, "weights").astype(np.float64)
    if first.ndim not in (1, 2) or len(first) != rows.shape[1]:
        raise UserError(
            f"The weights have shape {first.shape}. Pass one copy, with {rows.shape[1]} rows."
        )
    if rank is not None and rank < 0:
        raise UserError(f"The rank is {rank}. Pass 0 or more.")
    axes = _principal_axes(rows, _origin)[1][:, :rank]
    unseen = first - axes @ (axes.T @ first)  # UUᵀw, without U, which can be D × D.
    square, unseen_square = np.sum(first**2, axis=0), np.sum(unseen**2, axis=0)
    if np.any(unseen_square < np.finfo(np.float32).eps ** 2 * square):
        raise UserError(
            f"No second classifier exists: a column of the weights lies within the {axes.shape[1]} "
            "dimensions that the embeddings span. Pass a lower `rank` for an approximate one."
        )
    return first - unseen * (square / np.where(square > 0, unseen_square, 1))


def _origin(_: slice) -> np.ndarray:
    return np.zeros(1)


def _smaller_moment(rows: np.ndarray, centres: Centres) -> np.ndarray:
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


def _principal_axes(rows: np.ndarray, centres: Centres) -> tuple[np.ndarray, np.ndarray]:
    """Descending variances (r,) and orthonormal axes (D, r) of all that is not rounding noise."""
    variances, axes = np.linalg.eigh(_smaller_moment(rows, centres))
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
        variances, axes = _principal_axes(rows, lambda block: means[classes[block]])
        mean, whitening = sizes @ means / len(rows), axes / np.sqrt(variances)
        return cls(mean, whitening, (means - mean) @ whitening, sizes)
