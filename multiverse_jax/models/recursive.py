"""The trunks that apply one kernel many times: that of Eigen et al., and three built on it."""

from typing import Annotated, Any, ClassVar

import flax.linen as nn
import jax

from multiverse_jax import rules
from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.layers.convolution import rectify
from multiverse_jax.layers.initializers import UNDER_BATCH_NORM, identity
from multiverse_jax.layers.pooling import unit_length
from multiverse_jax.layers.recursive import RecursiveStack, pyramid_stack
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Params, Trunk

STACK_INITS: dict[str, nn.initializers.Initializer] = {
    "identity": identity,
    "gaussian": nn.initializers.variance_scaling(2, "fan_in", "normal"),
}


class RecursiveConvNet(Trunk):
    """A pooled stem, then L layers of M maps, then an L2 normalisation of each pixel.

    This is the network of Eigen et al., Section 2.1.

    Attributes:
        maps: M, the number of feature maps in each layer.
        layers: L, the number of 3×3 layers after the stem, up to 128.
        tied: Whether the layers after the stem share one kernel and bias.
        stem_size: Side of the first layer's filters.
        pool_size: Side of the first layer's max-pooling windows.
        stem_std: Standard deviation of the first layer's initial weights. The paper has 0.1 for
            CIFAR-10 and 0.001 for SVHN.
        stack_init: How the 3×3 layers start: "identity", or "gaussian" with variance 2 / (9 M).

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
        copies, init = self.copies.get("stack", 1), STACK_INITS[self.stack_init]
        stack = RecursiveStack(self.layers, self.tied, copies, init, self.convolution, name="stack")
        z = stack(nn.relu(z), path.get("stack"))
        return unit_length(z).reshape(z.shape[0], -1)


class CompactNet(Trunk):
    """A pooled stem, one 3×3 kernel used at several resolutions, then an average over positions.

    Its steps are residual and have batch norms, as in the net of Coiffier et al.

    Attributes:
        maps: M, the number of feature maps in each layer.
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


class MicroNet(Trunk):
    """Narrow steps of one 3×3 kernel on large maps, then wide steps of another on small maps.

    It is made for microcontrollers. The large maps decide the working memory, so there are few of
    them. The wide kernel decides the size of the file, so all the later steps share it.

    Attributes:
        maps: Feature maps of the wide steps.
        early_maps: Feature maps of the stem and the narrow steps.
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

    layer_names: ClassVar[tuple[str, ...]] = ("stem", "early", "widen", "stack")
    residual = True

    @property
    def smallest_image(self) -> int:
        return 2 ** (1 + len(self.steps))

    @property
    def stacked_layers(self) -> tuple[str, ...]:
        return () if self.tied else ("early", "stack")

    @nn.nowrap
    def kernels_in_order(self, params: Params) -> list[jax.Array]:
        depths, kernels = {"early": self.early_steps, "stack": sum(self.steps)}, []
        for name in self.layer_names:
            kernel = params[name]["kernel"]
            kernels += [*kernel] if name in self.stacked_layers else [kernel] * depths.get(name, 1)
        return kernels

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        z = self.layer("stem", images, self.early_maps, 3, train, path, pool=2)
        return self.stacks(z, train, path).mean(axis=(1, 2))

    @nn.nowrap
    def layer(
        self, name: str, x: jax.Array, maps: int, size: int, train: bool, path: CopyPath, **how: Any
    ) -> jax.Array:
        """A convolution of its own, a batch norm and a ReLU."""
        x = self.conv(name, x, maps, size, path, kernel_init=UNDER_BATCH_NORM, **how)
        norm = BatchNorm(self.copies.get(name, 1), name=f"{name}_norm")
        return rectify(norm(x, train, path.get(name)), self.convolution)

    @nn.nowrap
    def stacks(self, z: jax.Array, train: bool, path: CopyPath) -> jax.Array:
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

        z = stack("early", z, (self.early_steps,))
        z = self.layer("widen", z, self.maps, 1, train, path, pool=2)
        return stack("stack", z, self.steps)


class StridedNet(MicroNet):
    """The micro trunk for photos: two strided layers under its steps, and a wide 1×1 layer above.

    The strides let it see four times the pixels for the same work. The wide layer gives a new head
    many features to choose from, and costs little on the last, small maps.

    Attributes:
        maps: Feature maps of the wide steps.
        early_maps: Feature maps of the narrow steps. The first layer has half as many.
        early_steps: How often the narrow kernel is applied, at a quarter of the image's resolution.
        steps: How often the wide kernel is applied at each resolution. The first is an eighth of
            the image's, and each is half the one before.
        tied: Whether the steps of each width share one kernel and bias.
        top_maps: Feature maps of the last layer, whose averages are the features.
    """

    maps: Annotated[int, rules.SIZE] = 80
    early_steps: Annotated[int, rules.whole(1, 32)] = 1
    steps: Annotated[tuple[int, ...], rules.STEPS] = (2, 3)
    top_maps: Annotated[int, rules.SIZE] = 256

    layer_names = ("stem", "reduce", "early", "widen", "stack", "top")

    @property
    def smallest_image(self) -> int:
        return 2 * super().smallest_image

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        z = self.layer("stem", images, -(-self.early_maps // 2), 3, train, path, strides=2)
        z = self.layer("reduce", z, self.early_maps, 3, train, path, strides=2)
        z = self.layer("top", self.stacks(z, train, path), self.top_maps, 1, train, path)
        return z.mean(axis=(1, 2))
