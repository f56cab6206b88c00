"""Which nets each study trains, and which of them it compares."""

import itertools
from collections.abc import Callable

from ml_collections import ConfigDict

from multiverse_jax.errors import UserError
from multiverse_jax.studies.sizing import Shape, Sizer
from multiverse_jax.sweeps.folder import Overrides, Trial
from multiverse_jax.sweeps.pooling import Outcomes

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
