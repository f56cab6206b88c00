"""A small trunk that trains in minutes on a laptop."""

from typing import Annotated

import flax.linen as nn
import jax

from multiverse_jax import rules
from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.layers.convolution import rectify
from multiverse_jax.layers.initializers import AFTER_RELU, FIRST_LAYER, UNDER_BATCH_NORM
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Trunk

# Each 3×3 layer's (filters as a multiple of `maps`, side of the max pool after it).
LAYERS = {"conv1": (1, 2), "conv2": (2, 2), "conv3": (4, 2), "conv4": (4, 1)}


class SmallConvNet(Trunk):
    """Four convolutions, each pooled, normalised and rectified, then an average over positions.

    Attributes:
        maps: Filters of the first layer. The others have two, four and four times as many.
        normalize: Whether each layer has a batch norm.
    """

    maps: Annotated[int, rules.SIZE] = 32
    normalize: bool = True

    layer_names = tuple(LAYERS)
    default_embedding = 100
    smallest_image = 8

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        x = images
        for name, (multiple, pool) in LAYERS.items():
            plain = FIRST_LAYER if x is images else AFTER_RELU
            init = UNDER_BATCH_NORM if self.normalize else plain
            x = self.conv(name, x, multiple * self.maps, 3, path, pool=pool, kernel_init=init)
            if self.normalize:
                norm = BatchNorm(self.copies.get(name, 1), name=f"{name}_norm")
                x = norm(x, train, path.get(name))
            x = rectify(x, self.convolution)
        return x.mean(axis=(1, 2))
