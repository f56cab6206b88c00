"""A tied net for microcontrollers, where both the file and the working memory are scarce."""

from typing import Annotated

import flax.linen as nn
import jax

from multiverse_jax import rules
from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.layers.convolution import rectify
from multiverse_jax.layers.initializers import UNDER_BATCH_NORM
from multiverse_jax.layers.pyramid import pyramid_stack
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Params, Trunk


class MicroNet(Trunk):
    """Narrow steps of one 3×3 kernel on large maps, then wide steps of another on small maps.

    The large maps decide the working memory, so there are few of them. The wide kernel decides the
    size of the file, so all the later steps share it.

    Attributes:
        maps: Of the wide steps.
        early_maps: Of the stem and the narrow steps.
        early_steps: How often the narrow kernel is applied, at half the image's resolution.
        steps: How often the wide kernel is applied at each resolution. The first is a quarter of
            the image's, and each is half the one before.
        tied: Whether the steps of each width share one kernel and bias.
    """

    maps: Annotated[int, rules.SIZE] = 64
    early_maps: Annotated[int, rules.SIZE] = 32
    early_steps: Annotated[int, rules.whole(1, 32)] = 3
    steps: Annotated[tuple[int, ...], rules.STEPS] = (4, 2)
    tied: bool = True

    layer_names = ("stem", "early", "widen", "stack")
    residual = True

    @property
    def smallest_image(self) -> int:
        return 2 ** (1 + len(self.steps))

    @property
    def stacked_layers(self) -> tuple[str, ...]:
        return () if self.tied else ("early", "stack")

    @nn.nowrap
    def kernels_in_order(self, params: Params) -> list[jax.Array]:
        stem, early, widen, stack = (params[name]["kernel"] for name in self.layer_names)
        if self.tied:
            early, stack = [early] * self.early_steps, [stack] * sum(self.steps)
        return [stem, *early, widen, *stack]

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        def halving(name: str, x: jax.Array, maps: int, size: int) -> jax.Array:
            x = self.conv(name, x, maps, size, path, pool=2, kernel_init=UNDER_BATCH_NORM)
            norm = BatchNorm(self.copies.get(name, 1), name=f"{name}_norm")
            return rectify(norm(x, train, path.get(name)), self.convolution)

        def stack(name: str, x: jax.Array, steps: tuple[int, ...]) -> jax.Array:
            return pyramid_stack(
                x,
                steps,
                tied=self.tied,
                name=name,
                copies=self.copies.get(name, 1),
                copy=path.get(name),
                residual=True,
                normalize=True,
                convolution=self.convolution,
                train=train,
            )

        z = halving("stem", images, self.early_maps, 3)
        z = stack("early", z, (self.early_steps,))
        z = halving("widen", z, self.maps, 1)
        return stack("stack", z, self.steps).mean(axis=(1, 2))
