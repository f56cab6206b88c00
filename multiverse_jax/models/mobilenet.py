"""What the MobileNets share: their three kinds of convolution, each under a batch norm."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.layers.convolution import convolve_depthwise, convolve_halving
from multiverse_jax.layers.functions import CONV_INIT
from multiverse_jax.models.trunk import CopyPath, Params, Trunk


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
    """Maps are padded evenly, as the pretrained weights had them. "SAME" would shift them.

    Attributes:
        top: Whether it ends in the wide layer on which ImageNet's classifier stands. That layer has
            two fifths to a half of the parameters, and fine-tuning leaves it out.
    """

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
