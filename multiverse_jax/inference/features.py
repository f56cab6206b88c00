"""What a frozen trunk made of some images, which stands in for them so that it is computed once."""

import dataclasses

import numpy as np

from multiverse_jax.data.dataset import Split


@dataclasses.dataclass(frozen=True, eq=False)
class Features:
    """Given to a model in place of images, these go straight to the layers above its trunk."""

    values: np.ndarray  # float32 (N, D)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class FeaturedSplit(Split):
    features: np.ndarray

    def spread(self, most: int) -> "FeaturedSplit":
        sample = Split(self.features, self.labels).spread(most)
        images = super().spread(most).images
        return FeaturedSplit(images, sample.labels, features=sample.images)


def inputs_of(split: Split) -> np.ndarray | Features:
    """What a model is given for these images."""
    return Features(split.features) if isinstance(split, FeaturedSplit) else split.images
