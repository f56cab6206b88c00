"""Find the images in a gallery that are most like each query."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import flags, inputs, rows, runtime


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    flags.add_copies(parser)
    add = parser.add_argument
    add("queries", nargs="+", metavar="QUERIES", help="files or folders")
    add("--gallery", required=True, metavar="PATH", help="a folder, a table, or embed's file")
    add("--top", default=5, metavar="N", help="matches for each query (default: 5)")
    add("--classes", action="store_true", help="add the column class, from the match's folder")
    add("--exclude-self", action="store_true", help="leave out the query's own file")
    add("--sheet", metavar="FILE.png", help="draw the first queries beside their matches")
    flags.add_reading(parser, argv)
    rows.add_arguments(parser)
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    model, to = inputs.model_from(arguments), rows.destination(arguments)
    options = flags.chosen(arguments, "queries gallery top copies classes exclude_self sheet")
    options["reading"] = flags.reading_from(arguments)
    rows.show(arguments, lambda: mv.search(model, **options, output=to))
