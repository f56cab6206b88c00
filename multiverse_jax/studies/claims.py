"""A claim beside what was measured, and the verdict that follows or is withheld."""

import dataclasses
import math
import zipfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from multiverse_jax.sweeps.folder import Trial
from multiverse_jax.sweeps.pooling import Outcomes

SUPPORTED, CONTRADICTED, NOT_RESOLVED = "supported", "contradicted", "not resolved"
WITHHELD = "withheld"
NEGATIVE, POSITIVE = (-math.inf, 0.0), (0.0, math.inf)
# Cohen's kappa: the share of the way from chance to no errors. Unlike a limit on the error, it
# is 0 for any blind guess, however many classes there are and however unequal.
LEAST_KAPPA = 0.1


def within(margin: float, centre: float = 0.0) -> tuple[float, float]:
    return centre - margin, centre + margin


def interval(samples: Sequence[float]) -> tuple[float, float] | None:
    """Student's 95% interval of the mean. One sample gives none."""
    from scipy import stats

    if (count := len(samples)) < 2:
        return None
    half = stats.t.ppf(0.975, count - 1) * np.std(samples, ddof=1) / math.sqrt(count)
    return within(float(half), float(np.mean(samples)))


def mean_and_interval(samples: Sequence[float]) -> str:
    """
    >>> mean_and_interval([1, 2, 3]), mean_and_interval([-1])
    ('+2.00 (-0.48 to +4.48)', '-1.00')
    """
    ends = interval(samples)
    return f"{np.mean(samples):+.2f}" + (" ({:+.2f} to {:+.2f})".format(*ends) if ends else "")


@dataclasses.dataclass(frozen=True)
class Claim:
    """A claim that some quantity lies in a range.

    It is supported if the quantity's 95% interval lies wholly inside that range,
    contradicted if it lies wholly outside, and otherwise not resolved.

    Attributes:
        statement: The claim in words.
        quantity: What is measured to test it.
        samples: Its value for each `unit`.
        expected: The range, without its ends.
        near_chance: Whether a net that it compares has hardly learnt, which withholds the verdict.
        unit: What gives one sample. No two samples may share a net.

    >>> Claim("Depth helps.", "change in error", [-1.0, -1.2, -0.9], NEGATIVE).verdict
    'supported'
    >>> Claim("Depth helps.", "change in error", [-1.0, 0.3, -0.2], NEGATIVE).verdict
    'not resolved'
    """

    statement: str
    quantity: str
    samples: Sequence[float]
    expected: tuple[float, float]
    near_chance: bool = False
    unit: str = "seed"

    @property
    def interval(self) -> tuple[float, float] | None:
        return interval(self.samples)

    @property
    def verdict(self) -> str:
        if self.near_chance:
            return WITHHELD
        if not self.interval:
            return NOT_RESOLVED
        (low, high), (least, most) = self.interval, self.expected
        if least < low and high < most:
            return SUPPORTED
        return CONTRADICTED if high < least or most < low else NOT_RESOLVED

    @property
    def expected_text(self) -> str:
        words = {NEGATIVE: "below 0", POSITIVE: "above 0"}
        return words.get(self.expected, "{:+g} to {:+g}".format(*self.expected))

    @property
    def measured_text(self) -> str:
        if not self.samples:
            return f"no {self.unit} is complete"
        return f"{mean_and_interval(self.samples)}; {len(self.samples)} {self.unit}(s)"

    def as_dict(self) -> dict[str, Any]:
        fields = ("statement", "quantity", "samples", "unit", "interval", "verdict")
        return {name: getattr(self, name) for name in fields}


def is_near_chance(trial: Trial) -> bool:
    """By the predictions that its run kept. A run that has lost them is not held to be."""
    from sklearn.metrics import cohen_kappa_score

    try:
        with np.load(trial.folder.evaluation_file) as saved:
            labels, predictions = saved["labels"], saved["predictions"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return False
    return cohen_kappa_score(labels, predictions) < LEAST_KAPPA


def judged(claims_of: Callable[[Outcomes], list[Claim]], outcomes: Outcomes) -> list[Claim]:
    """Withholds each claim whose measurements would differ had the nets near chance diverged."""
    failed = {trial.name for trial in outcomes.finished.trials if is_near_chance(trial)}
    without = Outcomes(
        [
            dataclasses.replace(trial, status="diverged") if trial.name in failed else trial
            for trial in outcomes.trials
        ]
    )
    return [
        dataclasses.replace(claim, near_chance=claim.samples != other.samples)
        for claim, other in zip(claims_of(outcomes), claims_of(without), strict=True)
    ]
