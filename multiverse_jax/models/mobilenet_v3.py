"""MobileNetV3-small (Howard et al. 2019)."""

from typing import NamedTuple

import flax.linen as nn
import jax

from multiverse_jax.models.mobilenet import MobileNet
from multiverse_jax.models.trunk import AVERAGED, CopyPath


class Block(NamedTuple):
    """An inverted residual. A width of 0 leaves that part out."""

    expanded: int
    size: int
    stride: int
    squeezed: int
    maps: int
    hard_swish: bool = True


# Named by stage and place, from 0.
BLOCKS = {
    "block00": Block(0, 3, 2, 8, 16, hard_swish=False),
    "block10": Block(72, 3, 2, 0, 24, hard_swish=False),
    "block11": Block(88, 3, 1, 0, 24, hard_swish=False),
    "block20": Block(96, 5, 2, 24, 40),
    "block21": Block(240, 5, 1, 64, 40),
    "block22": Block(240, 5, 1, 64, 40),
    "block30": Block(120, 5, 1, 32, 48),
    "block31": Block(144, 5, 1, 40, 48),
    "block40": Block(288, 5, 2, 72, 96),
    "block41": Block(576, 5, 1, 144, 96),
    "block42": Block(576, 5, 1, 144, 96),
}


class MobileNetV3Small(MobileNet):
    """A strided stem, eleven inverted residuals, 576 maps, then an average over positions."""

    layer_names = (*(f"{name}_project" for name in BLOCKS), "last")

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        x = nn.hard_swish(self.halving("stem", images, 16, train))
        for name, block in BLOCKS.items():
            activate, z = nn.hard_swish if block.hard_swish else nn.relu, x
            if block.expanded:
                z = activate(self.pointwise(f"{name}_expand", z, block.expanded, train, path))
            z = activate(self.depthwise(f"{name}_depthwise", z, block.size, block.stride, train))
            if block.squeezed:
                means = z.mean(axis=(1, 2), keepdims=True)
                few = nn.relu(self.conv(f"{name}_squeeze", means, block.squeezed, 1, path))
                z *= nn.hard_sigmoid(self.conv(f"{name}_excite", few, z.shape[-1], 1, path))
            z = self.pointwise(f"{name}_project", z, block.maps, train, path)
            x = x + z if block.stride == 1 and block.maps == x.shape[-1] else z
        x = nn.hard_swish(self.pointwise("last", x, 576, train, path))
        if self.top:
            x = nn.hard_swish(self.conv("top", x.mean(axis=(1, 2), keepdims=True), 1024, 1, path))
        return x.mean(axis=(1, 2))
