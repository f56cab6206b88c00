"""Find the images in a gallery that are most like each query."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import flags, inputs, rows, runtime


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    flags.add_copies(parser)
    parser.add_argument("queries", nargs="+", metavar="QUERIES", help="files or folders")
    parser.add_argument("--gallery", required=True, metavar="DIR", help="the images to search")
    parser.add_argument("--top", default=5, metavar="N", help="matches for each query (default: 5)")
    rows.add_arguments(parser)
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    model, to = inputs.model_from(arguments), rows.destination(arguments)
    options = flags.chosen(arguments, "queries gallery top copies")
    rows.show(arguments, lambda: mv.search(model, **options, output=to))
