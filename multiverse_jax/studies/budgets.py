"""The widest network of each shape that meets budgets of size, memory and operations."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.errors import UserError
from multiverse_jax.exporting.estimating import chip_costs, deployment_costs, parameter_count
from multiverse_jax.studies.sizing import Shape, Sizer

PLANNED_TRUNKS = ("recursive", "compact", "micro", "strided", "small")
# An export is measured by making it, which takes seconds at this size.
MOST_MEASURED_PARAMS = 10**7
_RECURSIVE_DEPTHS = (1, 2, 4, 8, 16)
_FIRST_GUESS = 32

# Values of the fields in a config's `model` section.
Fields = dict[str, Any]
# By name: `num_params`, `multiply_adds`, `file_size`, `working_memory`, `flash` and `ram`.
Costs = Mapping[str, int]


def shapes_to_plan(model: ConfigDict, depths: Sequence[int] | None) -> list[Fields]:
    """Every field that a plan chooses, apart from the maps."""
    if model.name == "small":
        if depths:
            raise UserError("The small trunk always has four layers. Leave out --layers.")
        return [{}]
    deep: list[tuple[Fields, int]]
    if model.name == "recursive":
        deep = [({"layers": depth}, depth) for depth in depths or _RECURSIVE_DEPTHS]
    else:
        each = [spread(depth, model.steps) for depth in depths or [sum(model.steps)]]
        deep = [({"steps": steps}, sum(steps) + model.get("early_steps", 0)) for steps in each]
    # With one layer, tied and untied are the same network.
    return [
        fields | {"tied": tied}
        for fields, depth in deep
        for tied in ((True, False) if depth > 1 else (True,))
    ]


def spread(depth: int, steps: Sequence[int]) -> tuple[int, ...]:
    """`depth` steps over the same resolutions, as nearly as can be in the same proportions.

    >>> spread(7, (1, 3, 3)), spread(4, (1, 3, 3)), spread(14, (1, 3, 3))
    ((1, 3, 3), (1, 2, 1), (2, 6, 6))
    """
    if depth < len(steps):
        raise UserError(
            f"model.steps has {len(steps)} resolutions, so --layers must be at least {len(steps)}."
        )
    counts = np.ones(len(steps), int)
    for _ in range(depth - len(steps)):
        counts[np.argmin((counts + 0.5) / steps)] += 1
    return tuple(counts.tolist())


@dataclasses.dataclass(frozen=True)
class Planner:
    """Attributes:
    budgets: The most of each cost. Without a `formula`, it must have `num_params`.
    formula: The recursive trunk's, if nothing is wanted that it cannot count.
    """

    config: ConfigDict
    preprocessing: Preprocessing
    class_names: Sequence[str]
    budgets: Costs
    formula: Sizer | None

    def widest(self, fields: Fields) -> Fields | None:
        """The fields with `maps` and the costs, if one map fits."""
        costs = functools.cache(lambda maps: self.costs(fields | {"maps": maps}))

        def load(maps: int) -> float:
            known = costs(maps)
            return max(known[name] / most for name, most in self.budgets.items() if name in known)

        maps = last_within(load)
        return fields | {"maps": maps, **costs(maps)} if maps else None

    def costs(self, fields: Fields) -> Costs:
        """Of a network that has too many parameters, it may give only those."""
        if self.formula:
            shape = Shape(**fields)
            counted = self.formula.parameters(shape), self.formula.multiply_adds(shape)
            return dict(zip(("num_params", "multiply_adds"), counted, strict=True))
        config = checked_config(self.config, {"model": fields, "multiverse.copies": 1})
        count = parameter_count(config, self.preprocessing.image_shape, len(self.class_names))
        if count > self.budgets["num_params"]:
            return {"num_params": count}
        on_chip, of_file = {"flash", "ram"}, {"file_size", "working_memory"}
        costs, network = {"num_params": count}, (config, self.preprocessing, self.class_names)
        if self.budgets.keys() & of_file or not self.budgets.keys() & on_chip:
            costs |= deployment_costs(*network)
        return costs | (chip_costs(*network) if self.budgets.keys() & on_chip else {})


def last_within(load: Callable[[int], float]) -> int:
    """The largest n at which a rising `load` is at most 1, or 0 if there is none.

    A call may take a second, so this interpolates on logarithms where bisection would halve.

    >>> last_within(lambda n: (9 * n**2 + 40 * n) / 50_000), last_within(lambda n: 1.5 * n)
    (72, 0)
    """
    fits, fails, tried = 0, math.inf, list[tuple[float, float]]()
    guess = _FIRST_GUESS
    while True:
        tried.append((math.log(guess), math.log(found := load(guess))))
        fits, fails = (guess, fails) if found <= 1 else (fits, guess)
        if fails - fits == 1:
            return fits
        (x, y), slope = tried[-1], 2.0
        if len(tried) > 1:
            slope = max((y - tried[-2][1]) / (x - tried[-2][0]), 0.25)
        aim = math.exp(x + min(-y / slope, math.log(16)))
        if len(tried) > 8 and fails < math.inf:
            aim = (fits + fails) / 2
        guess = int(min(max(aim, fits + 1), fails - 1))
