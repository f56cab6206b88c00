"""Pictures of an embedding: its spectra, its scores of pairs, its neighbours and its map."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from multiverse_jax.evaluation.verification import roc
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.galleries import Tile, contact_sheet
from multiverse_jax.reporting.lettering import ClassLabels
from multiverse_jax.reporting.page import Arrays, Picture, Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Eigenvalues further below the largest are float32's rounding.
_SMALLEST_SHARE = 1e-12


def spectrum_pictures(arrays: Arrays, result: Result) -> list[Picture]:
    spectra = {"Uncentred": arrays["spectrum"], "Centred": arrays["centred_spectrum"]}
    covariance, axes = _spectra_figure("Eigenvalue", spectra)
    rank = result["effective_rank"]
    axes.axvline(rank, label=f"Effective rank, {rank}", **figures.GUIDE)
    figures.add_legend(axes)
    fisher, _ = _spectra_figure(
        "Between-class / within-class variance", {"": arrays["fisher_spectrum"]}
    )
    return [
        Picture(
            "spectrum",
            covariance,
            "The covariance spectrum. The effective rank is the fewest uncentred eigenvalues that "
            "hold 99.9% of their sum. It cannot exceed the number of validation images.",
        ),
        Picture(
            "fisher_spectrum",
            fisher,
            "The Fisher spectrum: how well each direction separates the classes. "
            "Zeros are left out.",
        ),
    ]


def verification_pictures(arrays: Arrays, result: Result) -> list[Picture]:
    scores, same = arrays["pair_scores"], arrays["pair_same"].astype(bool)
    return [_histograms(scores, same, result["transfer_threshold"]), _roc_picture(scores, same)]


def _spectra_figure(ylabel: str, spectra: Mapping[str, np.ndarray]) -> tuple["Figure", "Axes"]:
    figure, axes = figures.new_figure("Direction, in descending order", ylabel)
    for index, (label, spectrum) in enumerate(spectra.items()):
        values = spectrum[spectrum > _SMALLEST_SHARE * spectrum.max(initial=0)]
        style = figures.series(index, markevery=max(1, len(values) // 12))
        axes.plot(np.arange(1, len(values) + 1), values, label=label, **style)
    if any(spectrum.any() for spectrum in spectra.values()):
        figures.log_axis(axes.yaxis)
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    return figure, axes


def _histograms(scores: np.ndarray, same: np.ndarray, threshold: float) -> Picture:
    figure, axes = figures.new_figure("Cosine between the two embeddings", "Pairs")
    bins = int(np.clip(np.sqrt(len(scores)), 8, 50))
    # The margin gives the bins a width when a collapsed embedding scores all pairs alike.
    edges = np.linspace(scores.min() - 1e-3, scores.max() + 1e-3, bins + 1)
    for index, (label, chosen) in enumerate({"Same": same, "Different": ~same}.items()):
        counts, style = np.histogram(scores[chosen], edges)[0], figures.series(index)
        axes.stairs(counts, edges, color=style["color"], fill=True, alpha=0.2)
        del style["marker"], style["markersize"]
        axes.stairs(counts, edges, label=label, **style)
    axes.axvline(threshold, label=f"Threshold, {threshold:.3f}", **figures.GUIDE)
    axes.locator_params(axis="x", nbins=6)
    figures.add_legend(axes)
    caption = "Scores of pairs of the same class and of different classes. Less overlap is better."
    return Picture("scores", figure, caption)


def _roc_picture(scores: np.ndarray, same: np.ndarray) -> Picture:
    curve = roc(scores, same)
    figure, axes = figures.new_figure("False accepts", "True accepts")
    style = figures.series(0, marker=None, label=f"Cosine, area {curve.auc:.3f}")
    axes.plot(curve.false_accept_rates, curve.true_accept_rates, **style)
    rate = curve.equal_error_rate
    point = figures.series(1, linestyle="none", label=f"Equal errors, {rate:.1%}")
    axes.plot([rate], [1 - rate], **point)
    axes.plot([0, 1], [0, 1], **figures.GUIDE)
    figures.percent_axis(axes.xaxis)
    figures.percent_axis(axes.yaxis)
    figures.add_legend(axes)
    return Picture("roc", figure, "The ROC curve, over all thresholds. The dotted line is chance.")


def recognition_pictures(arrays: Arrays) -> list[Picture]:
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
