"""The network of Eigen et al., Section 2.1."""

from typing import Annotated

import flax.linen as nn
import jax

from multiverse_jax import rules
from multiverse_jax.layers.copies import identity
from multiverse_jax.layers.pooling import unit_length
from multiverse_jax.layers.recursive import recursive_stack
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Params, Trunk

STACK_INITS: dict[str, nn.initializers.Initializer] = {
    "identity": identity,
    "gaussian": nn.initializers.variance_scaling(2, "fan_in", "normal"),
}


class RecursiveConvNet(Trunk):
    """A pooled stem, then L layers of M maps, then an L2 normalisation of each pixel.

    Attributes:
        maps: M.
        layers: L, the number of 3×3 layers after the stem.
        tied: Whether those layers share one kernel and bias.
        stem_size: Side of the first layer's filters.
        pool_size: Side of its max-pooling windows.
        stem_std: Standard deviation of its initial weights: 0.1 for CIFAR-10 and 0.001 for SVHN.
        stack_init: "identity", or "gaussian" with variance 2 / (9 M).

    >>> trunk = RecursiveConvNet(maps=16, layers=8, tied=True)
    >>> images = jax.numpy.ones((2, 32, 32, 3))
    >>> variables = trunk.init(jax.random.key(0), images)
    >>> trunk.apply(variables, images).shape
    (2, 1024)
    """

    maps: Annotated[int, rules.SIZE] = 32
    layers: Annotated[int, rules.LAYERS] = 4
    tied: bool = True
    stem_size: Annotated[int, rules.whole(1, 64)] = 8
    pool_size: Annotated[int, rules.whole(1, 64)] = 4
    stem_std: Annotated[float, rules.POSITIVE] = 0.1
    stack_init: Annotated[str, rules.one_of(*STACK_INITS)] = "identity"

    layer_names = ("stem", "stack")

    @property
    def smallest_image(self) -> int:
        return self.pool_size

    @property
    def stacked_layers(self) -> tuple[str, ...]:
        return () if self.tied else ("stack",)

    @nn.nowrap
    def kernels_in_order(self, params: Params) -> list[jax.Array]:
        stem, stack = params["stem"]["kernel"], params["stack"]["kernel"]
        return [stem, *([stack] * self.layers if self.tied else stack)]

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        gaussian = nn.initializers.normal(self.stem_std)
        # Rectifying after the pool gives the paper's Z¹, since both are monotonic.
        z = self.conv(
            "stem",
            images,
            self.maps,
            self.stem_size,
            path,
            pool=self.pool_size,
            kernel_init=gaussian,
        )
        z = recursive_stack(
            nn.relu(z),
            self.layers,
            tied=self.tied,
            name="stack",
            copies=self.copies.get("stack", 1),
            copy=path.get("stack"),
            kernel_init=STACK_INITS[self.stack_init],
            convolution=self.convolution,
        )
        return unit_length(z).reshape(z.shape[0], -1)
