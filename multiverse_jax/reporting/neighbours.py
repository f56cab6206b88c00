"""Queries beside their nearest images, and a map of an embedding."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from multiverse_jax.reporting import figures
from multiverse_jax.reporting.class_labels import ClassLabels
from multiverse_jax.reporting.galleries import as_rgb, canvas
from multiverse_jax.reporting.page import Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Inches.
_ACROSS, _DOWN, _SIDE, _GAP = 1.18, 1.36, 0.96, 0.2


class Tile(NamedTuple):
    """`text` is up to two short lines that are safe for matplotlib. `image` may be missing."""

    image: np.ndarray | None
    text: str
    wrong: bool = False


def contact_sheet(rows: Sequence[Sequence[Tile]]) -> "Figure":
    """The first tile of each row is a query, and stands apart."""
    from matplotlib.patches import Rectangle

    figure, axes = canvas(max(map(len, rows)) * _ACROSS + _GAP, len(rows) * _DOWN)
    for row, tiles in enumerate(rows):
        for column, (image, text, wrong) in enumerate(tiles):
            x, y = (column + 0.5) * _ACROSS + _GAP * (column > 0), row * _DOWN + 0.04 + _SIDE / 2
            sides = np.array((1, 1) if image is None else image.shape[:2])
            down, across = sides * _SIDE / 2 / sides.max()
            if image is not None:
                edges = x - across, x + across, y + down, y - down
                axes.imshow(as_rgb(image), extent=edges, interpolation="none")
            colour, width = (figures.COLOURS[1], 2.5) if wrong else ("#999999", 0.6)
            corner = x - across, y - down
            axes.add_patch(Rectangle(corner, 2 * across, 2 * down, fill=False, ec=colour, lw=width))
            axes.text(x, y + _SIDE / 2 + 0.05, text, fontsize=8, ha="center", va="top")
    return figure


def recognition_pictures(arrays: Mapping[str, np.ndarray]) -> list[Picture]:
    labels, mapped = arrays["neighbour_labels"].tolist(), arrays["map_labels"]
    drawn = {*mapped.tolist(), *(label for row in labels for label in row)}
    names = ClassLabels(arrays["target_names"].tolist()).in_figure(drawn)
    rows = [
        [Tile(image, names[n], n != own[0]) for image, n in zip(images, own, strict=True)]
        for images, own in zip(arrays["neighbour_images"], labels, strict=True)
    ]
    caption = (
        "On the left, a query. Beside it, the nearest of the other images, nearest first. "
        "A thick frame marks another class."
    )
    sheet = Picture("neighbours", contact_sheet(rows), caption)
    return [sheet, _map(arrays["map_embeddings"], mapped, names)]


def _map(embeddings: np.ndarray, labels: np.ndarray, names: Mapping[int, str]) -> Picture:
    figure, axes = figures.new_figure(size=(6.4, 4.4))
    places = _places(embeddings)
    for index, label in enumerate(np.unique(labels).tolist()):
        axes.plot(*places[labels == label].T, **figures.series(index, linestyle="none", alpha=0.8))
    axes.set(xticks=[], yticks=[])
    # Given apart from the lines, since matplotlib hides a line's label if it starts with "_".
    legend = [names[label] for label in np.unique(labels).tolist()]
    figure.legend(axes.lines, legend, loc="outside right center", frameon=False, fontsize=9)
    caption = (
        f"A t-SNE map of {len(labels)} images from {len(legend)} of the classes. Near points have "
        "like embeddings, but the distances between groups mean little."
    )
    return Picture("map", figure, caption)


def _places(embeddings: np.ndarray) -> np.ndarray:
    from sklearn.manifold import TSNE

    # t-SNE fails on a line or a point, which need no flattening anyway.
    if embeddings.shape[1] <= 2 or len(embeddings) < 5 or not embeddings.any():
        return np.pad(embeddings, ((0, 0), (0, 1)))[:, :2]
    perplexity = min(30, len(embeddings) / 4)
    return TSNE(perplexity=perplexity, max_iter=500, random_state=0).fit_transform(embeddings)
