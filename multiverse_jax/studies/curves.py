"""Drawing a figure from results against a field, with the spread over seeds."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from multiverse_jax.studies.study import Outcomes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SEEDS_NOTE = "Points are means over seeds, and bars their range."


def draw_curve(
    axes: "Axes",
    points: Mapping[Any, Outcomes],
    name: str,
    **style: Any,
) -> None:
    """A line through the mean of result `name` at each x, with bars from least to greatest."""
    if not points:
        return
    samples = [outcomes.figures(name) for outcomes in points.values()]
    mean, low, high = (np.array(list(map(f, samples))) for f in (np.mean, min, max))
    axes.errorbar(list(points), mean, np.abs([mean - low, high - mean]), capsize=2, **style)
