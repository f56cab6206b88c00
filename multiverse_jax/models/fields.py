"""The config fields of a trunk, read from the signature of its class."""

import contextlib
import dataclasses
import inspect
import re
from typing import Any

from flax import linen

from multiverse_jax import rules
from multiverse_jax.errors import UserError
from multiverse_jax.models.trunk import Trunk
from multiverse_jax.rules import Field, Rule

# What the config's `model` section has for every trunk.
_TAKEN = ("name", "embedding")
_RULES = {
    bool: rules.BOOLEAN,
    int: rules.whole(-(2**31)),
    float: rules.NUMBER,
    str: rules.TEXT,
    tuple: rules.VALUES,
}


def trunk_fields(module: type) -> dict[str, Field]:
    """Every argument whose default is a plain value. The others keep their defaults.

    >>> class Net(linen.Module):
    ...     width: int = 8
    ...     activation: object = linen.relu
    >>> {name: field.default for name, field in trunk_fields(Net).items()}
    {'width': 8}
    """
    fields = {}
    for argument in _arguments(module):
        if argument.default is argument.empty:
            raise UserError(f"Give {argument.name} a default in the trunk {module.__name__}.")
        if argument.name in _TAKEN:
            raise UserError(
                f"Rename the field {argument.name} of {module.__name__}: "
                f"model.{argument.name} has a meaning of its own."
            )
        with contextlib.suppress(ValueError):
            default = rules.PLAIN.convert(argument.default)
            fields[argument.name] = Field(default, _rule(argument.annotation, default))
    return fields


def _arguments(module: type) -> list[inspect.Parameter]:
    if not issubclass(module, linen.Module):
        # An NNX module's, after `self` and `image_shape`.
        arguments = list(inspect.signature(module.__init__).parameters.values())[2:]
        given = {"rngs"}
    else:
        arguments = list(inspect.signature(module).parameters.values())
        given = {"parent", "name"}
        if issubclass(module, Trunk):
            given |= {field.name for field in dataclasses.fields(Trunk)}
    return [
        argument
        for argument in arguments
        if argument.name not in given
        and argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    ]


def _rule(annotation: Any, default: Any) -> Rule:
    for note in getattr(annotation, "__metadata__", ()):
        if isinstance(note, Rule):
            return note
    # As text, since that is all there is under `from __future__ import annotations`.
    hint = annotation.__name__ if type(annotation) is type else str(annotation)
    if default is None or re.search(r"\||Optional|Union|Any", hint):
        return rules.LITERAL
    return rules.NUMBER if hint == "float" else _RULES[type(default)]
