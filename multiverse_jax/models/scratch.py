"""The "scratch" face network of Yi et al., as in Littwin and Wolf, Table III."""

from typing import Annotated

import flax.linen as nn
import jax

from multiverse_jax import rules
from multiverse_jax.layers.initializers import AFTER_RELU, FIRST_LAYER
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Trunk

# Each 3×3 layer's (filters, side of the max pool after it).
LAYERS = {
    "conv11": (32, 1),
    "conv12": (64, 2),
    "conv21": (64, 1),
    "conv22": (128, 2),
    "conv31": (96, 1),
    "conv32": (192, 2),
    "conv41": (128, 1),
    "conv42": (256, 2),
    "conv51": (160, 1),
    "conv52": (320, 1),
}


class ScratchNet(Trunk):
    """Five pairs of convolutions with max pooling between them, an average, and dropout."""

    dropout: Annotated[float, rules.FRACTION] = 0.3

    layer_names = tuple(LAYERS)
    default_embedding = 320
    smallest_image = 16

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        x = images
        for name, (filters, pool) in LAYERS.items():
            init = FIRST_LAYER if x is images else AFTER_RELU
            x = nn.relu(self.conv(name, x, filters, 3, path, pool=pool, kernel_init=init))
        return self.drop(x.mean(axis=(1, 2)), self.dropout, train)
