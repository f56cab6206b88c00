"""What `model.name` stands for, a built-in trunk or the user's own class, and its config fields."""

import contextlib
import dataclasses
import functools
import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Mapping
from typing import Any

from flax import linen
from flax.core import FrozenDict

from multiverse_jax import rules
from multiverse_jax.errors import UserError, printable
from multiverse_jax.models import TRUNKS
from multiverse_jax.models.adapters import LinenAdapter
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


class TrunkName(str):
    """`package.module:Class`, with the class if the user has given it.

    A name that was read from a file has none. Importing runs code, so only the user may ask for it.
    """

    module: type | None = None


def _named(text: str, module: type | None) -> TrunkName:
    name = TrunkName(text)
    name.module = module
    return name


def _trunk_name(value: Any) -> str:
    if isinstance(value, TrunkName) or (isinstance(value, str) and value in TRUNKS):
        return value
    from flax import nnx

    if isinstance(value, linen.Module | nnx.Module):
        raise UserError(
            f"Give the class {type(value).__name__}, not an instance of it, and set its fields "
            "in the config as model.FIELD."
        )
    if isinstance(value, type):
        text, module = f"{value.__module__}:{value.__qualname__}", value
    elif isinstance(value, str) and _is_import_path(value):
        text, module = value, _import(value)
    else:
        raise ValueError(value)
    if not (isinstance(module, type) and issubclass(module, linen.Module | nnx.Module)):
        raise UserError(f"The trunk {text} must be a class of flax.linen.Module or nnx.Module.")
    built_in = (name for name, trunk in TRUNKS.items() if trunk is module)
    return next(built_in, None) or _named(text, module)


TRUNK_NAME = Rule(f"one of {', '.join(TRUNKS)}, or package.module:Class", _trunk_name)


def unopened(stored: Any) -> Any:
    """A name from a file, as one that will never be imported."""
    return _named(stored, None) if isinstance(stored, str) and ":" in stored else stored


def is_built_in(name: str) -> bool:
    return name in TRUNKS


def averages_places(name: str) -> bool:
    """The recursive net has weights for each place in the picture, and a user's trunk may have."""
    return is_built_in(name) and name != "recursive"


def class_of(name: str) -> type | None:
    return TRUNKS.get(name) or getattr(name, "module", None)


def require_class(name: str) -> type:
    if not (module := class_of(name)):
        raise UserError(
            f"This model's trunk is {printable(name)}, which is not built in, and a file never "
            "imports code. If you trust that code, give it: mv.load(path, trunk=Class) in Python, "
            "--trunk=package.module:Class in a command, or model.name when fine-tuning."
        )
    return module


def layer_names(name: str) -> tuple[str, ...]:
    """The trunk's layers that can have copies. A trunk of the user's has none."""
    return TRUNKS[name].layer_names if is_built_in(name) else ()


def make_trunk(name: str, fields: Mapping[str, Any], **shared: Any) -> Trunk:
    """`shared` are the fields of `Trunk` itself."""
    if is_built_in(name):
        return TRUNKS[name](**fields, **shared)
    module = require_class(name)
    if issubclass(module, linen.Module):
        return LinenAdapter(module, FrozenDict(fields), **shared)
    from multiverse_jax.models.nnx_adapter import NNXAdapter

    return NNXAdapter(module, FrozenDict(fields), **shared)


def _is_import_path(text: str) -> bool:
    """
    >>> [_is_import_path(text) for text in ("nets.small:Net", "nets/small.py:Net", "nets")]
    [True, False, False]
    """
    module, _, attributes = text.partition(":")
    return all(part.isidentifier() for part in f"{module}.{attributes}".split("."))


def _import(text: str) -> Any:
    module, _, attributes = text.partition(":")
    package = module.partition(".")[0]
    try:
        # Python looks in the working folder for `python -m`, but not for an installed command.
        if package not in sys.modules and not importlib.util.find_spec(package):
            sys.path.append(os.getcwd())  # noqa: PTH109
        return functools.reduce(getattr, attributes.split("."), importlib.import_module(module))
    except Exception as error:  # The module is the user's own code, so anything can come out of it.
        raise UserError(
            f"Cannot import the trunk {text} ({type(error).__name__}: {error}). Its module must "
            "be installed, or in the working folder."
        ) from error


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
