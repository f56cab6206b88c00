"""Same or not: cosine scores, accuracy over folds as for LFW, and the ROC curve."""

import dataclasses
from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import (
    as_embeddings,
    as_finite,
    as_groups,
    as_pairs,
    blocks,
    require_both_kinds,
    unit_rows,
)

_DISTANCE_STEPS = 2**20

# From two runs of images to the matrix of their distances, each from 0 to 1.
Distances = Callable[[slice, slice], np.ndarray]


@dataclasses.dataclass(frozen=True)
class PairAccuracy:
    """The result of `pair_accuracy`.

    Attributes:
        accuracy: The mean of `fold_accuracies`.
        threshold: The best one on all pairs, for later use: a score above it means "same".
        standard_error: The sample standard deviation over folds, divided by √folds.
        fold_accuracies: Each at the best threshold of the other folds, in sorted order of labels.
    """

    accuracy: float
    threshold: float
    standard_error: float
    fold_accuracies: tuple[float, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Roc:
    """A ROC curve from (0, 0) to (1, 1). Point i accepts the scores above `thresholds[i]`."""

    false_accept_rates: np.ndarray
    true_accept_rates: np.ndarray
    thresholds: np.ndarray

    @property
    def auc(self) -> float:
        """The chance that a same pair outscores a different one, a tie counting half."""
        return float(np.trapezoid(self.true_accept_rates, self.false_accept_rates))

    @property
    def equal_error_rate(self) -> float:
        """The rate at which false accepts equal false rejects, interpolated along the curve."""
        false, true = self.false_accept_rates, self.true_accept_rates
        return float(np.interp(1.0, false + true, false))

    def true_accept_rate(self, false_accept_rate: float) -> float:
        """The best rate of any threshold that does not exceed `false_accept_rate`."""
        if not 0 <= false_accept_rate <= 1:
            raise UserError(f"The false-accept rate is {false_accept_rate}. Pass one from 0 to 1.")
        return float(self.true_accept_rates[self.false_accept_rates <= false_accept_rate].max())


def cosine_scores(embeddings: ArrayLike, first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """The cosine between rows `first[i]` and `second[i]`. A zero vector scores 0 with any other.

    >>> cosine_scores([[1, 0], [3, 4], [0, 0]], first=[0, 0], second=[1, 2])
    array([0.6, 0. ])
    """
    rows = as_embeddings(embeddings)
    left, right = as_pairs(first, second, len(rows))
    scores = np.empty(len(left))
    for block in blocks(len(left), rows.shape[1]):
        scores[block] = np.vecdot(unit_rows(rows[left[block]]), unit_rows(rows[right[block]]))
    return scores.clip(-1, 1)


def pair_accuracy(scores: ArrayLike, same: ArrayLike, folds: ArrayLike) -> PairAccuracy:
    """Verification accuracy by LFW's protocol: each fold at the best threshold of the others.

    Args:
        scores: One for each pair; higher means same.
        same: Whether each pair is of one class, as booleans or 0 and 1.
        folds: Each pair's fold, as numbers or strings. There must be at least two folds.

    >>> result = pair_accuracy([0.75, 0.25, 1.0, 0.0], same=[1, 0, 1, 0], folds=[0, 0, 1, 1])
    >>> result.accuracy, result.threshold
    (1.0, 0.5)
    """
    values, truth = _scored_pairs(scores, same)
    fold_of = as_groups(folds, "folds", len(values))
    if not fold_of.any():
        raise UserError(
            "All pairs are in one fold, which leaves none to choose its threshold on. "
            "Split them into two or more folds."
        )
    order = np.argsort(values)
    values, truth, fold_of = values[order], truth[order], fold_of[order]
    accuracies = []
    for fold in range(fold_of.max() + 1):
        held_out = fold_of == fold
        threshold = _best_threshold(values[~held_out], truth[~held_out])
        accuracies.append(float(np.mean((values[held_out] > threshold) == truth[held_out])))
    return PairAccuracy(
        accuracy=float(np.mean(accuracies)),
        threshold=_best_threshold(values, truth),
        standard_error=float(np.std(accuracies, ddof=1) / np.sqrt(len(accuracies))),
        fold_accuracies=tuple(accuracies),
    )


def roc(scores: ArrayLike, same: ArrayLike) -> Roc:
    """The ROC curve, with a point for each distinct score.

    >>> curve = roc([0.9, 0.4, 0.6, 0.1], same=[1, 1, 0, 0])
    >>> curve.auc, curve.equal_error_rate, curve.true_accept_rate(0.01)
    (0.75, 0.5, 0.5)
    """
    from sklearn.metrics import roc_curve

    values, truth = _scored_pairs(scores, same)
    false, true, lowest_accepted = roc_curve(truth, values, drop_intermediate=False)
    return Roc(false, true, np.append(lowest_accepted[1:], _just_below(values.min())))


def all_pairs_accuracy(embeddings: ArrayLike, labels: ArrayLike) -> float:
    """The mean of the true-accept and true-reject rates over all pairs, at the best threshold.

    The thresholds tried are 2e-6 apart in cosine at most, and closer towards a cosine of 1.

    >>> all_pairs_accuracy([[1, 0], [2, 1], [0, 1], [-1, 3]], labels=["a", "a", "b", "b"])
    1.0
    """
    rows = unit_rows(as_embeddings(embeddings))

    def half_distances(some: slice, others: slice) -> np.ndarray:
        # Steps in distance, not in cosine: a large shared mean crowds all cosines near 1.
        return np.sqrt((0.5 - 0.5 * (rows[some] @ rows[others].T)).clip(0, 1))

    return best_balanced_accuracy(half_distances, labels, len(rows))


def _scored_pairs(scores: ArrayLike, same: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    values, truth = as_finite(scores, "scores").astype(np.float64), np.asarray(same)
    if values.ndim != 1 or values.shape != truth.shape:
        raise UserError(
            f"`scores` and `same` have shapes {values.shape} and {truth.shape}. "
            "Pass one value for each pair in both."
        )
    if not np.all((truth == 0) | (truth == 1)):
        raise UserError("`same` holds values other than 0 and 1. Pass a boolean for each pair.")
    if truth.all() or not truth.any():
        raise UserError("A threshold needs both same and different pairs. Give some of each.")
    return values, truth.astype(bool)


def _best_threshold(ascending: np.ndarray, same: np.ndarray) -> float:
    """The lowest of the most accurate thresholds, midway between two distinct scores."""
    gain = np.append(0, np.cumsum(np.where(same, -1, 1)))  # From rejecting the lowest i pairs.
    cuts = np.flatnonzero(np.r_[True, ascending[:-1] < ascending[1:], True])
    cut = cuts[gain[cuts].argmax()]
    if cut == 0:
        return _just_below(ascending[0])
    if cut == len(ascending):
        return float(ascending[-1])
    low, high = ascending[cut - 1 : cut + 1]
    middle = low / 2 + high / 2
    # Between neighbouring floats the middle can round up, which would reject `high`.
    return float(middle if middle < high else low)


def _just_below(score: float) -> float:
    """Finite, to fit in JSON, and still below `score` when compared in float32."""
    return float(score - 1e-6 * (abs(score) or 1.0))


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
