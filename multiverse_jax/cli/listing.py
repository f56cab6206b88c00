"""Show the shipped configs and trained models, a model's card, or the fields of a config."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax import zoo
from multiverse_jax.cli import output

_FORMATS = {"test_error": ".2%", "parameters": ",", "multiply_adds": ","}


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    add("--card", choices=zoo.cards(), help="show how a trained model was made")
    add(
        "--fields",
        nargs="?",
        const="digits",
        metavar="CONFIG",
        help="show every field of a config (default: digits), with its value and what it takes",
    )


def run(arguments: argparse.Namespace) -> None:
    found = mv.list(arguments.card, arguments.fields)
    if isinstance(found, dict):
        output.show(arguments, found, found.items())
        return
    cells = [[_text(key, value) for key, value in row.items()] for row in found]
    output.show(arguments, found, [[key.upper() for key in found[0]], *cells])


def _text(key: str, value: object) -> str:
    if key == "weights":
        return "yes" if value else ""
    return "" if value is None else format(value, _FORMATS.get(key, ""))
