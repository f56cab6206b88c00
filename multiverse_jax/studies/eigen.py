"""The studies of Eigen et al., Section 3: their nets, their claims, and Figs. 2 to 7."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.errors import UserError
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.page import MISSING, Picture, Table
from multiverse_jax.studies.claims import NEGATIVE, POSITIVE, Claim, within
from multiverse_jax.studies.sizing import Shape, Sizer
from multiverse_jax.studies.study import RECURSIVE, TEST, UNTRAINED_TRUNK, Brief, Study
from multiverse_jax.sweeps.folder import Overrides, Trial
from multiverse_jax.sweeps.pictures import SEEDS_NOTE, draw_curve
from multiverse_jax.sweeps.pooling import Outcomes, mean_and_range

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# From finished trials to (tied, untied) pairs, each side with all its seeds.
Pairing = Callable[[Outcomes], list[tuple[Outcomes, Outcomes]]]
Statistic = Callable[[Outcomes], float]

# By scale.
DEPTHS = {"laptop": (1, 2, 4, 8), "workstation": (1, 2, 4, 8), "paper": (1, 2, 4, 8, 16)}
WIDTHS = {"laptop": (16, 32), "workstation": (32, 64), "paper": (32, 64, 128, 256)}
WIDTHS_OF_SEED_0 = {"workstation": (128,)}
MATCHED_PAIRS = {"laptop": 4, "workstation": 6, "paper": 20}
MATCHED_WIDTHS = {"laptop": range(16, 41), "workstation": range(32, 73), "paper": range(16, 257)}
INITIALISED_DEPTHS = {"laptop": (2, 8, 16), "workstation": (2, 8, 16), "paper": (2, 4, 8, 16)}
# The paper's SVHN nets are smaller than its others.
_DEEPEST_FOR_SVHN, _WIDEST_MATCHED_FOR_SVHN = 8, 150

ERRORS = {"test_error": "test error", "train_error": "training error"}
TABLE_1 = {"cifar10": "16.0%", "svhn": "3.1%"}
# How far apart two errors may be, as a share of their mean, and still be "about the same".
SAME_WITHIN_PERCENT = 5
# The paper itself reports that CIFAR-10's test error rises beyond this many layers.
_DEEPEST_CLAIMED_FOR_CIFAR = 4
_KINDS = {True: "tied", False: "untied"}
_LAYERS_TITLE = "Layers after the first, L"


# Which nets each study trains, and which of them it compares.


def _depths(base: ConfigDict, scale: str) -> list[int]:
    return [n for n in DEPTHS[scale] if base.data.name != "svhn" or n <= _DEEPEST_FOR_SVHN]


def _grid_of(widths: Sequence[int], depths: Sequence[int]) -> list[Overrides]:
    shapes = itertools.product(widths, depths, _KINDS)
    return [Shape(layers, tied, maps).overrides for maps, layers, tied in shapes]


def grid(base: ConfigDict, scale: str) -> list[Overrides]:
    """From narrow to wide, so that a study which is cut short has whole widths."""
    *rest, largest = _grid_of(WIDTHS[scale], _depths(base, scale))
    # Table 1 needs only the paper's largest net, so that one need not wait for the others.
    return [largest, *rest] if scale == "paper" else [*rest, largest]


def wider_grid(brief: Brief) -> list[Overrides]:
    """Nets too dear to repeat. As a sequel, they run after all seeds of the cheaper ones."""
    widths = WIDTHS_OF_SEED_0.get(brief.scale, ()) if brief.config.seed == 0 else ()
    return _grid_of(widths, _depths(brief.config, brief.scale))


def tied_depths(base: ConfigDict, scale: str) -> list[Overrides]:
    return [Shape(layers, True, base.model.maps).overrides for layers in _depths(base, scale)]


def _with_twins(trials: Sequence[Overrides]) -> list[Overrides]:
    """One layer is the same net, tied or untied."""
    return [trial for trial in trials if trial["model.layers"] > 1]


def same_size_pairs(base: ConfigDict, scale: str) -> list[Overrides]:
    maps = MATCHED_WIDTHS[scale]
    if base.data.name == "svhn":
        maps = range(maps.start, min(maps.stop, _WIDEST_MATCHED_FOR_SVHN + 1))
    pairs = Sizer.of(base).matched_pairs(MATCHED_PAIRS[scale], range(2, 9), maps)
    if not pairs:
        raise UserError(
            "No tied and untied nets of this scale are within 1% in size for this data."
        )
    pairs.sort(key=lambda pair: pair[1].maps)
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


# What the paper claims, as quantities that the trials measure.


def _whole_widths(outcomes: Outcomes) -> dict[tuple[int, int], Outcomes]:
    """By seed and M, the widths in which that seed has finished every net."""
    return {
        (seed, maps): own
        for maps, width in outcomes.split("model.maps").items()
        for seed, own in width.finished.split("seed").items()
        if nets(own).keys() == nets(width).keys()
    }


def _with_widths(quantity: str, widths: Set[int]) -> str:
    return f"{quantity} (M = {', '.join(map(str, sorted(widths)))})" if widths else quantity


def _falls_in_each_width(
    statement: str, quantity: str, outcomes: Outcomes, statistic: Statistic
) -> Claim:
    """Widths share no net, so each width of each seed is a sample of its own."""
    whole = _whole_widths(outcomes)
    samples = [sample for width in whole.values() for sample in width.per_seed(statistic)]
    quantity = _with_widths(quantity, {maps for _, maps in whole})
    return Claim(statement, quantity, samples, NEGATIVE, unit="width")


def _falls_across_widths(
    statement: str, quantity: str, outcomes: Outcomes, statistic: Statistic
) -> Claim:
    """Each seed is a sample, and compares with another only if both are of the same nets.

    So this takes the most widths that two seeds have finished, or those of one seed if no two
    share the two that a slope needs.
    """
    whole = _whole_widths(outcomes)
    done = {seed: {maps for own, maps in whole if own == seed} for seed, _ in whole}
    of_one = [widths for widths in done.values() if len(widths) > 1]
    of_two = [a & b for a, b in itertools.combinations(of_one, 2) if len(a & b) > 1]
    chosen = max(of_two or of_one, key=len, default=set())
    counted = [
        trial
        for (seed, maps), width in whole.items()
        if maps in chosen and chosen <= done[seed]
        for trial in width.trials
    ]
    samples = Outcomes(counted).per_seed(statistic)
    return Claim(statement, _with_widths(quantity, chosen), samples, NEGATIVE)


def _value(trial: Trial, name: str) -> float:
    return trial.values[name] if name in trial.values else trial.result[name]


def _per_doubling(error: str, of: str, holding: str) -> Statistic:
    """Points of error for each doubling of one quantity, by regression on it and on another.

    The other may be constant, but the first must vary apart from it.
    """

    def slope(seed: Outcomes) -> float:
        sizes = np.log2([[_value(trial, of), _value(trial, holding), 2] for trial in seed.trials])
        return 100 * np.linalg.lstsq(sizes, seed.figures(error))[0][0]

    return slope


def size_helps(outcomes: Outcomes) -> list[Claim]:
    return [
        falls(
            f"More {size} lower the training error.",
            f"Points of training error for each doubling of the {size}, in tied and untied nets",
            outcomes,
            _per_doubling("train_error", f"model.{size}", f"model.{other}"),
        )
        for size, other, falls in (
            ("maps", "layers", _falls_across_widths),
            ("layers", "maps", _falls_in_each_width),
        )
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


def _at_claimed_depths(outcomes: Outcomes, error: str, nets: str) -> tuple[str, Outcomes]:
    """Words for an error's slope in the layers, and the trials for which the paper claims one."""
    quantity = f"Points of {ERRORS[error]} for each doubling of the layers, in {nets}"
    if error == "test_error" and outcomes.levels("data.name") == ["cifar10"]:
        quantity += f", up to L = {_DEEPEST_CLAIMED_FOR_CIFAR}"
        outcomes = outcomes.keep(lambda t: shape_of(t).layers <= _DEEPEST_CLAIMED_FOR_CIFAR)
    return quantity, outcomes


