"""Measure a model's error on labelled images."""

import argparse
from collections.abc import Sequence

from multiverse_jax.cli import flags, output, runtime
from multiverse_jax.data.dataset import Split
from multiverse_jax.data.loading import load_held_out, load_labelled
from multiverse_jax.inference.model import Model
from multiverse_jax.inference.scoring import score
from multiverse_jax.runs import RunFolder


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


def labelled_images(arguments: argparse.Namespace, model: Model) -> tuple[str, Split]:
    """The images that `--data` stands for, and the name of their split. This starts JAX."""
    data = flags.training_data_config(arguments, model)
    runtime.start(arguments, data.cache_dir)
    if not arguments.data:
        return load_held_out(data, model.lineage)
    trained_on = RunFolder(arguments.model).read_train_hashes()
    return load_labelled(
        arguments.data, model.preprocessing, model.class_names, data, model.lineage, trained_on
    )


def run(arguments: argparse.Namespace) -> None:
    model = flags.model_from(arguments)
    name, split = labelled_images(arguments, model)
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
