"""MobileNetV3-small (Howard et al. 2019) and MobileNetV4-conv-small (Qin et al. 2024)."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.layers.convolution import (
    convolve_depthwise,
    convolve_halving,
    is_tuned_batch,
    rectify,
)
from multiverse_jax.layers.multiverse import CONV_INIT
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Params, Trunk


class HalvingConv(nn.Module):
    maps: int
    convolution: str

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        kernel = self.param("kernel", CONV_INIT, (3, 3, x.shape[-1], self.maps), jnp.float32)
        return convolve_halving(x, kernel.astype(x.dtype), self.convolution)


class DepthwiseConv(nn.Module):
    size: int
    stride: int
    convolution: str

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = self.size, self.size, 1, x.shape[-1]
        kernel = self.param("kernel", CONV_INIT, shape, jnp.float32)
        return convolve_depthwise(x, kernel.astype(x.dtype), self.stride, self.convolution)


class MobileNet(Trunk):
    """What the MobileNets share: three kinds of convolution, each under a batch norm.

    Maps are padded evenly, as the pretrained weights had them. "SAME" would shift them.
    """

    # The top layer has two fifths to a half of the parameters, so fine-tuning leaves it out.
    top: bool = False

    residual = True

    @nn.nowrap
    def first_kernel(self, params: Params) -> jax.Array:
        return params["stem"]["kernel"][None]

    @nn.nowrap
    def halving(self, name: str, x: jax.Array, maps: int, train: bool) -> jax.Array:
        x = HalvingConv(maps, self.convolution, name=name)(x)
        return BatchNorm(name=f"{name}_norm")(x, train)

    @nn.nowrap
    def depthwise(self, name: str, x: jax.Array, size: int, stride: int, train: bool) -> jax.Array:
        x = DepthwiseConv(size, stride, self.convolution, name=name)(x)
        return BatchNorm(name=f"{name}_norm")(x, train)

    @nn.nowrap
    def pointwise(
        self, name: str, x: jax.Array, maps: int, train: bool, path: CopyPath
    ) -> jax.Array:
        x = self.conv(name, x, maps, 1, path, use_bias=False)
        return BatchNorm(self.copies.get(name, 1), name=f"{name}_norm")(x, train, path.get(name))


class V3Block(NamedTuple):
    """An inverted residual. A width of 0 leaves that part out."""

    expanded: int
    size: int
    stride: int
    squeezed: int
    maps: int
    hard_swish: bool = True


# Named by stage and place, from 0.
V3_BLOCKS = {
    "block00": V3Block(0, 3, 2, 8, 16, hard_swish=False),
    "block10": V3Block(72, 3, 2, 0, 24, hard_swish=False),
    "block11": V3Block(88, 3, 1, 0, 24, hard_swish=False),
    "block20": V3Block(96, 5, 2, 24, 40),
    "block21": V3Block(240, 5, 1, 64, 40),
    "block22": V3Block(240, 5, 1, 64, 40),
    "block30": V3Block(120, 5, 1, 32, 48),
    "block31": V3Block(144, 5, 1, 40, 48),
    "block40": V3Block(288, 5, 2, 72, 96),
    "block41": V3Block(576, 5, 1, 144, 96),
    "block42": V3Block(576, 5, 1, 144, 96),
}


class MobileNetV3Small(MobileNet):
    """A strided stem, eleven inverted residuals, 576 maps, then an average over positions.

    Attributes:
        top: Whether it ends in the wide layer on which ImageNet's classifier stands.
    """

    layer_names = (*(f"{name}_project" for name in V3_BLOCKS), "last")

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        x = nn.hard_swish(self.halving("stem", images, 16, train))
        for name, block in V3_BLOCKS.items():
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


class V4Block(NamedTuple):
    """A universal inverted bottleneck. A size of 0 leaves that depthwise convolution out."""

    first_size: int
    expanded: int
    size: int
    stride: int
    maps: int


# The maps of each early stage's strided 3×3 layer, and of the 1×1 layer after it.
V4_EARLY_STAGES = ((32, 32), (96, 64))
# Named by stage and place, from 0.
V4_BLOCKS = {
    "block20": V4Block(5, 192, 5, 2, 96),
    **{f"block2{place}": V4Block(0, 192, 3, 1, 96) for place in (1, 2, 3, 4)},
    "block25": V4Block(3, 384, 0, 1, 96),
    "block30": V4Block(3, 576, 3, 2, 128),
    "block31": V4Block(5, 512, 5, 1, 128),
    "block32": V4Block(0, 512, 5, 1, 128),
    "block33": V4Block(0, 384, 5, 1, 128),
    "block34": V4Block(0, 512, 3, 1, 128),
    "block35": V4Block(0, 512, 3, 1, 128),
}


class MobileNetV4ConvSmall(MobileNet):
    """Five plain convolutions, twelve bottlenecks, 960 maps, then an average over positions.

    Attributes:
        top: Whether it ends in the wide layer on which ImageNet's classifier stands.
    """

    layer_names = (*(f"{name}_project" for name in V4_BLOCKS), "last")

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        def early_stages(net: MobileNet, _: None, x: jax.Array) -> tuple[None, jax.Array]:
            x = nn.relu(net.halving("stem", x, 32, train))
            for stage, (wide, maps) in enumerate(V4_EARLY_STAGES):
                x = nn.relu(net.halving(f"block{stage}0", x, wide, train))
                x = nn.relu(net.pointwise(f"block{stage}1", x, maps, train, path))
            return None, x

        if train or self.is_initializing() or not is_tuned_batch(images, self.convolution):
            _, x = early_stages(self, None, images)
        else:
            # Fixed statistics leave the images independent, and one's large maps fit the cache.
            one_by_one = nn.scan(
                early_stages, variable_broadcast=True, check_constancy_invariants=False
            )
            x = one_by_one(self, None, images[:, None])[1][:, 0]
        for name, block in V4_BLOCKS.items():
            z = x
            if block.first_size:
                z = self.depthwise(f"{name}_first", z, block.first_size, 1, train)
            z = nn.relu(self.pointwise(f"{name}_expand", z, block.expanded, train, path))
            if block.size:
                z = nn.relu(self.depthwise(f"{name}_depthwise", z, block.size, block.stride, train))
            z = self.pointwise(f"{name}_project", z, block.maps, train, path)
            x = x + z if block.stride == 1 else z
        x = rectify(self.pointwise("last", x, 960, train, path), self.convolution)
        if self.top:
            x = nn.relu(
                self.pointwise("top", x.mean(axis=(1, 2), keepdims=True), 1280, train, path)
            )
        return x.mean(axis=(1, 2))
