"""Telling a model's own classes from strangers, by the distance to the nearest class centre."""

import dataclasses
import math
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.evaluation.arrays import as_embeddings, as_groups, blocks, unit_rows

_LEVELS = 127
MOST_DIRECTIONS = 16


@dataclasses.dataclass(frozen=True, eq=False)
class KnownRule:
    """An embedding is known if, once `placed`, it is within `radius` of one of `scale * centres`.

    The arrays are whole numbers, so that every export holds exactly this rule in little space.

    Attributes:
        centres: int8 (classes, D).
        unit_length: Whether an embedding is first scaled to length 1.
        directions: int8 (Q, D), perhaps with no rows. With A = `direction_scale * directions`, an
            embedding e then becomes e − AᵀAe, which shortens it along those.

    >>> rule = KnownRule.around(np.array([[0.0, 1.0], [1.0, 0.0]]), unit_length=True, radius=0.5)
    >>> rule.accepts(np.array([[0.1, 3.0], [2.0, 2.0]])).tolist()
    [True, False]
    """

    centres: np.ndarray
    scale: float
    unit_length: bool
    radius: float
    directions: np.ndarray
    direction_scale: float

    @classmethod
    def around(cls, centres: np.ndarray, unit_length: bool, radius: float = 0.0) -> Self:
        return cls(*rounded(centres), unit_length, radius, *rounded(centres[:0]))

    @classmethod
    def fit(cls, embeddings: np.ndarray, labels: np.ndarray, unit_length: bool) -> Self:
        """By Mahalanobis's distance from the class means (Lee et al. 2018), with no radius yet.

        Of the covariance within classes it keeps the largest directions, and the mean of the rest.
        """
        from sklearn.utils.extmath import randomized_svd

        rows = unit_rows(embeddings) if unit_length else embeddings.astype(np.float64)
        means = class_means(rows, labels)
        rule, gaps = cls.around(means, unit_length), rows - means[as_groups(labels, "labels")]
        if not (count := min(MOST_DIRECTIONS, rows.shape[1] // 2, (len(rows) - len(means)) // 4)):
            return rule
        _, spreads, axes = randomized_svd(gaps, count, random_state=0)
        rest = max(np.square(gaps).sum() - np.square(spreads).sum(), 0) / (rows.shape[1] - count)
        kept = np.divide(np.sqrt(rest), spreads, out=np.ones(count), where=spreads**2 > rest)
        directions, step = rounded(np.sqrt(1 - kept)[:, None] * axes)
        rule = dataclasses.replace(rule, directions=directions, direction_scale=step)
        centres, scale = rounded(class_means(rule.placed(embeddings), labels))
        return dataclasses.replace(rule, centres=centres, scale=scale)

    def placed(self, embeddings: np.ndarray) -> np.ndarray:
        rows = unit_rows(embeddings) if self.unit_length else embeddings.astype(np.float64)
        return self.whitened(rows)

    def whitened(self, rows: np.ndarray) -> np.ndarray:
        directions = self.direction_scale * self.directions
        return rows - rows @ directions.T @ directions

    def distances(self, embeddings: np.ndarray) -> np.ndarray:
        """To the nearest centre."""
        centres = self.scale * self.centres
        lengths, nearest = np.square(centres).sum(axis=1), np.empty(len(embeddings))
        for block in blocks(len(embeddings), max(centres.shape)):
            rows = self.placed(embeddings[block])
            squares = lengths - 2 * rows @ centres.T
            nearest[block] = squares.min(axis=1) + np.square(rows).sum(axis=1)
        return np.sqrt(np.maximum(nearest, 0))

    def accepts(self, embeddings: np.ndarray) -> np.ndarray:
        return self.distances(embeddings) < self.radius

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "centres": self.centres.tolist(),
            "directions": self.directions.tolist(),
        }


def rounded(values: np.ndarray) -> tuple[np.ndarray, float]:
    scale = float(np.abs(values).max(initial=0)) / _LEVELS or 1.0
    return np.rint(values / scale).astype(np.int8), scale


def class_means(embeddings: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """A row for each label that occurs, in sorted order."""
    rows = as_embeddings(embeddings)
    classes = as_groups(labels, "labels", len(rows))
    sums = np.zeros((classes.max() + 1, rows.shape[1]))
    np.add.at(sums, classes, rows)
    return sums / np.bincount(classes)[:, None]


def radius_admitting(distances: np.ndarray, rate: float) -> float:
    """The radius within which `rate` of further such distances will fall.

    A further distance is as likely to take any of the n + 1 places among n known ones, so it falls
    below the k-th of them k times in n + 1.

    >>> radius_admitting(np.arange(1.0, 100), 0.95)
    95.0
    """
    place = np.clip(math.floor(rate * (len(distances) + 1) + 1e-9), 1, len(distances))
    return float(np.sort(distances)[place - 1])
