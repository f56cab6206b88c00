"""Results on standard output, for people or as JSON."""

import argparse
import json
from collections.abc import Iterable, Sequence
from typing import Any

from multiverse_jax.api.results import text_table
from multiverse_jax.errors import printable


def show(
    arguments: argparse.Namespace, result: Any, words: str | Iterable[Sequence[object]]
) -> None:
    """`words` is a table, or a sentence with the result's keys in braces."""
    if arguments.json:
        print_json(result)
    elif isinstance(words, str):
        print(printable(words.format_map(result)))
    else:
        print_table(words)


def print_json(content: Any) -> None:
    print(json.dumps(content, indent=2))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    print(text_table(rows))
