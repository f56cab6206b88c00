"""Show the shipped configs and trained models, a model's card, or the fields of a config."""

import argparse
import ast
from collections.abc import Sequence

from multiverse_jax import zoo
from multiverse_jax.cli import output
from multiverse_jax.config import load_config
from multiverse_jax.config.fields import fields_for, flatten
from multiverse_jax.config.recipes import shipped_recipes

_CARD_FORMATS = {"test_error": ".2%", "parameters": ",", "multiply_adds": ","}


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--card", choices=zoo.cards(), help="show how a trained model was made")
    choice.add_argument(
        "--fields",
        nargs="?",
        const="digits",
        metavar="CONFIG",
        help="show every field of a config (default: digits), with its value and what it takes",
    )


def run(arguments: argparse.Namespace) -> None:
    if arguments.card:
        card = zoo.cards()[arguments.card]
        output.print_json(card) if arguments.json else output.print_table(card.items())
        return
    rows = _fields(arguments.fields) if arguments.fields else _recipes()
    if arguments.json:
        output.print_json(rows)
        return
    cells = [[_text(key, value) for key, value in row.items()] for row in rows]
    output.print_table([[key.upper() for key in rows[0]], *cells])


def _text(key: str, value: object) -> str:
    if key == "weights":
        return "yes" if value else ""
    return "" if value is None else format(value, _CARD_FORMATS.get(key, ""))


def _recipes() -> list[dict[str, object]]:
    """The figures are those of the recipe's trained weights, if the zoo has any."""
    rows: list[dict[str, object]] = []
    cards = zoo.cards()
    for name, path in shipped_recipes().items():
        about = (ast.get_docstring(ast.parse(path.read_bytes())) or "").partition("\n")[0]
        figures = {key: cards.get(name, {}).get(key) for key in _CARD_FORMATS}
        trunk = load_config(name).model.name
        rows.append(
            {"name": name, "trunk": trunk, "weights": name in cards, **figures, "about": about}
        )
    return rows


def _fields(name: str) -> list[dict[str, object]]:
    config = load_config(name)
    values = flatten(config)
    return [
        {"field": key, "value": values[key], "takes": field.rule.expected}
        for key, field in sorted(fields_for(config.model.name).items())
    ]
