"""`plan`."""

from collections.abc import Iterable
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.api.results import Rows
from multiverse_jax.config import checked_config, load_config
from multiverse_jax.errors import UserError
from multiverse_jax.exporting import tflite
from multiverse_jax.models.classifier import build_model
from multiverse_jax.rules import LAYERS, whole
from multiverse_jax.storage import AnyPath
from multiverse_jax.studies.budgets import (
    MOST_MEASURED_PARAMS,
    PLANNED_TRUNKS,
    Planner,
    shapes_to_plan,
)
from multiverse_jax.studies.sizing import Sizer, data_to_size_for
from multiverse_jax.training.setup import set_up
from multiverse_jax.training.warm_start import starts_warm

# Each cost's flag, and its unit in a sentence.
_BUDGETS = {
    "num_params": ("--params", "parameters"),
    "multiply_adds": ("--multiply-adds", "multiply-adds"),
    "file_size": ("--file-size", "bytes in its file"),
    "working_memory": ("--working-memory", "bytes of working memory"),
    "flash": ("--flash", "bytes of flash"),
    "ram": ("--ram", "bytes of RAM"),
}
_AMOUNT = whole(1, 10**12)
_AS_PLANNED = {"chip.flash": 0, "chip.ram": 0, "distill.images": ""}


class Shapes(Rows):
    """A row for each net. `image_shape` and `classes` say what data they were sized for."""

    def __init__(self, planner: Planner, rows: Iterable[dict[str, Any]]) -> None:
        super().__init__(rows)
        self.image_shape, self.classes = planner.preprocessing.image_shape, len(planner.class_names)


def plan(
    params: int | None = None,
    layers: int | Iterable[int] | None = None,
    config: ConfigDict | AnyPath = "cifar10_tied",
    *,
    file_size: int | None = None,
    working_memory: int | None = None,
    multiply_adds: int | None = None,
    flash: int | None = None,
    ram: int | None = None,
) -> Shapes:
    """Lists, for each depth, the widest tied and untied net that meets every budget given.

    Args:
        params: The most parameters.
        layers (L,L): The depths; by default 1, 2, 4, 8 and 16 for the recursive trunk, and the
            config's own for others.
        config: Gives the trunk, and the images, classes and embedding to count for.
        file_size (BYTES): The largest int8 .tflite file.
        working_memory (BYTES): The most memory that this file's values need at once.
        multiply_adds: The most for one image.
        flash (BYTES): The most flash that the plain C takes on a Cortex-M4, with its code.
        ram (BYTES): The most RAM that the plain C takes, with its stack and without the image.

    >>> plan(195_473, layers=3)
    layers  tied   maps  num_params  multiply_adds
    3       True   108   195058      41458176
    3       False  71    195473      22715456
    """
    amounts = params, multiply_adds, file_size, working_memory, flash, ram
    given = zip(_BUDGETS, amounts, strict=True)
    budgets = {n: _AMOUNT.checked(_BUDGETS[n][0], most) for n, most in given if most is not None}
    if not budgets:
        raise UserError(f"Give a budget: {', '.join(flag for flag, _ in _BUDGETS.values())}.")
    config = checked_config(config if isinstance(config, ConfigDict) else load_config(config))
    if config.model.name not in PLANNED_TRUNKS:
        raise UserError(
            f"plan is for the trunks {', '.join(PLANNED_TRUNKS)}. Choose one: --config.model.name."
        )
    shapes, planner = shapes_to_plan(config.model, _depths(layers)), _planner(config, budgets)
    if rows := list(filter(None, map(planner.widest, shapes))):
        return Shapes(planner, rows)
    least = planner.costs(shapes[0] | {"maps": 1})
    name = next(name for name, most in planner.budgets.items() if least.get(name, 0) > most)
    flag, unit = _BUDGETS[name]
    fixed = "data.image_size" + " or model.early_maps" * ("early_maps" in config.model)
    remedy = f"Raise {flag}" + f", or lower {fixed}" * (name in ("working_memory", "ram"))
    raise UserError(f"The smallest net for this data has {least[name]:,} {unit}. {remedy}.")


def _depths(layers: int | Iterable[int] | None) -> list[int] | None:
    if layers is None:
        return None
    given = layers if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
    if not (depths := [LAYERS.checked("layers", depth) for depth in given]):
        raise UserError("layers must hold at least one depth.")
    return depths


def _planner(config: ConfigDict, budgets: dict[str, int]) -> Planner:
    if "file_size" in budgets:
        tflite.require_libraries()
    counted = config.model.name == "recursive" and budgets.keys() <= {"num_params", "multiply_adds"}
    if (
        not counted
        and budgets.setdefault("num_params", MOST_MEASURED_PARAMS) > MOST_MEASURED_PARAMS
    ):
        raise UserError(
            f"plan measures exports of up to {MOST_MEASURED_PARAMS:,} parameters. Lower --params."
        )
    if starts_warm(config):
        # Its input is the one that training would choose, which the warm start may enlarge.
        dataset = set_up(checked_config(config, _AS_PLANNED)).dataset
        preprocessing, class_names = dataset.preprocessing, list(dataset.class_names)
    else:
        preprocessing, class_names = data_to_size_for(config.data)
    least = build_model(config, len(class_names)).trunk.smallest_image
    if min(preprocessing.height, preprocessing.width) < least:
        raise UserError(
            f"The images are {preprocessing.height}×{preprocessing.width}, but this trunk's "
            f"pooling needs at least {least}×{least}. Raise data.image_size or change the trunk."
        )
    return Planner(
        config, preprocessing, class_names, budgets, Sizer.of(config) if counted else None
    )