def tied_layers_help(outcomes: Outcomes) -> list[Claim]:
    return [
        _falls_in_each_width(
            f"More layers alone lower the {title}.",
            *_at_claimed_depths(tying(outcomes, True), error, "tied nets"),
            _per_doubling(error, "model.layers", "model.maps"),
        )
        for error, title in ERRORS.items()
    ]


def layers_help(outcomes: Outcomes) -> list[Claim]:
    # At one width an untied net's layers decide its parameters, and no regression can part the two.
    untied = _falls_across_widths(
        "A budget of parameters is better spent on more layers.",
        *_at_claimed_depths(tying(outcomes, False), "test_error", "untied nets of equal size"),
        _per_doubling("test_error", "model.layers", "num_params"),
    )
    return [*tied_layers_help(outcomes), untied]


def parameters_help(outcomes: Outcomes) -> list[Claim]:
    def gap(error: str, seed: Outcomes) -> float:
        return 100 * np.mean([u.mean(error) - t.mean(error) for t, u in by_shape(seed)])

    return [
        _falls_in_each_width(
            f"More parameters alone lower the {title}.",
            f"Points of {title}, untied minus tied, at equal maps and layers",
            outcomes,
            functools.partial(gap, error),
        )
        for error, title in ERRORS.items()
    ]


