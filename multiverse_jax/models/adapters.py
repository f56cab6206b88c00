"""A plain linen or NNX module of the user's, made to keep the contract of a trunk.

Its variables lie directly under "trunk", with the names that they have in the module.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import flax.linen as nn
import jax

from multiverse_jax.errors import UserError
from multiverse_jax.layers.convolution import choosing
from multiverse_jax.models.trunk import (
    AVERAGED,
    EARLIER_STEPS,
    CopyPath,
    Params,
    Trunk,
    at_least_float32,
)


class Adapter(Trunk):
    """Nothing is known of the module's layers, so whatever needs them is left out.

    Attributes:
        module: The user's class, whose instances are called as `module(images, train)`. They
            give features, or a list with the features of each step.
        fields: Its arguments.
    """

    module: type
    fields: Mapping[str, Any]

    # Flax's own batch norm and dropout would take each device's share for the whole batch.
    takes_shares = False

    @staticmethod
    def fan_in_axes(kernel: jax.Array) -> tuple[int, ...]:
        return tuple(range(kernel.ndim - 1))

    @nn.nowrap
    def kernels_in_order(self, params: Params) -> None:
        return None

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        with choosing(self.convolution):
            given = self.run(images, train)
        steps = given if isinstance(given, list) and given else [given]
        self._check_features(steps, images)
        if self.is_mutable_collection(EARLIER_STEPS):
            self.put_variable(EARLIER_STEPS, "features", tuple(map(at_least_float32, steps[:-1])))
        return steps[-1]

    @nn.nowrap
    def _check_features(self, steps: Sequence[Any], images: jax.Array) -> None:
        name = self.module.__name__
        for features in steps:
            shape: Any = getattr(features, "shape", ())
            if len(shape) != 2 or shape[0] != images.shape[0] or not shape[1]:
                raise UserError(
                    f"The trunk {name} must give features (N, D), or a list with those of each "
                    f"step, but gives {shape or type(features).__name__} for images "
                    f"{images.shape}. Average its maps over positions, or flatten them."
                )
        if len(set(widths := [features.shape[1] for features in steps])) > 1:
            raise UserError(
                f"The steps of {name} share one head, so their features must be equally wide, "
                f"not {widths}."
            )

    @nn.nowrap
    def run(self, images: jax.Array, train: bool) -> Any:
        raise NotImplementedError


class LinenAdapter(Adapter):
    @nn.nowrap
    def run(self, images: jax.Array, train: bool) -> Any:
        module = self.module(**self.fields)
        nn.share_scope(self, module)
        return module(images, train)
