"""Pictures of a representation: its spectra, and how well it tells same from different."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from multiverse_jax.evaluation.verification import roc
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.page import Picture

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Eigenvalues further below the largest are float32's rounding.
_SMALLEST_SHARE = 1e-12


def spectrum_pictures(arrays: Mapping[str, np.ndarray], result: Mapping[str, Any]) -> list[Picture]:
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


def verification_pictures(
    arrays: Mapping[str, np.ndarray], result: Mapping[str, Any]
) -> list[Picture]:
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
