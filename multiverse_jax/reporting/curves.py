"""Learning curves from the records of `metrics.jsonl`, and error against depth."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from multiverse_jax.reporting import figures
from multiverse_jax.reporting.lettering import ClassLabels
from multiverse_jax.reporting.page import Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_POINTS = 300
_MOST_MARKERS = 20
# In one picture.
_MOST_LOSSES = 5
_SOWN = "loss/"
_ON_VALIDATION = "validation_error", "validation_loss", "path_agreement"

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
    "mismatch": (
        "Mean squared difference",
        {"mismatch": "Training batches"},
        "Between the embedding and its target from match.model. A constant embedding would have 1.",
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
# A student's two losses are different quantities, and so share no axis.
_OF_A_STUDENT = {
    "distillation_loss": (
        "Distillation loss",
        {"loss": "Training batches"},
        "The cross-entropy with the student's targets at the distillation temperature, times that "
        "temperature squared. A teacher's soft targets keep it above 0.",
    ),
    "loss": (
        "Cross-entropy",
        {"validation_loss": "Validation"},
        "With the labels. It does not compare with the distillation loss.",
    ),
}


def curve_pictures(
    records: Records, best_step: int | None, student: bool = False, last_taught: int | None = None
) -> list[Picture]:
    """A picture for each metric that was logged.

    `best_step` is that of the kept weights. After the step `last_taught` a teacher was dropped.
    """
    kept_epoch = next((r["epoch"] for r in records if r["step"] == best_step), None)
    ours, pictures = _CURVES | (_OF_A_STUDENT if student else {}), []
    for name, (ylabel, legends, caption) in (ours | _trunk_losses(records)).items():
        if not (drawn := {m: points for m in legends if len(points := curve(records, m))}):
            continue
        figure, axes = figures.new_figure("Epoch", ylabel, size=(figures.PANEL[0], 3.0))
        for index, (metric, points) in enumerate(drawn.items()):
            style = figures.series(index, markevery=math.ceil(len(points) / _MOST_MARKERS))
            if metric in _ON_VALIDATION:
                style |= figures.series(1)
            elif name in ours and len(points) > _MOST_MARKERS:
                style["marker"] = None
            axes.plot(*points.T, label=legends[metric], **style)
        if kept_epoch is not None:
            axes.axvline(kept_epoch, label="Kept weights", **figures.GUIDE)
        if last_taught and name == "distillation_loss":
            epoch = last_taught * records[-1]["epoch"] / records[-1]["step"]
            axes.axvline(epoch, label="Teacher dropped", color="black", linestyle="--", linewidth=1)
        axes.set_xlim(left=0)
        values = np.concatenate(list(drawn.values()))[:, 1]
        if values.min() > 0 and values.max() > 20 * values.min():
            figures.log_axis(axes.yaxis)
        else:
            axes.update_datalim([(0, 0)])
            axes.autoscale(axis="y")
        if name in ("error", "path_agreement"):
            figures.percent_axis(axes.yaxis)
        # Given outright, since matplotlib would hide a label that starts with "_".
        labels = [line.get_label() for line in axes.lines]
        columns = 3 if name in ours and name != "distillation_loss" else 2
        figures.add_legend(axes, columns, handles=axes.lines, labels=labels)
        pictures.append(Picture(name, figure, caption))
    return pictures


def _trunk_losses(records: Records) -> dict[str, tuple[str, dict[str, str], str]]:
    """Like `_CURVES`. The user's names for the losses never become names of files."""
    metrics = list(dict.fromkeys(key for r in records for key in r if key.startswith(_SOWN)))
    labels, curves = ClassLabels([metric.removeprefix(_SOWN) for metric in metrics]), {}
    for number, first in enumerate(range(0, len(metrics), _MOST_LOSSES), 1):
        some = range(len(metrics))[first : first + _MOST_LOSSES]
        legends = {metrics[n]: label for n, label in labels.in_figure(some).items()}
        caption = "Losses that the trunk adds to the cross-entropy, on training batches."
        if key := labels.key(some):
            caption += f" In full: {', '.join(map(' '.join, key))}."
        curves[f"trunk_losses_{number}"] = "Loss", legends, caption
    return curves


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
