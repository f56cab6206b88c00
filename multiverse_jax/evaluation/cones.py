"""How much an embedding resembles each enrolled class, once it is centred and whitened.

A threshold on that cosine makes a cone around each class. A `KnownRule` has balls, so each cone
is replaced by the ball that touches it at the usual distance of an example from the mean. Near
that distance the two agree, and every export holds the rule as it holds a trained model's.
"""

import dataclasses
from typing import Self

import numpy as np

from multiverse_jax.evaluation.arrays import blocks, unit_rows
from multiverse_jax.evaluation.strangers import MOST_DIRECTIONS, KnownRule, rounded

# A wider cone needs a ball so large that whole numbers cannot place it.
LOWEST_COSINE = 0.1
# Of the examples and of the strangers, each. They are enough for the largest directions.
_ROWS_WHITENED = 400
# A cone slides along its axis if its class is further than this share from the usual distance.
_SLACK = 0.2


@dataclasses.dataclass(frozen=True, eq=False)
class Cones:
    """Made from embeddings of length 1.

    Attributes:
        whitening: A rule with no centres yet, which places embeddings.
        origin: The mean, once placed.
        axes: (classes, D), of length 1.
        offsets: How far each cone's tip is from `origin`, along its axis.
        reach: The usual distance of an example from its cone's tip.
    """

    whitening: KnownRule
    origin: np.ndarray
    axes: np.ndarray
    offsets: np.ndarray
    reach: float

    @classmethod
    def fit(
        cls,
        means: np.ndarray,
        examples: np.ndarray,
        labels: np.ndarray,
        strangers: np.ndarray,
        centred: bool,
    ) -> Self:
        """`means` has a row for each class, and each class has at least one of `examples`."""
        sizes = np.bincount(labels)
        rows = _some(np.flatnonzero(sizes[labels] > 1))
        gaps = [examples[rows] - means[labels[rows]]]
        freedom = np.sum(1 - 1 / sizes[labels[rows]])
        if len(some := _some(strangers)):
            gaps.append(some - some.mean(axis=0))
            freedom += len(some) - 1
        directions, step = rounded(_whitening(np.concatenate(gaps), round(freedom)))
        whitening = KnownRule(directions[:0], 1.0, True, 0.0, directions, step)

        origin = centred * whitening.whitened(_shrunk_mean(np.concatenate([means, strangers])))
        squares = np.empty(len(examples))
        for block in blocks(*examples.shape):
            squares[block] = np.square(whitening.placed(examples[block]) - origin).sum(axis=1)
        distances = np.sqrt(np.bincount(labels, squares) / sizes)
        reach = max(float(np.median(distances)), 1e-6)
        excess = distances - reach
        offsets = excess - np.clip(excess, -_SLACK * reach, _SLACK * reach)
        return cls(whitening, origin, unit_rows(whitening.whitened(means) - origin), offsets, reach)

    def nearest(self, embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each, the threshold below which `rule` accepts it, and the class that does so."""
        cosines, classes = np.empty(len(embeddings)), np.empty(len(embeddings), int)
        for block in blocks(len(embeddings), max(self.axes.shape)):
            rows = self.whitening.placed(embeddings[block]) - self.origin
            along = rows @ self.axes.T - self.offsets
            squares = np.square(rows).sum(axis=1, keepdims=True)
            squares = squares - self.offsets * (2 * along + self.offsets)
            every = 2 * self.reach * along / (squares + self.reach**2)
            cosines[block], classes[block] = every.max(axis=1), every.argmax(axis=1)
        return cosines, classes

    def rule(self, cosine: float) -> KnownRule:
        lengths = self.offsets + self.reach / cosine
        centres, scale = rounded(self.origin + lengths[:, None] * self.axes)
        radius = self.reach * float(np.sqrt(max(1 / cosine**2 - 1, 0)))
        return dataclasses.replace(self.whitening, centres=centres, scale=scale, radius=radius)


def _some(rows: np.ndarray) -> np.ndarray:
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), _ROWS_WHITENED)).astype(int)]


def _shrunk_mean(rows: np.ndarray) -> np.ndarray:
    """By James and Stein's rule: a mean that is no more than its own error is taken as zero."""
    mean = rows.mean(axis=0)
    if len(rows) < 2 or not mean.any():
        return np.zeros_like(mean)
    error = rows.var(axis=0, ddof=1).sum() / len(rows)
    return mean * max(1 - error / (mean @ mean), 0)


def _whitening(gaps: np.ndarray, freedom: int) -> np.ndarray:
    """The directions of a `KnownRule` that shorten the largest axes of `gaps`.

    A variance that rows of pure noise would show is added to every axis, so that few rows, whose
    axes are mostly chance, change little.
    """
    width = gaps.shape[1]
    count = min(MOST_DIRECTIONS, width // 2, freedom - 1)
    if count < 1 or not gaps.any():
        return gaps[:0]
    if len(gaps) > width:
        # As many rows as columns, with the same covariance.
        gaps = np.asarray(np.linalg.qr(gaps, mode="r"))
    variances, mixes = np.linalg.eigh(gaps @ gaps.T)
    noise = variances.sum() * (1 / freedom + 1 / width)
    kept = np.sqrt(noise / (noise + np.maximum(variances[-count:], 0)))
    return np.sqrt(1 - kept)[:, None] * unit_rows(mixes[:, -count:].T @ gaps)
