"""The confusion matrix: with names for a few classes, and as an overview for many."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from multiverse_jax.reporting import figures
from multiverse_jax.reporting.class_labels import ClassLabels
from multiverse_jax.reporting.confusion import Confusion
from multiverse_jax.reporting.page import Picture, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

MOST_NAMED_CLASSES = 12
MOST_CELLS_A_SIDE = 128
_TABLE_ROWS = 6
_SIZE = (figures.PANEL[0], 4.8)


def named_classes(confusion: Confusion) -> list[int]:
    if confusion.num_classes <= MOST_NAMED_CLASSES:
        return list(range(confusion.num_classes))
    return confusion.most_confused(MOST_NAMED_CLASSES)


def confusion_pictures(confusion: Confusion, names: ClassLabels) -> list[Picture]:
    classes, key = named_classes(confusion), "Numbers count images; the correct ones are grey."
    if len(classes) == confusion.num_classes:
        figure = _named_matrix(confusion, classes, names)
        matrix = Picture("confusion", figure, f"The confusion matrix. {key}")
        return [matrix, _class_errors(confusion, names)] if len(confusion.mistakes) else [matrix]
    pictures = [_overview(confusion)]
    if classes:
        caption = f"The {len(classes)} classes of the commonest mistakes. {key}"
        figure = _named_matrix(confusion, classes, names)
        pictures.append(Picture("confusion_detail", figure, caption))
    return pictures


def confusion_table(confusion: Confusion, names: Sequence[str]) -> Table:
    rows = [
        (names[true], names[said], f"{count:,}", f"{count / confusion.sizes[true]:.1%}")
        for true, said, count in confusion.mistakes[:_TABLE_ROWS].tolist()
    ]
    return Table(("True class", "Taken for", "Images", "Share of class"), rows)


def _class_errors(confusion: Confusion, names: ClassLabels) -> Picture:
    true, _, counts = confusion.mistakes.T
    errors = np.bincount(true, counts, confusion.num_classes) / confusion.sizes.clip(min=1)
    order = [c for c in np.argsort(errors, kind="stable").tolist() if confusion.sizes[c]]
    labels = names.in_figure(range(confusion.num_classes))
    figure, axes = figures.new_figure("Error", "True class", _SIZE)
    axes.barh(range(len(order)), errors[order], height=0.6, color=figures.COLOURS[1])
    axes.set_yticks(range(len(order)), [labels[c] for c in order], fontsize=8)
    axes.grid(visible=False, axis="y")
    axes.locator_params(axis="x", nbins=5)
    figures.percent_axis(axes.xaxis)
    return Picture("class_errors", figure, "The error in each class, the hardest first.")


def _named_matrix(confusion: Confusion, classes: list[int], names: ClassLabels) -> "Figure":
    from matplotlib import colormaps

    counts = confusion.among(classes)
    shares = counts / confusion.sizes[classes].clip(min=1)[:, None]
    correct = np.eye(len(classes), dtype=bool)
    darkest = shares[~correct].max(initial=0) or 1
    figure, axes = _matrix_figure("Predicted class", "True class")
    image = axes.imshow(
        np.ma.masked_array(shares, correct),
        cmap=colormaps["Oranges"].with_extremes(bad="#dddddd", under="white"),
        vmin=1e-12,
        vmax=darkest,
        interpolation="none",
    )
    _colour_bar(figure, image).locator_params(axis="x", nbins=5)
    digits = len(_count_text(counts.max()))
    for row, column in np.argwhere(counts):
        dark = row != column and shares[row, column] > 0.6 * darkest
        axes.text(
            column,
            row,
            _count_text(counts[row, column]),
            color="white" if dark else "black",
            fontsize=min(10, 290 / (len(classes) * digits)),
            ha="center",
            va="center",
            in_layout=False,
        )
    labels = list(names.in_figure(classes).values())
    slant: dict[str, Any] = {
        "rotation": 50,
        "ha": "right",
        "va": "center",
        "rotation_mode": "anchor",
    }
    crowded = max(map(len, labels)) * len(classes) > 30
    axes.set_xticks(range(len(classes)), labels, fontsize=8, **(slant if crowded else {}))
    axes.set_yticks(range(len(classes)), labels, fontsize=8)
    return figure


def _overview(confusion: Confusion) -> Picture:
    from matplotlib.colors import LogNorm

    block = math.ceil(confusion.num_classes / MOST_CELLS_A_SIDE)
    counts = confusion.in_blocks(block)
    shares = np.ma.masked_equal(counts / counts.sum(axis=1, keepdims=True).clip(min=1), 0)
    figure, axes = _matrix_figure("Predicted class number", "True class number")
    end = len(counts) * block - 0.5
    image = axes.imshow(
        shares,
        cmap="Oranges",
        norm=LogNorm(min(shares.min(), 0.03) / 3, 1),  # Keeps the rarest cells darker than white.
        extent=(-0.5, end, end, -0.5),
        interpolation="none",
    )
    _colour_bar(figure, image)
    caption = f"The confusion matrix of all {confusion.num_classes:,} classes"
    caption += f", {block} to a cell." if block > 1 else "."
    return Picture("confusion", figure, f"{caption} White cells hold no image.")


def _matrix_figure(xlabel: str, ylabel: str) -> tuple["Figure", "Axes"]:
    figure = figures.blank_figure(_SIZE)
    figure.set_layout_engine("compressed")
    return figure, figure.add_subplot(xlabel=xlabel, ylabel=ylabel)


def _colour_bar(figure: "Figure", image: "AxesImage") -> "Axes":
    bar = figure.colorbar(image, location="top", aspect=35, pad=0.02)
    bar.set_label("Share of the true class's images", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    bar.minorticks_off()
    figures.percent_axis(bar.ax.xaxis)
    return bar.ax


def _count_text(count: int) -> str:
    return str(count) if count < 10_000 else f"{count / 1000:.0f}k"
