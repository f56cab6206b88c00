"""Learning curves from the records of `metrics.jsonl`, and error against depth."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from multiverse_jax.reporting import figures
from multiverse_jax.reporting.page import Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_POINTS = 300
_MOST_MARKERS = 20

Records = Sequence[Mapping[str, Any]]

# Picture name to its axis label, its metrics with their legends, and its caption.
_CURVES = {
    "error": (
        "Error",
        {"error": "Training batches", "validation_error": "Validation"},
        "Training batches are scored as they are trained on, with any augmentation and dropout.",
    ),
    "loss": (
        "Cross-entropy",
        {"loss": "Training batches", "validation_loss": "Validation"},
        "A validation loss that rises while the training loss falls means overfitting.",
    ),
    "penalty": (
        "Orthogonality penalty",
        {"penalty": "Training batches"},
        "The sum that multiverse.penalty multiplies.",
    ),
    "cosine": (
        "Mean |cosine| between copies",
        {"mean_abs_cosine": "Training batches"},
        "In the layer where it is largest. At 0 the copies are orthogonal; at 1 they have merged.",
    ),
    "path_agreement": (
        "Path agreement",
        {"path_agreement": "Validation"},
        "The share of images on which the two least alike paths give the same class.",
    ),
}


def curve_pictures(records: Records, best_step: int | None) -> list[Picture]:
    """A picture for each metric that was logged. `best_step` is that of the kept weights."""
    kept_epoch = next((r["epoch"] for r in records if r["step"] == best_step), None)
    pictures = []
    for name, (ylabel, legends, caption) in _CURVES.items():
        lines = {legend: curve(records, metric) for metric, legend in legends.items()}
        lines = {legend: points for legend, points in lines.items() if len(points)}
        if not lines:
            continue
        figure, axes = figures.new_figure("Epoch", ylabel, size=(figures.PANEL[0], 3.0))
        for legend, points in lines.items():
            validation = legend == "Validation"
            style = figures.series(validation, markevery=math.ceil(len(points) / _MOST_MARKERS))
            if not validation and len(points) > _MOST_MARKERS:
                style["marker"] = None
            axes.plot(*points.T, label=legend, **style)
        if kept_epoch is not None:
            axes.axvline(kept_epoch, label="Kept weights", **figures.GUIDE)
        axes.set_xlim(left=0)
        values = np.concatenate(list(lines.values()))[:, 1]
        if values.min() > 0 and values.max() > 20 * values.min():
            figures.log_axis(axes.yaxis)
        else:
            axes.update_datalim([(0, 0)])
            axes.autoscale(axis="y")
        if name in ("error", "path_agreement"):
            figures.percent_axis(axes.yaxis)
        figures.add_legend(axes)
        pictures.append(Picture(name, figure, caption))
    return pictures


def curve(records: Records, metric: str) -> np.ndarray:
    """Rows of (epoch, value). A long log is averaged over neighbouring records."""
    points = np.array([(r["epoch"], r[metric]) for r in records if metric in r], float)
    points = points.reshape(-1, 2)
    points = points[np.isfinite(points[:, 1])]
    if len(points) <= MOST_POINTS:
        return points
    return np.array([part.mean(axis=0) for part in np.array_split(points, MOST_POINTS)])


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
