"""Trying a user's trunk on shapes alone, so that what would fail later fails before training."""

import jax
import jax.numpy as jnp
from flax import traverse_util

from multiverse_jax.errors import UserError
from multiverse_jax.models.adapters import Adapter
from multiverse_jax.models.classifier import (
    Classifier,
    Variables,
    for_any_backend,
    variable_shapes,
)

_KEPT = ("params", "batch_stats")


def vetted_shapes(model: Classifier, image_shape: tuple[int, int, int]) -> Variables:
    """`variable_shapes`, once the trunk has been traced both for training and for prediction."""
    if not isinstance(model.trunk, Adapter):
        return variable_shapes(model, image_shape)
    name = model.trunk.module.__name__

    def train(variables: Variables) -> object:
        images, key = jnp.zeros((2, *image_shape)), jax.random.key(0)
        return for_any_backend(model).apply(
            variables, images, True, rngs={"params": key}, mutable="batch_stats"
        )

    try:
        shapes = variable_shapes(model, image_shape)
        _refuse_what_is_not_kept(name, shapes)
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


def _refuse_what_is_not_kept(name: str, shapes: Variables) -> None:
    for (collection, _, *path), leaf in traverse_util.flatten_dict(dict(shapes)).items():
        what = f"The variable {'/'.join(path)} of {name}"
        if collection not in _KEPT:
            raise UserError(f'{what} is in "{collection}". Keep it in "params" or "batch_stats".')
        if not isinstance(leaf, jax.ShapeDtypeStruct):
            raise UserError(f"{what} is a {type(leaf).__name__}. Make each array a variable.")
        if collection == "params" and leaf.dtype != jnp.float32:
            raise UserError(
                f"{what} is {leaf.dtype}, and weights must be float32. "
                "To compute in less, set train.precision=bfloat16."
            )
