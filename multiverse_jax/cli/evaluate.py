"""Measure a model's error on labelled images."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import flags, inputs, output, runtime


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    flags.add_copies(parser, probabilities=True)
    parser.add_argument(
        "--data",
        metavar="PATH",
        help="anything that data.path takes, such as a folder for each class; its test split is "
        "used if it has one (default: the test split of the data that the model was trained on)",
    )
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    figures = mv.evaluate(inputs.model_from(arguments), arguments.data or None, arguments.copies)
    split = figures["split"]
    title = "Error over all" if split == "all" else f"{split.capitalize()} error"
    error = "{test_error:.2%} of {test_examples:,} images".format_map(figures)
    output.show(arguments, figures, [(title, error), ("Loss", f"{figures['test_loss']:.4f}")])
