"""Measure a model's error on labelled images."""

import argparse
from collections.abc import Sequence

from multiverse_jax.cli import flags, inputs, output, runtime
from multiverse_jax.inference.scoring import score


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
    model = inputs.model_from(arguments)
    name, split = inputs.labelled_images(arguments, model)
    scores = score(model, split, arguments.copies)
    if arguments.json:
        figures = {
            "test_error": scores.error,
            "test_loss": scores.loss,
            "test_examples": len(split),
        }
        output.print_json(figures | {"split": name})
    else:
        title = "Error over all" if name == "all" else f"{name.capitalize()} error"
        error = f"{scores.error:.2%} of {len(split):,} images"
        output.print_table([(title, error), ("Loss", f"{scores.loss:.4f}")])
