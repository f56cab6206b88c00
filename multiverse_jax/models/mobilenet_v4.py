"""MobileNetV4-conv-small (Qin et al. 2024)."""

from typing import NamedTuple

import flax.linen as nn
import jax

from multiverse_jax.models.mobilenet import MobileNet
from multiverse_jax.models.trunk import AVERAGED, CopyPath


class Block(NamedTuple):
    """A universal inverted bottleneck. A size of 0 leaves that depthwise convolution out."""

    first_size: int
    expanded: int
    size: int
    stride: int
    maps: int


# The maps of each early stage's strided 3×3 layer, and of the 1×1 layer after it.
EARLY_STAGES = ((32, 32), (96, 64))
# Named by stage and place, from 0.
BLOCKS = {
    "block20": Block(5, 192, 5, 2, 96),
    **{f"block2{place}": Block(0, 192, 3, 1, 96) for place in (1, 2, 3, 4)},
    "block25": Block(3, 384, 0, 1, 96),
    "block30": Block(3, 576, 3, 2, 128),
    "block31": Block(5, 512, 5, 1, 128),
    "block32": Block(0, 512, 5, 1, 128),
    "block33": Block(0, 384, 5, 1, 128),
    "block34": Block(0, 512, 3, 1, 128),
    "block35": Block(0, 512, 3, 1, 128),
}


class MobileNetV4ConvSmall(MobileNet):
    """Five plain convolutions, twelve bottlenecks, 960 maps, then an average over positions."""

    layer_names = (*(f"{name}_project" for name in BLOCKS), "last")

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        x = nn.relu(self.halving("stem", images, 32, train))
        for stage, (wide, maps) in enumerate(EARLY_STAGES):
            x = nn.relu(self.halving(f"block{stage}0", x, wide, train))
            x = nn.relu(self.pointwise(f"block{stage}1", x, maps, train, path))
        for name, block in BLOCKS.items():
            z = x
            if block.first_size:
                z = self.depthwise(f"{name}_first", z, block.first_size, 1, train)
            z = nn.relu(self.pointwise(f"{name}_expand", z, block.expanded, train, path))
            if block.size:
                z = nn.relu(self.depthwise(f"{name}_depthwise", z, block.size, block.stride, train))
            z = self.pointwise(f"{name}_project", z, block.maps, train, path)
            x = x + z if block.stride == 1 else z
        x = nn.relu(self.pointwise("last", x, 960, train, path))
        if self.top:
            x = nn.relu(
                self.pointwise("top", x.mean(axis=(1, 2), keepdims=True), 1280, train, path)
            )
        return x.mean(axis=(1, 2))
