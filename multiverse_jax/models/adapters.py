"""A plain linen or NNX module of the user's, made to keep the contract of a trunk.

Its variables lie directly under "trunk", with the names that they have in the module.
"""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax

from multiverse_jax.errors import UserError
from multiverse_jax.layers.convolution import choosing
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Params, Trunk


class Adapter(Trunk):
    """Nothing is known of the module's layers, so whatever needs them is left out.

    Attributes:
        module: The user's class, whose instances are called as `module(images, train)`.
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
            features = self.run(images, train)
        shape: Any = getattr(features, "shape", ())
        if len(shape) != 2 or shape[0] != images.shape[0] or not shape[1]:
            raise UserError(
                f"The trunk {self.module.__name__} must give features (N, D), but gives "
                f"{shape or type(features).__name__} for images {images.shape}. "
                "Average its maps over positions, or flatten them."
            )
        return features

    @nn.nowrap
    def run(self, images: jax.Array, train: bool) -> Any:
        raise NotImplementedError


class LinenAdapter(Adapter):
    @nn.nowrap
    def run(self, images: jax.Array, train: bool) -> Any:
        module = self.module(**self.fields)
        nn.share_scope(self, module)
        return module(images, train)
