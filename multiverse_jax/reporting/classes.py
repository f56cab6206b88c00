"""Precision, recall and F1 for each class, and whether the probabilities can be believed."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from multiverse_jax.reporting import figures
from multiverse_jax.reporting.intervals import interval, interval_text
from multiverse_jax.reporting.page import MISSING, Picture, Section, Table

_MOST_CLASSES = 100
_MOST_GROUPS, _IMAGES_A_GROUP = 10, 20


def classes_section(arrays: Mapping[str, np.ndarray], names: Sequence[str], split: str) -> Section:
    from sklearn.metrics import precision_recall_fscore_support

    present = np.union1d(arrays["labels"], arrays["predictions"])
    with warnings.catch_warnings():
        # With few images a class, scikit-learn suspects a regression.
        warnings.filterwarnings("ignore", "The number of unique classes")
        precision, recall, f1, sizes = precision_recall_fscore_support(
            arrays["labels"],
            arrays["predictions"],
            labels=present,
            average=None,
            zero_division=np.nan,
        )
    rows = [
        (
            names[present[i]],
            f"{int(sizes[i]):,}",
            *(MISSING if np.isnan(x) else f"{x:.1%}" for x in (precision[i], recall[i], f1[i])),
            interval_text(1 - recall[i], int(sizes[i])) if sizes[i] else MISSING,
        )
        for i in np.argsort(f1, kind="stable")[:_MOST_CLASSES]
    ]
    which = f"The {len(rows)} classes with the" if len(rows) < len(present) else "The classes,"
    text = (
        f"{which} lowest F1 first, on the {split} images. Precision is the share of the images "
        "called so that are so. Recall is the share of a class's images that are found, and its "
        f"error is the rest. F1 is the harmonic mean of the two, and averages {f1.mean():.1%}."
    )
    header = "Class", "Images", "Precision", "Recall", "F1", "95% interval of the error"
    return Section("Each class", text, [Table(header, rows)])


def reliability_section(
    arrays: Mapping[str, np.ndarray], result: Mapping[str, Any], split: str
) -> Section:
    sure, right = arrays["confidences"], arrays["labels"] == arrays["predictions"]
    count = np.clip(len(sure) // _IMAGES_A_GROUP, 1, _MOST_GROUPS)
    groups = np.array_split(np.argsort(sure, kind="stable"), count)
    said, was = (np.array([values[rows].mean() for rows in groups]) for values in (sure, right))
    low, high = np.array([interval(right[rows].mean(), len(rows)) for rows in groups]).T

    figure, axes = figures.new_figure("Probability given to the answer", "Share that is right")
    axes.plot((0, 1), (0, 1), label="Calibrated", **figures.GUIDE)
    bars = np.clip([was - low, high - was], 0, None)
    axes.errorbar(said, was, bars, label="This model", capsize=2, **figures.series(0))
    least = max(0, min(said.min(), low.min()) - 0.05)
    axes.set(xlim=(least, 1.02), ylim=(least, 1.02))
    figures.percent_axis(axes.xaxis)
    figures.percent_axis(axes.yaxis)
    figures.add_legend(axes)

    text = (
        f"On the {split} images, the model is {sure.mean():.1%} sure of its answers on average, "
        f"and {right.mean():.1%} of them are right."
    )
    if temperature := result.get("temperature"):
        text += (
            f" It was calibrated on the validation images, to a temperature of {temperature:.3g}."
        )
    caption = (
        f"Each point is about {len(groups[-1]):,} images of which the model was similarly sure, "
        "with a 95% interval. Below the dotted line, the model is too sure."
    )
    return Section("Reliability", text, pictures=[Picture("reliability", figure, caption)])
