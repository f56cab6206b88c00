"""Group near-identical images, and mark the groups that cross classes or splits."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import flags, inputs, rows, runtime


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGES", help="files or folders, a table, or embed's file")
    add("--threshold", default=0.8, metavar="COSINE", help="of their embeddings (default: 0.8)")
    add(
        "--likeness",
        default=0.9,
        metavar="R",
        help="the least correlation of the edges in their thumbnails, or 0 (default: 0.9)",
    )
    flags.add_reading(parser, argv)
    rows.add_arguments(parser)
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    model, to = inputs.model_from(arguments), rows.destination(arguments)
    options = flags.chosen(arguments, "images threshold likeness")
    options["reading"] = flags.reading_from(arguments)
    rows.show(arguments, lambda: mv.duplicates(model, **options, output=to))
