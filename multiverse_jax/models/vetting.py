"""Trying a user's trunk on shapes alone, so that what would fail later fails before training."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import traverse_util
from flax.core import DenyList

from multiverse_jax.errors import UserError
from multiverse_jax.models.adapters import Adapter
from multiverse_jax.models.classifier import (
    Classifier,
    Variables,
    for_any_backend,
    variable_shapes,
)
from multiverse_jax.models.trunk import EARLIER_STEPS, LOSSES, sown_losses

_KEPT = ("params", "batch_stats")


def vetted_shapes(
    model: Classifier, image_shape: tuple[int, int, int], training: bool = False
) -> Variables:
    """`variable_shapes`, once the trunk has been traced for prediction and, if asked, training."""
    if not isinstance(model.trunk, Adapter):
        return variable_shapes(model, image_shape)
    name = model.trunk.module.__name__

    def train(variables: Variables) -> None:
        images, key = jnp.zeros((2, *image_shape)), jax.random.key(0)
        mutable = DenyList(("params", "intermediates"))
        _, changed = for_any_backend(model).apply(
            variables, images, True, rngs={"params": key}, mutable=mutable
        )
        sown_losses(changed)
        _refuse_other_collections(name, changed, (*_KEPT, LOSSES, EARLIER_STEPS))
        _refuse_new_statistics(name, variables, changed)

    try:
        shapes = variable_shapes(model, image_shape)
        _refuse_other_collections(name, shapes, _KEPT)
        _refuse_other_types(name, shapes)
        if training:
            jax.eval_shape(train, shapes)
    except UserError:
        raise
    except Exception as error:  # The trunk is the user's own code, so anything can come out of it.
        raise UserError(
            f"The trunk {name} fails on images of shape {image_shape}: {type(error).__name__}: "
            f"{error}\nIt is called as module(images, train), and an NNX module is made as "
            "Class(image_shape, rngs=rngs, **fields)."
        ) from error
    return shapes


def _refuse_other_collections(name: str, variables: Variables, known: Sequence[str]) -> None:
    for collection, _, *path in traverse_util.flatten_dict(dict(variables)):
        if collection not in known:
            raise UserError(
                f'The variable {"/".join(path)} of {name} is in "{collection}". Keep it in '
                f'"params" or "batch_stats" or, if it is a loss, sow it in "{LOSSES}".'
            )


def _refuse_new_statistics(name: str, before: Variables, after: Variables) -> None:
    """In NNX, that is what a loss becomes if its collection is misspelt."""
    old, new = (traverse_util.flatten_dict(v.get("batch_stats", {})) for v in (before, after))
    if added := new.keys() - old.keys():
        raise UserError(
            f"The variable {'/'.join(min(added)[1:])} of {name} appears only in training. Make it "
            f'with the other variables or, if it is a loss, sow it in "{LOSSES}".'
        )


def _refuse_other_types(name: str, shapes: Variables) -> None:
    for (collection, _, *path), leaf in traverse_util.flatten_dict(dict(shapes)).items():
        what = f"The variable {'/'.join(path)} of {name}"
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            raise UserError(f"{what} is a {type(leaf).__name__}. Make each array a variable.")
        if collection == "params" and leaf.dtype != jnp.float32:
            raise UserError(
                f"{what} is {leaf.dtype}, and weights must be float32. "
                "To compute in less, set train.precision=bfloat16."
            )
