"""Trunks as users write them, with nested layers, batch norm and dropout."""

import math

import flax.linen as nn
import jax.numpy as jnp
from flax import nnx

import multiverse_jax as mv


class Block(nn.Module):
    width: int
    groups: int

    @nn.compact
    def __call__(self, x, train):
        x = nn.Conv(self.width, (3, 3), feature_group_count=self.groups, kernel_dilation=2)(x)
        return nn.gelu(nn.BatchNorm(use_running_average=not train, momentum=0.8)(x))


class LinenNet(nn.Module):
    widths: tuple[int, ...] = (6, 6)
    dropout: float = 0.2
    groups: int | None = 2
    activation: object = nn.sigmoid

    @nn.compact
    def __call__(self, images, train):
        x = images
        for index, width in enumerate(self.widths):
            x = Block(width, self.groups or 1 if index else 1)(x, train)
        x = nn.Dropout(self.dropout, deterministic=not train)(nn.avg_pool(x, (2, 2), (2, 2)))
        # The classifier has a layer of this name too.
        x = nn.Dense(5, name="head")(x.reshape(len(images), -1))
        return jnp.concatenate([nn.LayerNorm()(x), self.activation(x)], axis=-1)


class NNXNet(nnx.Module):
    def __init__(self, image_shape, *, rngs, width=6, dropout=0.2):
        height, across, channels = image_shape
        self.convs = nnx.List(
            [
                nnx.Conv(channels, width, (3, 3), strides=2, rngs=rngs),
                nnx.Conv(width, width, (3, 3), rngs=rngs),
            ]
        )
        self.norm = nnx.BatchNorm(width, momentum=0.8, rngs=rngs)
        self.dropout = nnx.Dropout(dropout, rngs=rngs)
        self.dense = nnx.Linear(height * across * width // 4, 10, use_bias=False, rngs=rngs)

    def __call__(self, images, train):
        x = nnx.relu(self.norm(self.convs[0](images)))
        x = self.dropout(x + self.convs[1](x))
        return self.dense(x.reshape(x.shape[0], -1))


class Residual(nn.Module):
    @nn.compact
    def __call__(self, z, train):
        change = nn.BatchNorm(not train, momentum=0.8)(nn.Dense(z.shape[-1])(z))
        self.sow("losses", "change", 1e-3 * jnp.square(change).mean())
        return z + nn.Dropout(0.1)(nn.relu(change), not train)


class LinenSteps(nn.Module):
    """A tied block with a loss of its own, whose every step is classified."""

    layers: int = 2
    tied: bool = True

    @nn.compact
    def __call__(self, images, train):
        x = nn.Dense(6, name="features")(images.reshape(images.shape[0], -1))
        stack = mv.RecursiveStack(self.layers, self.tied, block=Residual, inject=True)
        return stack.each_step(x, train)


class NNXResidual(nnx.Module):
    def __init__(self, features, *, rngs):
        self.dense = nnx.Linear(features, features, rngs=rngs)
        self.norm = nnx.BatchNorm(features, momentum=0.8, rngs=rngs)
        self.dropout = nnx.Dropout(0.1, rngs=rngs)

    def __call__(self, z):
        change = self.norm(self.dense(z))
        self.sow("losses", "change", 1e-3 * jnp.square(change).mean())
        return z + self.dropout(nnx.relu(change))


class NNXSteps(nnx.Module):
    def __init__(self, image_shape, *, rngs, layers=2, tied=True):
        self.stem = nnx.Linear(math.prod(image_shape), 6, rngs=rngs)
        self.stack = mv.nnx.RecursiveStack(
            6, layers, tied, block=NNXResidual, inject=True, rngs=rngs
        )

    def __call__(self, images, train):
        return self.stack.each_step(self.stem(images.reshape(images.shape[0], -1)))


class WithOurLayers(nn.Module):
    layers: int = 2

    def setup(self):
        self.stem = nn.WeightNorm(nn.Conv(4, (3, 3)))
        self.stack = mv.RecursiveStack(self.layers)
        self.gain = self.param("gain", nn.with_partitioning(nn.initializers.ones, ()), ())

    def __call__(self, images, train):
        return self.gain * self.stack(nn.relu(self.stem(images))).mean(axis=(1, 2))
