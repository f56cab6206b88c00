"""The contract of a trunk: what the classifier, the optimiser and the report ask of one."""

import numbers
from collections.abc import Mapping
from typing import Any, ClassVar

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import traverse_util
from flax.core import FrozenDict

from multiverse_jax.errors import UserError
from multiverse_jax.layers import batch
from multiverse_jax.layers.multiverse import Copy, MultiverseConv

Params = Mapping[str, Any]
# Layer name to the copy that it uses. A layer that is not named uses its averaged weights.
CopyPath = Mapping[str, Copy]
AVERAGED: CopyPath = FrozenDict()
# The classifier's own layers, from the input up.
ABOVE_TRUNK = ("embedding", "head")
# The collections in which a trunk hands the train step more than its features: scalars to add to
# the loss, and the features of its steps before the last, which are classified too.
LOSSES, EARLIER_STEPS = "losses", "earlier_steps"


class Trunk(nn.Module, kw_only=True):
    """Images (N, H, W, C) to features (N, D), called as `trunk(images, train, path)`.

    A subclass's own fields are its config fields. `Annotated[int, rule]` narrows what one takes.

    Attributes:
        copies: Layer name to k, for the layers that have copies.
        convolution: "auto" for the fastest path on this backend, or "reference" for `lax.conv`.
    """

    copies: Mapping[str, int] = FrozenDict()
    convolution: str = "auto"

    # The convolutions that can have copies, from the input up.
    layer_names: ClassVar[tuple[str, ...]] = ()
    # Width of the linear embedding that goes on top by default; 0 for none.
    default_embedding: ClassVar[int] = 0
    # Whether it can be given one device's share of a batch, as the layers in `layers.batch` can.
    takes_shares: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if not isinstance(self.copies, Mapping) or self.copies.keys() - set(self.layer_names):
            raise UserError(
                f"copies must map layers to their k, not {self.copies!r}. "
                f"The layers are {', '.join(self.layer_names)}."
            )
        super().__post_init__()

    @property
    def smallest_image(self) -> int:
        """The shortest side that leaves a pixel after all pooling."""
        return 1

    @property
    def stacked_layers(self) -> tuple[str, ...]:
        """The layers whose weights have an axis for depth, in front of that for copies."""
        return ()

    @staticmethod
    def fan_in_axes(kernel: jax.Array) -> tuple[int, ...]:
        """The axes of any of its kernels that feed one output."""
        return -4, -3, -2

    @nn.nowrap
    def kernels_in_order(self, params: Params) -> list[jax.Array] | None:
        """The kernels (k, ...) that an image passes through, or None if they are not known."""
        return [params[name]["kernel"] for name in self.layer_names]

    @nn.nowrap
    def first_kernel(self, params: Params) -> jax.Array:
        """The filters (k, height, width, channels, maps) over the image, for the report."""
        return params[self.layer_names[0]]["kernel"]

    @nn.nowrap
    def conv(
        self, name: str, x: jax.Array, features: int, size: int, path: CopyPath, **options: Any
    ) -> jax.Array:
        if unknown := path.keys() - {*self.layer_names, *ABOVE_TRUNK}:
            raise UserError(
                f"path names {min(unknown)!r}, but the trunk's layers are "
                f"{', '.join(self.layer_names)}."
            )
        copies = self.copies.get(name, 1)
        layer = MultiverseConv(
            features, (size, size), copies, convolution=self.convolution, name=name, **options
        )
        return layer(x, path.get(name))

    @nn.nowrap
    def drop(self, x: jax.Array, rate: float, train: bool) -> jax.Array:
        return batch.dropout(x, rate, self.make_rng("dropout")) if train and rate else x


def earlier_steps(collections: Mapping[str, Any]) -> list[jax.Array]:
    """The features (N, D) of each step before the last, if the trunk gave them."""
    return jax.tree.leaves(collections.get(EARLIER_STEPS))


def step_names(collections: Mapping[str, Any]) -> list[str]:
    """What the loss of each step is logged as, the last included. A single step has no name."""
    earlier = len(earlier_steps(collections))
    return [f"step_{number}" for number in range(1, earlier + 2)] if earlier else []


def sown_losses(collections: Mapping[str, Any]) -> dict[str, jax.Array]:
    """For each name, the sum of all that was sown under it, by any module and at any step."""
    losses: dict[str, jax.Array] = {}
    for (*_, name), values in traverse_util.flatten_dict(collections.get(LOSSES, {})).items():
        if name in step_names(collections):
            raise UserError(f"Rename the loss {name!r}: that is the name of a step's own loss.")
        for value in values if isinstance(values, tuple) else [values]:
            losses[name] = losses.get(name, 0) + _checked_loss(name, value)
    return losses


def _checked_loss(name: str, value: Any) -> jax.Array:
    problem = f"The trunk's loss {name!r} must be a floating-point scalar, but"
    if not (isinstance(value, numbers.Number) or hasattr(value, "dtype")):
        raise UserError(f"{problem} is a {type(value).__name__}.")
    loss = jnp.asarray(value)
    if loss.shape:
        raise UserError(f"{problem} has the shape {loss.shape}. Sow its mean or its sum.")
    if not jnp.issubdtype(loss.dtype, jnp.floating):
        raise UserError(f"{problem} is {loss.dtype}, which has no gradient.")
    return at_least_float32(loss)


def at_least_float32(x: jax.Array) -> jax.Array:
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))
