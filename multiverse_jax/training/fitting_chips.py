"""The widths and the input size with which a config's net fits a chip's flash and RAM."""

import bisect
import functools
import math
from collections.abc import Iterator

from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.data.preprocessing import sides_of
from multiverse_jax.data.survey import Survey, choose_input
from multiverse_jax.errors import UserError
from multiverse_jax.exporting.estimating import chip_costs, made_up_preprocessing
from multiverse_jax.models.classifier import build_model
from multiverse_jax.rules import Choice

_LEAST_SIDE, _SIDE_STEP = 32, 8
# Widths are lowered together, in these parts of what they were, and never below a tenth.
_PARTS, _FEWEST_PARTS = 40, 4
_UNITS = {"flash": "flash", "ram": "RAM"}


def chip_choices(config: ConfigDict, survey: Survey, resizable: bool) -> Iterator[Choice]:
    """Of a config whose input is chosen. Its size may be lowered only if it is `resizable`.

    The size decides most of the RAM, and the widths most of the flash. So this takes the widest net
    that fits with the smallest input, and then the largest input that fits with that net.
    """
    budgets = {name: most for name, most in config.chip.items() if most}
    if not budgets:
        return
    shortest = build_model(config, len(survey.class_names)).trunk.smallest_image
    if min(sides_of(config.data.image_size)) < shortest:
        return  # `check_feasible` refuses that, and says why.
    sizes = [
        config.data.image_size,
        *(_smaller_sizes(config, survey, shortest) if resizable else ()),
    ]
    # A starting model's trunk stays as it is.
    names = [] if config.finetune.model else [n for n in config.model if n.endswith("maps")]

    def widths(parts: int) -> dict[str, int]:
        # The first layers are small, and all later weights of a warm start build on them.
        kept = {n: min(2 * parts, _PARTS) if n == "early_maps" else parts for n in names}
        return {f"model.{n}": math.ceil(config.model[n] * kept[n] / _PARTS) for n in names}

    @functools.cache
    def costs(parts: int, size: int | str) -> dict[str, int]:
        return _costs(checked_config(config, widths(parts), {"data.image_size": size}), survey)

    def fits(parts: int, size: int | str) -> bool:
        return all(costs(parts, size)[name] <= most for name, most in budgets.items())

    if fits(_PARTS, sizes[0]):
        return
    parts = _FEWEST_PARTS if names else _PARTS
    if not fits(parts, sizes[-1]):
        least = _in_words(costs(parts, sizes[-1]))
        raise UserError(
            f"No net fits this chip. The smallest for these images needs {least}. Raise "
            "chip.flash or chip.ram, or set a small data.image_size or another trunk."
        )
    wider = range(parts + 1, _PARTS + 1)
    parts += bisect.bisect_left(wider, True, key=lambda more: not fits(more, sizes[-1]))
    size = next(size for size in sizes if fits(parts, size))
    reason = f"So it fits the chip, in {_in_words(costs(parts, size))}."
    for field, value in {"data.image_size": size, **widths(parts)}.items():
        yield Choice(field, value, reason)


def _smaller_sizes(config: ConfigDict, survey: Survey, shortest: int) -> Iterator[str]:
    side = math.isqrt(math.prod(sides_of(config.data.image_size)))
    data = checked_config(config, {"data.image_size": 0}).data
    for smaller in reversed(range(_LEAST_SIDE, side, _SIDE_STEP)):
        data.pixels = smaller**2
        yield next(choose_input(survey.shapes, data, None, shortest)).value


def _costs(config: ConfigDict, survey: Survey) -> dict[str, int]:
    """The caller of the C holds the image, in the same RAM."""
    preprocessing = made_up_preprocessing(config.data)
    costs = chip_costs(config, preprocessing, survey.class_names)
    return {"flash": costs["flash"], "ram": costs["ram"] + math.prod(preprocessing.image_shape)}


def _in_words(costs: dict[str, int]) -> str:
    return " and ".join(f"{costs[name]:,} bytes of {unit}" for name, unit in _UNITS.items())
