"""`plan`."""

from collections.abc import Iterable

from ml_collections import ConfigDict

from multiverse_jax.api.results import Rows
from multiverse_jax.config import checked_config, load_config
from multiverse_jax.errors import UserError
from multiverse_jax.rules import LAYERS, whole
from multiverse_jax.storage import AnyPath
from multiverse_jax.studies.sizing import Shape, Sizer


class Shapes(Rows):
    """A row for each net. `image_shape` and `classes` say what data they were sized for."""

    def __init__(self, sizer: Sizer, shapes: Iterable[Shape]) -> None:
        super().__init__(
            vars(shape)
            | {"num_params": sizer.parameters(shape), "multiply_adds": sizer.multiply_adds(shape)}
            for shape in shapes
        )
        self.image_shape, self.classes = sizer.image_shape, sizer.classes


def plan(
    params: int,
    layers: int | Iterable[int] = (1, 2, 4, 8, 16),
    config: ConfigDict | AnyPath = "cifar10_tied",
) -> Shapes:
    """For each depth, the widest tied and untied recursive net of at most `params` parameters.

    Args:
        params: The budget.
        layers: The depths to show.
        config: Gives the images, classes, stem, pool and embedding to count for.

    >>> plan(195_473, layers=3)
    layers  tied   maps  num_params  multiply_adds
    3       True   108   195058      41458176
    3       False  71    195473      22715456
    """
    budget = whole(1).checked("params", params)
    given = layers if isinstance(layers, Iterable) and not isinstance(layers, str) else [layers]
    if not (depths := [LAYERS.checked("layers", depth) for depth in given]):
        raise UserError("layers must hold at least one depth.")
    sizer = Sizer.of(
        checked_config(config if isinstance(config, ConfigDict) else load_config(config))
    )
    shapes = [
        shape
        for depth in depths
        for tied in ((True, False) if depth > 1 else (True,))
        if (shape := sizer.widest(budget, depth, tied))
    ]
    if not shapes:
        least = sizer.parameters(Shape(layers=1, tied=True, maps=1))
        raise UserError(f"The smallest net for this data has {least:,} parameters. Raise --params.")
    return Shapes(sizer, shapes)
