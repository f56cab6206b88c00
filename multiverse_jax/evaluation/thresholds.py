"""The threshold of an enrolled model, from images that its cones were not fitted to.

Centring and whitening push away whatever they are fitted to, so each image is scored by cones
that were made without it.
"""

import dataclasses
import math
from typing import NamedTuple

import numpy as np

from multiverse_jax.evaluation.cones import LOWEST_COSINE, Cones

MOST_PROBES = 5000
_FOLDS = 10
# Strangers are often of a few kinds, and a larger fold is more likely to hold all of one kind.
_STRANGER_FOLDS = 5
# Strangers' cosines had a standard deviation near 0.45 / D^(1/4) for embeddings of D = 32, 64 and
# 1,280. Where there are few samples, that counts as four more.
_USUAL_SPREAD, _USUAL_WEIGHT = 0.45, 4


class Scores(NamedTuple):
    """For each of some `rows`, its highest cosine, and the class that gave it."""

    rows: np.ndarray
    cosines: np.ndarray
    nearest: np.ndarray


class Threshold(NamedTuple):
    """`samples` counts independent ones. It is not `measured` if they are too few for the rate."""

    cosine: float
    rate: float
    samples: float
    measured: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Evidence:
    """Embeddings of length 1.

    Attributes:
        sums: Of all the examples of each class.
        counts: How many those are.
        examples: At least one of each class.
        labels: The class of each of `examples`.
        strangers: Perhaps none.
    """

    sums: np.ndarray
    counts: np.ndarray
    examples: np.ndarray
    labels: np.ndarray
    strangers: np.ndarray

    def cones(self, **changes: np.ndarray) -> Cones:
        """Fitted to this evidence, with some attributes replaced."""
        # Two centred classes are opposites, and say nothing of a third.
        centred = len(self.sums) + len(self.strangers) > 2
        used = dataclasses.replace(self, **changes)
        means = used.sums / used.counts[:, None]
        return Cones.fit(means, used.examples, used.labels, used.strangers, centred)

    def threshold(self, rate: float) -> tuple[Threshold, Scores]:
        """Without strangers, the examples of each class act as strangers to the others."""
        classes, width = self.sums.shape
        if len(self.strangers):
            scores = self.strangers_left_out()
            return admitting(scores.cosines, len(self.strangers), rate, width), scores
        scores = self.classes_left_out()
        # A class is one sample. Lone examples are half of one: a close pair is met from both ends.
        samples = len(np.unique(self.labels[scores.rows])) / (1 + (np.median(self.counts) < 2))
        # These met fewer classes than a stranger will, and each class is a chance to get in.
        share = 1 - 1 / min(classes, _FOLDS)
        found = admitting(scores.cosines, float(samples), 1 - (1 - rate) ** share, width)
        return found._replace(rate=min(1 - (1 - found.rate) ** (1 / share), rate)), scores

    def strangers_left_out(self) -> Scores:
        """Neighbours leave together, since they often show the same thing."""
        every, parts = np.arange(len(self.strangers)), []
        for rows in np.array_split(every, min(_STRANGER_FOLDS, len(every))):
            cones = self.cones(strangers=np.delete(self.strangers, rows, axis=0))
            parts.append((rows, *cones.nearest(self.strangers[rows])))
        return _joined(parts)

    def classes_left_out(self) -> Scores:
        every, probes, parts = np.arange(len(self.sums)), _sample(np.arange(len(self.labels))), []
        for fold in range(min(_FOLDS, len(every))):
            others, stay = every[every % _FOLDS != fold], self.labels % _FOLDS != fold
            cones = self.cones(
                sums=self.sums[others],
                counts=self.counts[others],
                examples=self.examples[stay],
                labels=np.searchsorted(others, self.labels[stay]),
            )
            cosines, nearest = cones.nearest(self.examples[rows := probes[~stay[probes]]])
            parts.append((rows, cosines, others[nearest]))
        return _joined(parts)

    def examples_left_out(self) -> Scores | None:
        """As new images of their classes would score. None if each example is alone."""
        ranks = ranks_in_class(self.labels)
        probes = _sample(np.flatnonzero(np.bincount(self.labels)[self.labels] > 1))
        parts = []
        for rank in np.unique(ranks[probes]):
            rows = probes[ranks[probes] == rank]
            sums, counts = self.sums.copy(), self.counts.copy()
            sums[self.labels[rows]] -= self.examples[rows]
            counts[self.labels[rows]] -= 1
            examples, labels = (np.delete(x, rows, axis=0) for x in (self.examples, self.labels))
            cones = self.cones(sums=sums, counts=counts, examples=examples, labels=labels)
            parts.append((rows, *cones.nearest(self.examples[rows])))
        return _joined(parts) if parts else None


def admitting(cosines: np.ndarray, samples: float, rate: float, width: int) -> Threshold:
    """The cosine that `rate` of further such ones will pass, for embeddings of this `width`.

    A further cosine is as likely to take any of the n + 1 places among n known ones. If even the
    first place is too likely, the threshold lies beyond them all, and is predicted from their
    mean and spread.

    >>> round(admitting(np.arange(1, 100) / 100, 99, 0.05, 64).cosine, 6)
    0.95
    """
    from scipy.special import ndtri, stdtrit

    if measured := rate * (samples + 1) > 1 - 1e-9:
        cosine = np.quantile(cosines, 1 - rate, method="weibull")
    else:
        freedom = samples - 1 + _USUAL_WEIGHT
        usual = _USUAL_WEIGHT * _USUAL_SPREAD**2 / math.sqrt(width)
        variance = (samples * cosines.var() + usual) / freedom * (1 + 1 / samples)
        # The highest of a few cosines has a tail between the normal one and Gumbel's.
        gumbel = -(math.log(-math.log1p(-rate)) + np.euler_gamma) * math.sqrt(6) / math.pi
        deviations = -stdtrit(freedom, rate) + (gumbel + ndtri(rate)) / 2
        cosine = cosines.mean() + math.sqrt(variance) * deviations
    if cosine < LOWEST_COSINE:
        rate = min(rate, float(np.sum(cosines > LOWEST_COSINE) + 1) / (len(cosines) + 1))
    return Threshold(float(np.clip(cosine, LOWEST_COSINE, 1)), rate, samples, bool(measured))


def rate_interval(rate: float, samples: float) -> tuple[float, float]:
    """Where the true rate lies 95 times in 100, for a threshold set on independent samples."""
    from scipy.special import betaincinv

    low, high = betaincinv(rate * (samples + 1), (1 - rate) * (samples + 1), [0.025, 0.975])
    return min(float(low), rate), max(float(high), rate)


def ranks_in_class(labels: np.ndarray) -> np.ndarray:
    """
    >>> ranks_in_class(np.array([1, 0, 1, 1, 0])).tolist()
    [0, 0, 1, 2, 1]
    """
    order, ranks = np.argsort(labels, kind="stable"), np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def _sample(rows: np.ndarray) -> np.ndarray:
    return np.sort(np.random.RandomState(0).permutation(rows)[:MOST_PROBES])


def _joined(parts: list[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Scores:
    return Scores(*map(np.concatenate, zip(*parts, strict=True)))
