"""Reading the values to vary, and Slurm's options, from `NAME=VALUE` as people type it."""

import ast
import contextlib
import re
from collections.abc import Iterable
from typing import Any

from multiverse_jax.errors import UserError


def read_varied(words: Iterable[str]) -> dict[str, list[str]]:
    """
    >>> read_varied(["data.path=[2020] photos, (cats, dogs)"])
    {'data.path': ['[2020] photos', 'cats, dogs']}
    """
    varied: dict[str, list[str]] = {}
    for name, values in map(_assignment, words):
        items = re.findall(r"(?:\([^)]*\)|\[[^\]]*\]|[^,])+", values)
        varied.setdefault(name.removeprefix("config."), []).extend(
            re.sub(r"^[(\[]([^)\]]*)[)\]]$", r"\1", item.strip()) for item in items if item.strip()
        )
    return varied


def read_options(words: Iterable[str]) -> dict[str, Any]:
    return {name: _literal(value) for name, value in map(_assignment, words)}


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not value.strip(", "):
        raise UserError(f"{text!r} needs a value, as in NAME=VALUE.")
    return name.strip(), value


def _literal(text: str) -> Any:
    """
    >>> [_literal(text) for text in ("4", "False", "['module load cuda']", "gpu", "1-2", "1e3")]
    [4, False, ['module load cuda'], 'gpu', '1-2', '1e3']
    """
    with contextlib.suppress(ValueError, SyntaxError):
        if isinstance(value := ast.literal_eval(text), int | list | dict):
            return value
    return text
