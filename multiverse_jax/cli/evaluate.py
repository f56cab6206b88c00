"""Measure a model's error on labelled images."""

import argparse
from collections.abc import Sequence

from multiverse_jax import api
from multiverse_jax.cli import flags, output, runtime
from multiverse_jax.data.loading import load_held_out, load_labelled
from multiverse_jax.inference.scoring import score
from multiverse_jax.runs import RunFolder


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser, probabilities=True)
    parser.add_argument(
        "--data",
        metavar="PATH",
        help="anything that data.path takes, such as a folder for each class; its test split is "
        "used if it has one (default: the test split of the data that the model was trained on)",
    )
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    model = api.load(arguments.model)
    data = flags.training_data_config(arguments, model)
    runtime.start(arguments, data.cache_dir)
    if arguments.data:
        trained_on = RunFolder(arguments.model).read_train_hashes()
        name, split = load_labelled(
            arguments.data, model.preprocessing, model.class_names, data, model.lineage, trained_on
        )
    else:
        name, split = load_held_out(data, model.lineage)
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
        error = output.error_text(scores.error, len(split))
        output.print_table([(title, error), ("Loss", f"{scores.loss:.4f}")])
