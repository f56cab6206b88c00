"""Measure how well a model tells "same or not" on classes that it never saw."""

import argparse
from collections.abc import Sequence

from multiverse_jax import api
from multiverse_jax.cli import flags, output, runtime
from multiverse_jax.data.loading import load_target, refuse_overlap
from multiverse_jax.inference.scoring import verify


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser, "weights (default)")
    parser.add_argument(
        "--data",
        required=True,
        metavar="DIR",
        help="a folder for each person or class, or the data whose target classes were held out",
    )
    parser.add_argument(
        "--pairs", default="", metavar="FILE", help="as LFW's pairs.txt (default: draw 6,000 pairs)"
    )
    parser.add_argument(
        "--false-accept-rate",
        type=float,
        default=0.01,
        metavar="RATE",
        help="at which to report the true-accept rate (default: 0.01)",
    )
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    model = api.load(arguments.model)
    data = flags.training_data_config(arguments, model)
    runtime.start(arguments, data.cache_dir)
    target = load_target(arguments.data, arguments.pairs, model.preprocessing, data, model.lineage)
    refuse_overlap(model.class_names, target)
    rate = arguments.false_accept_rate
    figures, _ = verify(model, target, arguments.copies, false_accept_rate=rate)
    if arguments.json:
        output.print_json(figures)
        return
    titles = {
        "threshold": "Cosine threshold",
        "auc": "AUC",
        "equal_error_rate": "Equal error rate",
        "true_accept_rate": f"True accepts at {rate:g} false",
        "all_pairs_accuracy": "Balanced, over all pairs",
    }
    rows = [(title, f"{figures[key]:.4f}") for key, title in titles.items() if key in figures]
    output.print_table([("Accuracy", output.accuracy_text(figures)), *rows])
