"""Drawing a figure from results against a field, with the spread over seeds."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from multiverse_jax.sweeps.pooling import Outcomes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SEEDS_NOTE = "Points are means over seeds, and bars run from the lowest seed to the highest."


def draw_curve(axes: "Axes", points: Mapping[Any, Outcomes], name: str, **style: Any) -> None:
    """`draw_samples` of the result `name`."""
    draw_samples(axes, [(x, outcomes.figures(name)) for x, outcomes in points.items()], **style)


def draw_samples(axes: "Axes", points: Sequence[tuple[Any, Sequence[float]]], **style: Any) -> None:
    """A line through the mean at each x, with bars from least to greatest."""
    if not points:
        return
    places, samples = zip(*points, strict=True)
    mean, low, high = (np.array(list(map(f, samples))) for f in (np.mean, min, max))
    axes.errorbar(places, mean, np.abs([mean - low, high - mean]), capsize=2, **style)
