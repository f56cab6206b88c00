"""ResNet-18 (He et al. 2016), the trunk of the pretrained weights."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.layers.pooling import max_pool
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Params, Trunk

# Each residual block's (filters, stride).
BLOCKS = {
    f"block{stage}{index}": (filters, 2 if stage > 1 and index == 1 else 1)
    for stage, filters in enumerate((64, 128, 256, 512), start=1)
    for index in (1, 2)
}


class ResNet18(Trunk):
    """A strided stem, eight residual blocks, then an average over positions."""

    layer_names = tuple(f"{block}_conv2" for block in BLOCKS)
    residual = True

    @nn.nowrap
    def first_kernel(self, params: Params) -> jax.Array:
        return params["stem"]["kernel"][None]

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        def layer(name: str, x: jax.Array, filters: int, size: int, stride: int) -> jax.Array:
            if stride == 1:
                x = self.conv(name, x, filters, size, path)
            else:
                # Even padding, as the pretrained weights had. "SAME" would shift the maps.
                x = nn.Conv(
                    filters, (size, size), stride, size // 2, dtype=x.dtype, name=name,
                    kernel_init=nn.initializers.he_normal(),
                )(x)  # fmt: skip
            norm = BatchNorm(self.copies.get(name, 1), name=f"{name}_norm")
            return norm(x, train, path.get(name))

        x = nn.relu(layer("stem", images, 64, 7, 2))
        x = max_pool(jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), window=3, stride=2)
        for block, (filters, stride) in BLOCKS.items():
            change = nn.relu(layer(f"{block}_conv1", x, filters, 3, stride))
            change = layer(f"{block}_conv2", change, filters, 3, 1)
            shortcut = x if stride == 1 else layer(f"{block}_shortcut", x, filters, 1, stride)
            x = nn.relu(shortcut + change)
        return x.mean(axis=(1, 2))
