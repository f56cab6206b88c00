"""Show the shipped configs, or the fields of a config."""

import argparse
import ast
from collections.abc import Sequence

from multiverse_jax.cli import output
from multiverse_jax.config import load_config
from multiverse_jax.config.fields import fields_for, flatten
from multiverse_jax.config.recipes import shipped_recipes


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument(
        "--fields",
        nargs="?",
        const="digits",
        metavar="CONFIG",
        help="show every field of a config (default: digits), with its value and what it takes",
    )


def run(arguments: argparse.Namespace) -> None:
    rows = _fields(arguments.fields) if arguments.fields else _recipes()
    if arguments.json:
        output.print_json(rows)
    else:
        output.print_table([[key.upper() for key in rows[0]], *(list(r.values()) for r in rows)])


def _recipes() -> list[dict[str, object]]:
    rows: list[dict[str, object]] = []
    for name, path in shipped_recipes().items():
        about = ast.get_docstring(ast.parse(path.read_bytes())) or ""
        trunk = load_config(name).model.name
        rows.append({"name": name, "trunk": trunk, "about": about.partition("\n")[0]})
    return rows


def _fields(name: str) -> list[dict[str, object]]:
    config = load_config(name)
    values = flatten(config)
    return [
        {"field": key, "value": values[key], "takes": field.rule.expected}
        for key, field in sorted(fields_for(config.model.name).items())
    ]
