"""The trunks that are a plain chain of convolutions: Littwin and Wolf's two, and a small one."""

from typing import Annotated

import flax.linen as nn
import jax

from multiverse_jax import rules
from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.layers.convolution import rectify
from multiverse_jax.layers.initializers import AFTER_RELU, FIRST_LAYER, UNDER_BATCH_NORM
from multiverse_jax.layers.pooling import max_pool
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Trunk

# Each layer's (filter size, filters). The table gives Conv23 100 filters but feeds 192 on.
NIN_BLOCKS = (
    {"conv11": (5, 192), "conv12": (1, 160), "conv13": (1, 96)},
    {"conv21": (5, 192), "conv22": (1, 192), "conv23": (1, 192)},
    {"conv31": (3, 192), "conv32": (1, 192), "conv33": (1, 100)},
)


class NetworkInNetwork(Trunk):
    """The modified Network in Network of Littwin and Wolf, Table II.

    It has three blocks with max pooling and dropout between them, then an average over positions.

    Attributes:
        dropout: The share of values that training drops after each pool.
    """

    dropout: Annotated[float, rules.FRACTION] = 0.5

    layer_names = tuple(name for block in NIN_BLOCKS for name in block)
    default_embedding = 100
    smallest_image = 7

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        x = images
        for block in NIN_BLOCKS:
            for name, (size, filters) in block.items():
                init = FIRST_LAYER if x is images else AFTER_RELU
                x = nn.relu(self.conv(name, x, filters, size, path, kernel_init=init))
            if block is not NIN_BLOCKS[-1]:
                x = self.drop(max_pool(x, window=3, stride=2), self.dropout, train)
        return x.mean(axis=(1, 2))


# Each 3×3 layer's (filters, side of the max pool after it).
SCRATCH_LAYERS = {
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
    """The "scratch" face network of Yi et al., as in Littwin and Wolf, Table III.

    It has five pairs of convolutions with max pooling between them, an average, and dropout.

    Attributes:
        dropout: The share of the features that training drops.
    """

    dropout: Annotated[float, rules.FRACTION] = 0.3

    layer_names = tuple(SCRATCH_LAYERS)
    default_embedding = 320
    smallest_image = 16

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        x = images
        for name, (filters, pool) in SCRATCH_LAYERS.items():
            init = FIRST_LAYER if x is images else AFTER_RELU
            x = nn.relu(self.conv(name, x, filters, 3, path, pool=pool, kernel_init=init))
        return self.drop(x.mean(axis=(1, 2)), self.dropout, train)


# Each 3×3 layer's (filters as a multiple of `maps`, side of the max pool after it).
SMALL_LAYERS = {"conv1": (1, 2), "conv2": (2, 2), "conv3": (4, 2), "conv4": (4, 1)}


class SmallConvNet(Trunk):
    """Four convolutions, each pooled, normalised and rectified, then an average over positions.

    Attributes:
        maps: Filters of the first layer. The others have two, four and four times as many.
        normalize: Whether each layer has a batch norm.
    """

    maps: Annotated[int, rules.SIZE] = 32
    normalize: bool = True

    layer_names = tuple(SMALL_LAYERS)
    default_embedding = 100
    smallest_image = 8

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        x = images
        for name, (multiple, pool) in SMALL_LAYERS.items():
            plain = FIRST_LAYER if x is images else AFTER_RELU
            init = UNDER_BATCH_NORM if self.normalize else plain
            x = self.conv(name, x, multiple * self.maps, 3, path, pool=pool, kernel_init=init)
            if self.normalize:
                norm = BatchNorm(self.copies.get(name, 1), name=f"{name}_norm")
                x = norm(x, train, path.get(name))
            x = rectify(x, self.convolution)
        return x.mean(axis=(1, 2))
