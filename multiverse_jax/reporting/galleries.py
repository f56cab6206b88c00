"""Grids of small images: the worst mistakes, augmentations, filters and nearest images."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from multiverse_jax.reporting import figures
from multiverse_jax.reporting.lettering import ClassLabels
from multiverse_jax.reporting.page import Arrays, Picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_FILTERS = 128
TILES_A_ROW = 8
_FILTERS_A_ROW = 16
_MISTAKES_A_ROW = 4
# Of a column's width.
_FIRST_COLUMN_GAP = 0.25
# Inches.
_MISTAKE_CELL = (2.4, 0.95)
_MISTAKE_SIDE = 0.82
_ACROSS, _DOWN, _SIDE, _GAP = 1.18, 1.36, 0.96, 0.2
_TILE = 1.08


def mistakes_picture(arrays: Arrays, names: ClassLabels) -> Picture:
    """`arrays` are those of `evaluation.npz`, with at least one mistake."""
    rows = arrays["mistake_rows"]
    true, said = arrays["labels"][rows].tolist(), arrays["predictions"][rows].tolist()
    labels = names.in_figure({*true, *said})
    texts = [
        f"True: {labels[true[i]]}\nSaid: {labels[said[i]]}\n{sure:.0%} sure (no. {i + 1})"
        for i, sure in enumerate(arrays["confidences"][rows])
    ]
    caption = "The worst mistakes: the images whose true class was given the least probability."
    return Picture("mistakes", captioned_images(arrays["mistake_images"], texts), caption)


def augmentations_picture(sheet: np.ndarray) -> Picture:
    """`sheet` is uint8 (rows, columns, H, W, C), with the training images in its first column."""
    rows, columns, height, width, _ = sheet.shape
    across = _MISTAKES_A_ROW * _MISTAKE_CELL[0] / (columns + _FIRST_COLUMN_GAP)
    down = across * min(height / width, 1.5)
    figure, axes = _canvas(across * (columns + _FIRST_COLUMN_GAP), down * rows)
    for row, column in np.ndindex(rows, columns):
        x, y = (column + 0.5 + _FIRST_COLUMN_GAP * (column > 0)) * across, (row + 0.5) * down
        _draw(axes, sheet[row, column], x, y, (0.94 * down, 0.94 * across))
    caption = "On the left, training images. Beside each, what augmentation makes of it."
    return Picture("augmentations", figure, caption)


def captioned_images(images: np.ndarray, texts: Sequence[str]) -> "Figure":
    """Each image with three short lines beside it."""
    across, down = _MISTAKE_CELL
    rows = math.ceil(len(images) / _MISTAKES_A_ROW)
    figure, axes = _canvas(_MISTAKES_A_ROW * across, rows * down)
    for i, (image, text) in enumerate(zip(images, texts, strict=True)):
        x, y = i % _MISTAKES_A_ROW * across, (i // _MISTAKES_A_ROW + 0.5) * down
        _draw(axes, image, x + _MISTAKE_SIDE / 2, y, (_MISTAKE_SIDE, _MISTAKE_SIDE))
        axes.text(x + _MISTAKE_SIDE + 0.06, y, text, fontsize=9, linespacing=1.4, va="center")
    return figure


def filters_picture(kernel: np.ndarray) -> Picture:
    """`kernel` is (copies, height, width, channels, filters)."""
    filters = np.moveaxis(kernel.mean(axis=0), -1, 0)
    norms = np.linalg.norm(filters.reshape(len(filters), -1), axis=1)
    shown = filters[np.argsort(-norms, kind="stable")[:MOST_FILTERS]]
    peaks = np.abs(shown).max(axis=(1, 2, 3), keepdims=True)
    shown = 0.5 + 0.5 * shown / np.where(peaks > 0, peaks, 1)

    columns = _FILTERS_A_ROW if len(shown) > 32 else _FILTERS_A_ROW // 2
    rows = math.ceil(len(shown) / columns)
    # One image is much quicker to draw than one for each filter. Enlarging keeps the gaps thin.
    zoom = math.ceil(24 / shown.shape[1])
    tiles = _as_rgb(shown).repeat(zoom, axis=1).repeat(zoom, axis=2)
    padding = ((0, rows * columns - len(tiles)), (2, 2), (2, 2), (0, 0))
    tiles = np.pad(tiles, padding, constant_values=1)
    sheet = np.vstack([np.hstack(list(row)) for row in np.split(tiles, rows)])
    figure, axes = _canvas(0.6 * columns, 0.6 * rows)
    axes.imshow(sheet, extent=(0, 0.6 * columns, 0.6 * rows, 0), interpolation="none")

    count = f"{len(shown)} of the {len(filters):,}" if len(shown) < len(filters) else len(filters)
    caption = (
        f"{count} filters of {kernel.shape[1]}×{kernel.shape[2]}, the largest norm first"
        f"{', averaged over their copies' if len(kernel) > 1 else ''}. "
        "Each is scaled to its own largest weight, and mid-grey is zero."
    )
    return Picture("filters", figure, caption)


class Tile(NamedTuple):
    """`text` is up to two short lines that are safe for matplotlib. `image` may be missing."""

    image: np.ndarray | None
    text: str
    wrong: bool = False


def contact_sheet(rows: Sequence[Sequence[Tile]]) -> "Figure":
    """The first tile of each row is a query, and stands apart."""
    from matplotlib.patches import Rectangle

    figure, axes = _canvas(max(map(len, rows)) * _ACROSS + _GAP, len(rows) * _DOWN)
    for row, tiles in enumerate(rows):
        for column, (image, text, wrong) in enumerate(tiles):
            x, y = (column + 0.5) * _ACROSS + _GAP * (column > 0), row * _DOWN + 0.04 + _SIDE / 2
            down, across = _SIDE, _SIDE
            if image is not None:
                down, across = _draw(axes, image, x, y, (down, across))
            colour, width = (figures.COLOURS[1], 2.5) if wrong else ("#999999", 0.6)
            corner = x - across / 2, y - down / 2
            axes.add_patch(Rectangle(corner, across, down, fill=False, ec=colour, lw=width))
            axes.text(x, y + _SIDE / 2 + 0.05, text, fontsize=8, ha="center", va="top")
    return figure


def tile_sheet(rows: Sequence[Sequence[Tile]], paired: bool = False) -> "Figure":
    """Rows of up to `TILES_A_ROW`. If the tiles are `paired`, each two stand together."""
    images = [tile.image for tiles in rows for tile in tiles if tile.image is not None]
    tall = _TILE * min(1, max(image.shape[0] / image.shape[1] for image in images))
    wide = min(_TILE, tall * max(image.shape[1] / image.shape[0] for image in images))
    down = tall + 0.24 + 0.13 * max(tile.text.count("\n") for tiles in rows for tile in tiles)
    figure, axes = _canvas(TILES_A_ROW * _ACROSS + _GAP, len(rows) * down)
    for row, tiles in enumerate(rows):
        for column, (image, text, _) in enumerate(tiles):
            closer = paired * (-1) ** column * (_ACROSS - wide - 0.02) / 2
            x, top = (column + 0.5) * _ACROSS + _GAP / 2 + closer, row * down
            if image is not None:
                _draw(axes, image, x, top + tall / 2, (tall, _TILE))
            axes.text(x, top + tall + 0.03, text, fontsize=7, ha="center", va="top")
    return figure


def _draw(
    axes: "Axes", image: np.ndarray, x: float, y: float, box: tuple[float, float]
) -> tuple[float, float]:
    """Centres the image on (x, y), as large as fits the box, and returns its height and width."""
    sides = np.array(image.shape[:2])
    down, across = sides * min(box / sides)
    edges = x - across / 2, x + across / 2, y + down / 2, y - down / 2
    axes.imshow(_as_rgb(image), extent=edges, interpolation="none")
    return down, across


def _canvas(width: float, height: float) -> tuple["Figure", "Axes"]:
    """Bare axes that measure inches from the top left corner."""
    figure = figures.blank_figure((width, height))
    figure.set_layout_engine(None)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[])
    axes.set_axis_off()
    return figure, axes


def _as_rgb(images: np.ndarray) -> np.ndarray:
    return images if images.shape[-1] == 3 else images[..., :1].repeat(3, axis=-1)
