"""How many parameters and operations a recursive net has, and which shapes meet a budget."""

import bisect
import dataclasses
from collections.abc import Iterable

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.loading import load_dataset
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.data.survey import with_input_chosen
from multiverse_jax.errors import UserError
from multiverse_jax.exporting.estimating import made_up_preprocessing

# Knowing these spares a download for a question that needs only sizes.
_OFFICIAL_CLASSES = {"svhn": 10, "cifar10": 10, "cifar100": 100}
_OFFICIAL_SHAPE = 32, 32, 3
_WIDEST = 10**6


def data_to_size_for(data: ConfigDict) -> tuple[Preprocessing, list[str]]:
    """The preprocessing and the class names. Of an official set only their sizes are true."""
    held_out = {*data.target_classes, *data.tuning_classes}
    named = any(isinstance(target, str) for target in held_out)
    if data.name not in _OFFICIAL_CLASSES or data.path or named:
        dataset = load_dataset(data)
        return dataset.preprocessing, list(dataset.class_names)
    sized = with_input_chosen(data, np.array([_OFFICIAL_SHAPE]))
    classes = set(range(_OFFICIAL_CLASSES[data.name])) - held_out
    return made_up_preprocessing(sized), [f"class {number}" for number in classes]


@dataclasses.dataclass(frozen=True, order=True)
class Shape:
    layers: int
    tied: bool
    maps: int

    @property
    def overrides(self) -> dict[str, int | bool]:
        # With one layer, tied and untied are the same network, which is trained only once.
        tied = self.tied or self.layers == 1
        return {"model.layers": self.layers, "model.tied": tied, "model.maps": self.maps}


@dataclasses.dataclass(frozen=True)
class Sizer:
    """The formula for P in Section 3.2 of Eigen et al., for any images, classes, stem and pool.

    >>> cifar = Sizer(image_shape=(32, 32, 3), classes=10)
    >>> cifar.parameters(Shape(layers=3, tied=False, maps=71))
    195473
    >>> cifar.widest(195_473, layers=3, tied=True)
    Shape(layers=3, tied=True, maps=108)
    """

    image_shape: tuple[int, int, int]
    classes: int
    stem_size: int = 8
    pool_size: int = 4
    embedding: int = 0
    head_bias: bool = True

    @classmethod
    def of(cls, config: ConfigDict) -> "Sizer":
        model = config.model
        if model.name != "recursive":
            raise UserError("Sizing is for the recursive trunk. Add --config.model.name=recursive.")
        preprocessing, names = data_to_size_for(config.data)
        shape, classes = preprocessing.image_shape, len(names)
        if min(shape[:2]) < model.pool_size:
            raise UserError(f"model.pool_size is larger than the {shape[0]}×{shape[1]} images.")
        head_bias = not config.head.cosine_scale
        return cls(shape, classes, model.stem_size, model.pool_size, model.embedding, head_bias)

    def parameters(self, shape: Shape) -> int:
        stem, layer, top = self._weights(shape.maps)
        kernels = 1 if shape.tied else shape.layers
        biases = shape.maps * (kernels + 1) + self.embedding + self.classes * self.head_bias
        return stem + kernels * layer + top + biases

    def multiply_adds(self, shape: Shape) -> int:
        """For one image's forward pass by direct convolution. Tying saves none."""
        stem, layer, top = self._weights(shape.maps)
        height, width, _ = self.image_shape
        return height * width * stem + self._positions * shape.layers * layer + top

    def widest(self, budget: int, layers: int, tied: bool) -> Shape | None:
        """The shape with the most maps within `budget` parameters, if one map fits."""
        maps = bisect.bisect(
            range(1, _WIDEST), budget, key=lambda maps: self.parameters(Shape(layers, tied, maps))
        )
        return Shape(layers, tied, maps) if maps else None

    def matched_pairs(
        self, count: int, layers: Iterable[int], maps: range
    ) -> list[tuple[Shape, Shape]]:
        """Random (untied, tied) pairs of equal depth whose sizes are within 1% (Section 3.2.3).

        The sample is fixed, and a larger `count` extends a smaller one.
        """
        pairs = []
        for untied in (Shape(depth, False, width) for depth in layers for width in maps):
            size = self.parameters(untied)
            rivals = (Shape(untied.layers, True, width) for width in maps if width > untied.maps)
            gaps = [(abs(self.parameters(tied) - size), tied) for tied in rivals]
            if gaps and min(gaps)[0] <= 0.01 * size:
                pairs.append((untied, min(gaps)[1]))
        return [pairs[index] for index in np.random.RandomState(0).permutation(len(pairs))[:count]]

    @property
    def _positions(self) -> int:
        height, width, _ = self.image_shape
        return (height // self.pool_size) * (width // self.pool_size)

    def _weights(self, maps: int) -> tuple[int, int, int]:
        """Of the stem, of one higher layer, and of all above the trunk."""
        features = self._positions * maps
        top = (features + self.classes) * self.embedding or features * self.classes
        return self.stem_size**2 * self.image_shape[2] * maps, 9 * maps**2, top
