"""Which classes are taken for which. No array has a cell for every pair of many classes."""

import dataclasses
import functools
import math
from typing import TYPE_CHECKING

import numpy as np

from multiverse_jax.reporting import figures
from multiverse_jax.reporting.class_labels import ClassLabels
from multiverse_jax.reporting.page import Picture, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

MOST_NAMED_CLASSES = 12
MOST_CELLS_A_SIDE = 128
_TABLE_ROWS = 8


@dataclasses.dataclass(frozen=True, eq=False)
class Confusion:
    labels: np.ndarray
    predictions: np.ndarray
    num_classes: int

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=self.num_classes)

    @functools.cached_property
    def mistakes(self) -> np.ndarray:
        """Rows of (true class, predicted class, images), the commonest first."""
        wrong = self.labels != self.predictions
        codes = self.labels[wrong].astype(np.int64) * self.num_classes + self.predictions[wrong]
        codes, counts = np.unique(codes, return_counts=True)
        rows = np.column_stack([*np.divmod(codes, self.num_classes), counts])
        return rows[np.argsort(-counts, kind="stable")]

    def most_confused(self, most: int) -> list[int]:
        """The classes of the commonest mistakes, each next to the class that it is taken for."""
        chosen: dict[int, None] = {}
        for pair in self.mistakes[:, :2]:
            wider = chosen | dict.fromkeys(pair.tolist())
            if len(wider) > most:
                break
            chosen = wider
        return list(chosen)

    def among(self, classes: list[int]) -> np.ndarray:
        """Counts by true and predicted class, for these classes only."""
        cell_of = np.full(self.num_classes, len(classes))
        cell_of[classes] = np.arange(len(classes))
        return self._counts(cell_of)[: len(classes), : len(classes)]

    def in_blocks(self, block: int) -> np.ndarray:
        """Counts with `block` neighbouring classes to a cell."""
        return self._counts(np.arange(self.num_classes) // block)

    def _counts(self, cell_of: np.ndarray) -> np.ndarray:
        side = cell_of.max() + 1
        cells = cell_of[self.labels] * side + cell_of[self.predictions]
        return np.bincount(cells, minlength=side * side).reshape(side, side)


def confusion_pictures(confusion: Confusion, names: ClassLabels) -> list[Picture]:
    key = "Numbers count images; the correct ones are grey."
    if confusion.num_classes <= MOST_NAMED_CLASSES:
        figure = _named_matrix(confusion, list(range(confusion.num_classes)), names)
        return [Picture("confusion", figure, f"The confusion matrix. {key}")]
    pictures = [_overview(confusion)]
    if classes := confusion.most_confused(MOST_NAMED_CLASSES):
        caption = f"The {len(classes)} classes of the commonest mistakes. {key}"
        figure = _named_matrix(confusion, classes, names)
        pictures.append(Picture("confusion_detail", figure, caption))
    return pictures


def confusion_table(confusion: Confusion, names: ClassLabels) -> Table:
    rows = [
        (*map(names.in_table, (true, said)), f"{count:,}", f"{count / confusion.sizes[true]:.1%}")
        for true, said, count in confusion.mistakes[:_TABLE_ROWS].tolist()
    ]
    return Table(("True class", "Most often taken for", "Images", "Share of class"), rows)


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
    _colour_bar(figure, image)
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
    slant = {"rotation": 50, "ha": "right", "va": "center", "rotation_mode": "anchor"}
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
        cmap=figures.COLOUR_MAP,
        norm=LogNorm(min(shares.min(), 0.01), 1),
        extent=(-0.5, end, end, -0.5),
        interpolation="none",
    )
    _colour_bar(figure, image)
    caption = f"The confusion matrix of all {confusion.num_classes:,} classes"
    caption += f", {block} to a cell." if block > 1 else "."
    return Picture("confusion", figure, f"{caption} White cells hold no image.")


def _matrix_figure(xlabel: str, ylabel: str) -> tuple["Figure", "Axes"]:
    figure = figures.blank_figure((figures.PANEL[0], 4.8))
    figure.set_layout_engine("compressed")
    return figure, figure.add_subplot(xlabel=xlabel, ylabel=ylabel)


def _colour_bar(figure: "Figure", image: "AxesImage") -> None:
    bar = figure.colorbar(image, location="top", aspect=35, pad=0.02)
    bar.set_label("Share of the true class's images", fontsize=9)
    bar.ax.tick_params(labelsize=8)
    bar.minorticks_off()
    figures.percent_axis(bar.ax.xaxis)


def _count_text(count: int) -> str:
    return str(count) if count < 10_000 else f"{count / 1000:.0f}k"
