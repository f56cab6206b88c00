"""Write the embeddings of image files, and of those in folders."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import flags, inputs, rows, runtime


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    flags.add_copies(parser)
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="files or folders")
    parser.add_argument(
        "--output", required=True, metavar="FILE.npz", help="gets the arrays paths and embeddings"
    )
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    model, options = inputs.model_from(arguments), flags.chosen(arguments, "images copies output")
    summary = "Wrote {rows:,} embeddings of {dimensions:,} dimensions to {output}."
    rows.show(arguments, lambda: mv.embed(model, **options), summary)
