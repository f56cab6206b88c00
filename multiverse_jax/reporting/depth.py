"""Error against the number of layers that a trained model is run with."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from multiverse_jax.reporting import figures

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def depth_figure(errors: Mapping[int, float], trained: int, split: str) -> "Figure":
    title = "Error" if split == "all" else f"{split.capitalize()} error"
    figure, axes = figures.new_figure("Layers at prediction time", title)
    axes.plot(list(errors), list(errors.values()), **figures.series(0))
    axes.axvline(trained, label=f"Trained with {trained}", **figures.GUIDE)
    axes.set(ylim=(0, 1.08 * max(errors.values()) or None))
    axes.locator_params("x", integer=True)
    figures.percent_axis(axes.yaxis)
    figures.add_legend(axes)
    return figure
