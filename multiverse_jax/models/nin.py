"""The modified Network in Network of Littwin and Wolf, Table II."""

from typing import Annotated

import flax.linen as nn
import jax

from multiverse_jax import rules
from multiverse_jax.layers.initializers import AFTER_RELU, FIRST_LAYER
from multiverse_jax.layers.pooling import max_pool
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Trunk

# Each layer's (filter size, filters). The table gives Conv23 100 filters but feeds 192 on.
BLOCKS = (
    {"conv11": (5, 192), "conv12": (1, 160), "conv13": (1, 96)},
    {"conv21": (5, 192), "conv22": (1, 192), "conv23": (1, 192)},
    {"conv31": (3, 192), "conv32": (1, 192), "conv33": (1, 100)},
)


class NetworkInNetwork(Trunk):
    """Three blocks with max pooling and dropout between them, then an average over positions."""

    dropout: Annotated[float, rules.FRACTION] = 0.5

    layer_names = tuple(name for block in BLOCKS for name in block)
    default_embedding = 100
    smallest_image = 7

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        x = images
        for block in BLOCKS:
            for name, (size, filters) in block.items():
                init = FIRST_LAYER if x is images else AFTER_RELU
                x = nn.relu(self.conv(name, x, filters, size, path, kernel_init=init))
            if block is not BLOCKS[-1]:
                x = self.drop(max_pool(x, window=3, stride=2), self.dropout, train)
        return x.mean(axis=(1, 2))