def maps_do_not_matter(outcomes: Outcomes) -> list[Claim]:
    def gap(pair: tuple[Outcomes, Outcomes]) -> float:
        tied, untied = (net.mean("test_error") for net in pair)
        return 200 * (tied - untied) / (tied + untied) if tied != untied else 0.0

    seeds = outcomes.finished.split("seed").values()
    return [
        Claim(
            "At equal parameters and layers, the number of maps hardly matters.",
            "Test error, tied (more maps) minus untied, in percent of their mean",
            [gap(pair) for seed in seeds for pair in by_size(seed)],
            within(SAME_WITHIN_PERCENT),
            unit="pair",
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


# Figs. 2 to 7.


def grids(outcomes: Outcomes) -> list[Picture]:
    return [_grid(tying(outcomes, tied), kind) for tied, kind in _KINDS.items()]


def _grid(outcomes: Outcomes, kind: str) -> Picture:
    figure, axes = figures.new_figure(_LAYERS_TITLE, "Maps, M")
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
    texts = np.column_stack([depths * 1.15, widths])
    places = [_roomiest(axes, np.asarray(path.vertices), texts) for path in lines.get_paths()]
    axes.clabel(lines, fmt=figures.short_number, fontsize=7, manual=places)


def _roomiest(axes: "Axes", line: np.ndarray, texts: np.ndarray) -> tuple[float, float]:
    """The point of a line that is farthest from the texts and from the edges of the axes."""
    points, taken = map((axes.transScale + axes.transLimits).transform, (line, texts))
    distances = np.linalg.norm(points[:, None] - taken, axis=-1)
    return tuple(line[np.hstack([distances, points, 1 - points]).min(1).argmax()])


def _error_curves(
    prefix: str,
    xlabel: str,
    lines: Mapping[str, Mapping[Any, Outcomes]],
    caption: str,
    ticks: Sequence[float] = (),
    columns: int = 4,
) -> list[Picture]:
    """A picture for each error. `lines` has the nets at each x, by their line's label."""
    pictures = []
    for error, title in ERRORS.items():
        figure, axes = figures.new_figure(xlabel, title.capitalize())
        for index, (label, points) in enumerate(lines.items()):
            draw_curve(axes, points, error, **figures.series(index, label=label))
        figures.log_axis(axes.xaxis, ticks)
        figures.percent_axis(axes.yaxis)
        if axes.containers:
            figures.add_legend(axes, columns)
        pictures.append(Picture(prefix + error, figure, f"{caption} {SEEDS_NOTE}"))
    return pictures


def tied_depth_curves(outcomes: Outcomes) -> list[Picture]:
    widths = tying(outcomes, True).split("model.maps")
    lines = {f"M = {maps}": width.split("model.layers") for maps, width in widths.items()}
    caption = "Tied nets: along a line the parameters do not change."
    return _error_curves("tied-", _LAYERS_TITLE, lines, caption, outcomes.levels("model.layers"))


def depth_curves(outcomes: Outcomes) -> list[Picture]:
    lines = {
        f"L = {layers}": {net.mean("num_params"): net for net in nets(depth).values()}
        for layers, depth in tying(outcomes, False).split("model.layers").items()
    }
    untied = _error_curves("untied-", "Parameters", lines, "Untied nets.")
    return [*tied_depth_curves(outcomes), *untied]


def initialisation_curves(outcomes: Outcomes) -> list[Picture]:
    lines = {}
    for init, (tied, kind) in itertools.product(("identity", "gaussian"), _KINDS.items()):
        alike = outcomes.where({"model.tied": tied, "model.stack_init": init})
        lines[f"{init}, {kind}"] = alike.split("model.layers")
    caption, depths = "Nets that diverged are left out.", outcomes.levels("model.layers")
    return _error_curves("", _LAYERS_TITLE, lines, caption, depths, columns=2)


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
        axes.locator_params("x", nbins=6)
        figures.percent_axis(axes.yaxis)
        figures.add_legend(axes, columns=2)
        pictures.append(Picture(error, figure, "Means over seeds, and their regression line."))
    return pictures


_study = functools.partial(Study, needs=(RECURSIVE, UNTRAINED_TRUNK, TEST))

STUDIES = {
    "grid": _study(
        "Maps and layers, tied and untied (Figs. 2 and 3, Table 1)",
        grid,
        size_helps,
        grids,
        table_1,
        sequel=wider_grid,
    ),
    "layers": _study(
        "Case 1: layers, at fixed maps and parameters (Figs. 4 and 5)",
        grid,
        layers_help,
        depth_curves,
        sequel=wider_grid,
    ),
    "tied": _study(
        "Case 1 at one width: tied layers (Fig. 4)",
        tied_depths,
        tied_layers_help,
        tied_depth_curves,
    ),
    "parameters": _study(
        "Case 2: parameters, at fixed maps and layers (Fig. 6)",
        lambda base, scale: _with_twins(grid(base, scale)),
        parameters_help,
        lambda outcomes: tied_against_untied(outcomes, by_shape),
        sequel=lambda brief: _with_twins(wider_grid(brief)),
    ),
    "maps": _study(
        "Case 3: maps, at fixed parameters and layers (Fig. 7)",
        same_size_pairs,
        maps_do_not_matter,
        lambda outcomes: tied_against_untied(outcomes, by_size),
    ),
    "initialisation": _study(
        "Identity against Gaussian initialisation (Section 3.1)",
        initialisations,
        identity_helps,
        initialisation_curves,
    ),
}
