"""Measure a model's error on labelled images."""

import argparse
from collections.abc import Sequence

from multiverse_jax import api
from multiverse_jax.cli import flags, output, runtime
from multiverse_jax.data.loading import load_dataset, load_labelled
from multiverse_jax.errors import UserError
from multiverse_jax.inference.scoring import score


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser, "weights (default), probabilities")
    parser.add_argument(
        "--data",
        metavar="PATH",
        help="an .npz file, a folder for each class, or a copy of SVHN or CIFAR; its test split is "
        "used if it has one (default: the test split of the data that the model was trained on)",
    )
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    model = api.load(arguments.model)
    data = flags.training_data_config(arguments, model)
    runtime.start(arguments, data.cache_dir)
    if arguments.data:
        split = load_labelled(arguments.data, model.preprocessing, model.class_names, data)
    elif data.name == "custom" and not data.path:
        raise UserError("This model does not record where its data is. Give --data=PATH.")
    else:
        dataset = load_dataset(data)
        if not dataset.test or dataset.class_names != model.class_names:
            raise UserError(
                "The model's data has no test split with its classes. Give --data=PATH."
            )
        split = dataset.test
    scores = score(model, split, arguments.copies)
    if arguments.json:
        output.print_json(
            {"test_error": scores.error, "test_loss": scores.loss, "test_examples": len(split)}
        )
    else:
        error = output.error_text(scores.error, len(split))
        output.print_table([("Test error", error), ("Loss", f"{scores.loss:.4f}")])
