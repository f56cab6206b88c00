"""The recursive net with residual steps, batch norm and pooling, as in Coiffier et al.'s."""

from typing import Annotated

import flax.linen as nn
import jax

from multiverse_jax import rules
from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.layers.convolution import rectify
from multiverse_jax.layers.initializers import UNDER_BATCH_NORM
from multiverse_jax.layers.pyramid import pyramid_stack
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Params, Trunk


class CompactNet(Trunk):
    """A pooled stem, one 3×3 kernel used at several resolutions, then an average over positions.

    Attributes:
        maps: M.
        steps: How often the kernel is applied at each resolution. The first is half the image's,
            and each is half the one before.
        tied: Whether all steps share one kernel and bias.
        residual: Whether a step adds to its input.
        normalize: Whether each step has a batch norm of its own.
    """

    maps: Annotated[int, rules.SIZE] = 96
    steps: Annotated[tuple[int, ...], rules.STEPS] = (1, 3, 3)
    tied: bool = True
    residual: bool = True
    normalize: bool = True

    layer_names = ("stem", "stack")

    @property
    def smallest_image(self) -> int:
        return 2 ** len(self.steps)

    @property
    def stacked_layers(self) -> tuple[str, ...]:
        return () if self.tied else ("stack",)

    @nn.nowrap
    def kernels_in_order(self, params: Params) -> list[jax.Array]:
        stem, stack = params["stem"]["kernel"], params["stack"]["kernel"]
        return [stem, *([stack] * sum(self.steps) if self.tied else stack)]

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        z = self.conv("stem", images, self.maps, 3, path, pool=2, kernel_init=UNDER_BATCH_NORM)
        z = BatchNorm(self.copies.get("stem", 1), name="stem_norm")(z, train, path.get("stem"))
        z = pyramid_stack(
            rectify(z, self.convolution),
            self.steps,
            tied=self.tied,
            name="stack",
            copies=self.copies.get("stack", 1),
            copy=path.get("stack"),
            residual=self.residual,
            normalize=self.normalize,
            convolution=self.convolution,
            train=train,
        )
        return z.mean(axis=(1, 2))
