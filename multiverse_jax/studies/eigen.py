"""The studies of Eigen et al., Section 3: their nets, their claims, and Figs. 2 to 7."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.errors import UserError
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.page import MISSING, Picture, Table
from multiverse_jax.studies.claims import NEGATIVE, POSITIVE, Claim, within
from multiverse_jax.studies.sizing import Shape, Sizer
from multiverse_jax.studies.study import (
    RECURSIVE,
    TEST,
    UNTRAINED_TRUNK,
    Study,
)
from multiverse_jax.sweeps.folder import Overrides, Trial
from multiverse_jax.sweeps.pictures import SEEDS_NOTE, draw_curve
from multiverse_jax.sweeps.pooling import Outcomes, mean_and_range

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# From finished trials to (tied, untied) pairs, each side with all its seeds.
Pairing = Callable[[Outcomes], list[tuple[Outcomes, Outcomes]]]

# By scale.
DEPTHS = {"laptop": (1, 2, 4, 8), "paper": (1, 2, 4, 8, 16)}
WIDTHS = {"laptop": (16, 32), "paper": (32, 64, 128, 256)}
MATCHED_PAIRS = {"laptop": 4, "paper": 20}
INITIALISED_DEPTHS = {"laptop": (2, 8, 16), "paper": (2, 4, 8, 16)}


def _depths(base: ConfigDict, scale: str) -> tuple[int, ...]:
    return DEPTHS["laptop" if base.data.name == "svhn" else scale]


def grid(base: ConfigDict, scale: str) -> list[Overrides]:
    *rest, largest = itertools.product(WIDTHS[scale], _depths(base, scale), (True, False))
    # Table 1 needs only the largest, so a study that is cut short has it.
    shapes = [largest, *rest]
    return [Shape(layers, tied, maps).overrides for maps, layers, tied in shapes]


def tied_depths(base: ConfigDict, scale: str) -> list[Overrides]:
    return [Shape(layers, True, base.model.maps).overrides for layers in _depths(base, scale)]


def same_shape_pairs(base: ConfigDict, scale: str) -> list[Overrides]:
    return [trial for trial in grid(base, scale) if trial["model.layers"] > 1]


def same_size_pairs(base: ConfigDict, scale: str) -> list[Overrides]:
    widest = 150 if base.data.name == "svhn" else 256
    maps = range(16, widest + 1 if scale == "paper" else 41)
    pairs = Sizer.of(base).matched_pairs(MATCHED_PAIRS[scale], range(2, 9), maps)
    if not pairs:
        raise UserError(
            "No tied and untied nets of this scale are within 1% in size for this data."
        )
    return [shape.overrides for pair in pairs for shape in pair]


def initialisations(base: ConfigDict, scale: str) -> list[Overrides]:
    return [
        {**Shape(layers, tied, base.model.maps).overrides, "model.stack_init": init}
        for layers in INITIALISED_DEPTHS[scale]
        for tied in (True, False)
        for init in ("identity", "gaussian")
    ]


def tying(outcomes: Outcomes, tied: bool) -> Outcomes:
    """A net of one layer counts as both tied and untied."""
    return outcomes.keep(lambda t: t.values["model.tied"] == tied or t.values["model.layers"] == 1)


def shape_of(trial: Trial) -> Shape:
    return Shape(*(trial.values[f"model.{name}"] for name in ("layers", "tied", "maps")))


def nets(outcomes: Outcomes) -> dict[Shape, Outcomes]:
    shapes = sorted(set(map(shape_of, outcomes.trials)))
    return {shape: outcomes.where(shape.overrides) for shape in shapes}


def by_shape(outcomes: Outcomes) -> list[tuple[Outcomes, Outcomes]]:
    found = nets(outcomes)
    return [
        (found[twin], untied)
        for shape, untied in found.items()
        if not shape.tied and (twin := Shape(shape.layers, True, shape.maps)) in found
    ]


def by_size(outcomes: Outcomes) -> list[tuple[Outcomes, Outcomes]]:
    found, pairs = nets(outcomes), []
    for shape, untied in found.items():
        gaps = [
            (abs(net.mean("num_params") / untied.mean("num_params") - 1), rival)
            for rival, net in found.items()
            if rival.tied and rival.layers == shape.layers
        ]
        if not shape.tied and gaps and min(gaps)[0] <= 0.01:
            pairs.append((found[min(gaps)[1]], untied))
    return pairs


ERRORS = {"test_error": "test error", "train_error": "training error"}
TABLE_1 = {"cifar10": "16.0%", "svhn": "3.1%"}
# How far apart two errors may be, as a share of their mean, and still be "about the same".
SAME_WITHIN_PERCENT = 5


def _value(trial: Trial, name: str) -> float:
    return trial.values[name] if name in trial.values else trial.result[name]


def _per_doubling(error: str, of: str, holding: str) -> Callable[[Outcomes], float]:
    """Points of error for each doubling of one quantity, by regression on it and on another."""

    def slope(seed: Outcomes) -> float:
        sizes = np.log2([[_value(trial, of), _value(trial, holding), 2] for trial in seed.trials])
        return 100 * np.linalg.lstsq(sizes, seed.figures(error))[0][0]

    return slope


def size_helps(outcomes: Outcomes) -> list[Claim]:
    return [
        Claim(
            f"More {size} lower the training error.",
            f"Points of training error for each doubling of the {size}, over the whole grid",
            outcomes.per_seed(_per_doubling("train_error", f"model.{size}", f"model.{other}")),
            NEGATIVE,
        )
        for size, other in (("maps", "layers"), ("layers", "maps"))
    ]


def table_1(outcomes: Outcomes) -> list[Table]:
    shape, largest = max(nets(outcomes).items(), key=lambda net: net[1].mean("num_params"))
    row = (
        f"M = {shape.maps}, L = {shape.layers}, {'tied' if shape.tied else 'untied'}",
        f"{largest.mean('num_params'):,.0f}",
        mean_and_range(largest.figures("test_error"), ".2%"),
        TABLE_1.get(largest.levels("data.name")[0], MISSING),
    )
    return [Table(("Largest net", "Parameters", "Test error", "The paper's largest"), [row])]


def tied_layers_help(outcomes: Outcomes) -> list[Claim]:
    return [
        Claim(
            f"More layers alone lower the {title}.",
            f"Points of {title} for each doubling of the layers, in tied nets",
            tying(outcomes, True).per_seed(_per_doubling(error, "model.layers", "model.maps")),
            NEGATIVE,
        )
        for error, title in ERRORS.items()
    ]


def layers_help(outcomes: Outcomes) -> list[Claim]:
    untied = Claim(
        "A budget of parameters is better spent on more layers.",
        "Points of test error for each doubling of the layers, in untied nets of equal size",
        tying(outcomes, False).per_seed(_per_doubling("test_error", "model.layers", "num_params")),
        NEGATIVE,
    )
    return [*tied_layers_help(outcomes), untied]


def parameters_help(outcomes: Outcomes) -> list[Claim]:
    def gap(error: str) -> Callable[[Outcomes], float]:
        return lambda seed: (
            100 * np.mean([u.mean(error) - t.mean(error) for t, u in by_shape(seed)])
        )

    return [
        Claim(
            f"More parameters alone lower the {title}.",
            f"Points of {title}, untied minus tied, at equal maps and layers",
            outcomes.per_seed(gap(error)),
            NEGATIVE,
        )
        for error, title in ERRORS.items()
    ]


def maps_do_not_matter(outcomes: Outcomes) -> list[Claim]:
    def gap(seed: Outcomes) -> float:
        tied, untied = np.mean([[n.mean("test_error") for n in pair] for pair in by_size(seed)], 0)
        return 200 * (tied - untied) / (tied + untied) if tied != untied else 0.0

    return [
        Claim(
            "At equal parameters and layers, the number of maps hardly matters.",
            "Test error, tied (more maps) minus untied, in percent of their mean",
            outcomes.per_seed(gap),
            within(SAME_WITHIN_PERCENT),
        )
    ]


def identity_helps(outcomes: Outcomes) -> list[Claim]:
    depth = max(outcomes.levels("model.layers"))
    deepest = outcomes.where({"model.layers": depth})

    def error(seed: Outcomes, init: str) -> float:
        # Divergence is the very trouble in question, so it counts, as all images wrong.
        trials = seed.where({"model.stack_init": init}).trials
        return float(np.mean([trial.result.get("train_error", 1.0) for trial in trials]))

    ended = [
        seed
        for seed in deepest.split("seed").values()
        if all(trial.status != "unfinished" for trial in seed.trials)
        # Where no net learnt, the initialisation was not the trouble.
        and seed.finished.trials
    ]
    return [
        Claim(
            "Deep nets learn from the identity, and have trouble from a Gaussian.",
            f"Points of training error, Gaussian minus identity, at {depth} layers",
            [100 * (error(seed, "gaussian") - error(seed, "identity")) for seed in ended],
            POSITIVE,
        )
    ]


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


_NEEDS = RECURSIVE, UNTRAINED_TRUNK, TEST

STUDIES = {
    "grid": Study(
        "Maps and layers, tied and untied (Figs. 2 and 3, Table 1)",
        grid,
        size_helps,
        grids,
        table_1,
        needs=_NEEDS,
    ),
    "layers": Study(
        "Case 1: layers, at fixed maps and parameters (Figs. 4 and 5)",
        grid,
        layers_help,
        depth_curves,
        needs=_NEEDS,
    ),
    "tied": Study(
        "Case 1 at one width: tied layers (Fig. 4)",
        tied_depths,
        tied_layers_help,
        tied_depth_curves,
        needs=_NEEDS,
    ),
    "parameters": Study(
        "Case 2: parameters, at fixed maps and layers (Fig. 6)",
        same_shape_pairs,
        parameters_help,
        lambda outcomes: tied_against_untied(outcomes, by_shape),
        needs=_NEEDS,
    ),
    "maps": Study(
        "Case 3: maps, at fixed parameters and layers (Fig. 7)",
        same_size_pairs,
        maps_do_not_matter,
        lambda outcomes: tied_against_untied(outcomes, by_size),
        needs=_NEEDS,
    ),
    "initialisation": Study(
        "Identity against Gaussian initialisation (Section 3.1)",
        initialisations,
        identity_helps,
        initialisation_curves,
        needs=_NEEDS,
    ),
}
