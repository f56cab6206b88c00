"""How far a share that was measured on some images may lie from the share on new ones."""

import math
import statistics

import numpy as np

_DEVIATIONS = statistics.NormalDist().inv_cdf(0.975)


def effective_size(groups: np.ndarray) -> float:
    """How many unrelated images these are worth, if those of a group are right or wrong together.

    It is the number of groups if they are equally large, and less if a few hold most images (Kish).

    >>> effective_size(np.array([7, 7, 8, 8])), effective_size(np.array([7, 7, 7, 8]))
    (2.0, 1.6)
    """
    _, sizes = np.unique(groups, return_counts=True)
    return float(len(groups) ** 2 / np.sum(sizes**2))


def interval(share: float, size: float) -> tuple[float, float]:
    """Wilson's 95% interval, which stays honest at 0% and for a small `size`."""
    added = _DEVIATIONS**2 / size
    half = math.sqrt(added * share * (1 - share) + added**2 / 4)
    low, high = ((share + added / 2 + step) / (1 + added) for step in (-half, half))
    # Rounding must not put a share of 0 or 1 outside its own interval.
    return float(np.clip(low, 0, share)), float(np.clip(high, share, 1))
