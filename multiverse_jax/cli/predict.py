"""Classify image files, and those in folders."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import flags, inputs, rows, runtime


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    flags.add_copies(parser, probabilities=True)
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="files or folders")
    parser.add_argument(
        "--top", metavar="N", help="a row for each of the N likeliest labels, with its rank"
    )
    parser.add_argument(
        "--unknown", action="store_true", help="add the column known, which is False for strangers"
    )
    rows.add_arguments(parser)
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    model, to = inputs.model_from(arguments), rows.destination(arguments)
    options = flags.chosen(arguments, "images copies top unknown")
    rows.show(arguments, lambda: mv.predict(model, output=to, **options))
