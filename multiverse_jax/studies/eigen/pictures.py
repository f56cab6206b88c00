"""Figs. 2 to 7 of Eigen et al., drawn from a study's trials."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from multiverse_jax.reporting import figures
from multiverse_jax.reporting.page import Picture
from multiverse_jax.studies.eigen.claims import ERRORS
from multiverse_jax.studies.eigen.designs import Pairing, nets, tying
from multiverse_jax.studies.sizing import Shape
from multiverse_jax.sweeps.curves import SEEDS_NOTE, draw_curve
from multiverse_jax.sweeps.pooling import Outcomes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KINDS = {True: "tied", False: "untied"}


def grids(outcomes: Outcomes) -> list[Picture]:
    return [_grid(tying(outcomes, tied), kind) for tied, kind in _KINDS.items()]


def _grid(outcomes: Outcomes, kind: str) -> Picture:
    figure, axes = figures.new_figure("Layers after the first, L", "Maps, M")
    found = nets(outcomes)
    for shape, net in found.items():
        axes.plot(shape.layers, shape.maps, **figures.series(0))
        text = "\n".join(f"{100 * net.mean(error):.1f}" for error in ERRORS)
        axes.annotate(
            text,
            (shape.layers, shape.maps),
            (5, 0),
            textcoords="offset points",
            va="center",
            fontsize=8,
            bbox={"color": "white", "pad": 0},
        )
    depths, widths = outcomes.levels("model.layers"), outcomes.levels("model.maps")
    figures.log_axis(axes.xaxis, depths)
    figures.log_axis(axes.yaxis, widths)
    if len(depths) > 1 and len(widths) > 1:
        _draw_contours(axes, found, kind == "tied")
    axes.grid(False)
    caption = "test error above training error, in percent. Lines join nets of equal parameters."
    return Picture(kind, figure, f"{kind.capitalize()} nets: {caption}")


def _draw_contours(axes: "Axes", found: Mapping[Shape, Outcomes], tied: bool) -> None:
    def in_stack(maps: np.ndarray, layers: np.ndarray) -> np.ndarray:
        return (9 * maps + 1) * maps * (1 if tied else layers)

    widths, depths = np.array([(shape.maps, shape.layers) for shape in found]).T
    # All other parameters are linear in M, so the trials themselves give their formula.
    others = [net.mean("num_params") for net in found.values()] - in_stack(widths, depths)
    layers, maps = np.meshgrid(
        np.geomspace(depths.min() / 1.2, depths.max() * 1.5),
        np.geomspace(widths.min() / 1.2, widths.max() * 1.2),
    )
    sizes = in_stack(maps, layers) + np.polyval(np.polyfit(widths, others, 1), maps)
    levels = sorted({float(f"{n:.2g}") for n in np.geomspace(sizes.min(), sizes.max(), 7)[1:-1]})
    lines = axes.contour(layers, maps, sizes, levels, colors="#767676", linewidths=0.7, zorder=0)
    axes.clabel(lines, fmt=figures.short_number, fontsize=7)


def tied_depth_curves(outcomes: Outcomes) -> list[Picture]:
    pictures = []
    for error, title in ERRORS.items():
        figure, axes = figures.new_figure("Layers after the first, L", title.capitalize())
        for index, (maps, width) in enumerate(tying(outcomes, True).split("model.maps").items()):
            style = figures.series(index, label=f"M = {maps}")
            draw_curve(axes, width.split("model.layers"), error, **style)
        _finish(axes, outcomes.levels("model.layers"))
        caption = f"Tied nets: along a line the parameters do not change. {SEEDS_NOTE}"
        pictures.append(Picture(f"tied-{error}", figure, caption))
    return pictures


def depth_curves(outcomes: Outcomes) -> list[Picture]:
    pictures = tied_depth_curves(outcomes)
    for error, title in ERRORS.items():
        figure, axes = figures.new_figure("Parameters", title.capitalize())
        for index, (layers, depth) in enumerate(
            tying(outcomes, False).split("model.layers").items()
        ):
            points = {net.mean("num_params"): net for net in nets(depth).values()}
            draw_curve(axes, points, error, **figures.series(index, label=f"L = {layers}"))
        _finish(axes, ())
        pictures.append(Picture(f"untied-{error}", figure, f"Untied nets. {SEEDS_NOTE}"))
    return pictures


def initialisation_curves(outcomes: Outcomes) -> list[Picture]:
    pictures = []
    for error, title in ERRORS.items():
        figure, axes = figures.new_figure("Layers after the first, L", title.capitalize())
        for index, (tied, init) in enumerate(
            (t, i) for i in ("identity", "gaussian") for t in _KINDS
        ):
            points = outcomes.where({"model.tied": tied, "model.stack_init": init})
            style = figures.series(index, label=f"{init}, {_KINDS[tied]}")
            draw_curve(axes, points.split("model.layers"), error, **style)
        _finish(axes, outcomes.levels("model.layers"), columns=2)
        pictures.append(Picture(error, figure, f"{SEEDS_NOTE} Nets that diverged are left out."))
    return pictures


def tied_against_untied(outcomes: Outcomes, pairing: Pairing) -> list[Picture]:
    pairs, pictures = pairing(outcomes), []
    for error, title in ERRORS.items() if pairs else ():
        figure, axes = figures.new_figure(f"Tied {title}", f"Untied {title}")
        tied, untied = np.array([[net.mean(error) for net in pair] for pair in pairs]).T
        axes.plot(tied, untied, **figures.series(0, linestyle="none", label="a pair of nets"))
        ends = np.array([min(*tied, *untied), max(*tied, *untied)])
        axes.plot(ends, ends, label="equal error", **figures.GUIDE)
        if np.ptp(tied) > 0:
            slope, offset = np.polyfit(tied, untied, 1)
            label = f"y = {slope:.2f} x {'+' if offset >= 0 else '−'} {abs(offset):.1%}"
            axes.plot(ends, slope * ends + offset, **figures.series(1, marker="", label=label))
        figures.percent_axis(axes.xaxis)
        figures.percent_axis(axes.yaxis)
        figures.add_legend(axes, columns=2)
        pictures.append(Picture(error, figure, "Means over seeds, and their regression line."))
    return pictures


def _finish(axes: "Axes", ticks: Sequence[float], columns: int = 4) -> None:
    figures.log_axis(axes.xaxis, ticks)
    figures.percent_axis(axes.yaxis)
    if axes.containers:
        figures.add_legend(axes, columns)
