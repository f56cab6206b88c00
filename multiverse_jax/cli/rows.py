"""Results with a row for each image: as CSV in a file or on standard output, or as JSON."""

import argparse
import json
import sys
from collections.abc import Callable, Iterable
from typing import Any

from multiverse_jax.cli import output
from multiverse_jax.errors import UnreadableError, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--output", metavar="FILE.csv", help="where to write the table (default: standard output)"
    )


def destination(arguments: argparse.Namespace) -> Any:
    return arguments.output or (_print_json if arguments.json else _print_csv)


def show(
    arguments: argparse.Namespace,
    call: Callable[[], Any],
    summary: str = "Wrote {rows:,} rows to {output}.",
) -> None:
    """Says what was written to `--output`, even if some files could not be read."""
    written = None
    try:
        written = call()
    except UnreadableError as error:
        written = error.result
        raise
    finally:
        if written:
            output.show(arguments, written, summary)


def _print_csv(rows: Iterable[dict[str, Any]]) -> None:
    from multiverse_jax.api.tables import write_csv

    if sys.stdout.isatty():
        rows = ({k: printable(v) if isinstance(v, str) else v for k, v in r.items()} for r in rows)
    write_csv(rows, sys.stdout)


def _print_json(rows: Iterable[dict[str, Any]]) -> None:
    number = 0
    for number, row in enumerate(rows, 1):
        print("," if number > 1 else "[", json.dumps(row), sep="\n  ", end="")
    print("\n]" if number else "[]")
