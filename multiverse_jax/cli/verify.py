"""Tell whether two images show the same thing, or measure that on classes never trained on."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import flags, inputs, output, runtime
from multiverse_jax.errors import listed

_VERDICTS = {
    True: "Same: cosine {cosine:.4f}, threshold {threshold:.4f}",
    False: "Different: cosine {cosine:.4f}, threshold {threshold:.4f}",
    None: "Cosine {cosine:.4f}. For a verdict, measure a threshold with `verify --data` on "
    "classes that were not trained on, and give it as --threshold.",
}
_FEW_SHOT = (
    ("{ways}-way {shots}-shot", "{few_shot_accuracy:.4f} ± {few_shot_interval:.4f} (95% interval)"),
    (
        "Identified at {false_accept_rate:g} false",
        "{identification_rate:.4f} with {identification_classes:,} enrolled",
    ),
)


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    flags.add_copies(parser)
    add = parser.add_argument
    add("images", nargs="*", metavar="IMAGE", help="two files to compare")
    add("--threshold", metavar="COSINE", help='for "same" (default: the model\'s own)')
    add("--data", metavar="DIR", help="a folder for each class, or data with target classes")
    add("--pairs", default="", metavar="FILE", help="as LFW's pairs.txt (default: 6,000 drawn)")
    add(
        "--false-accept-rate", default=0.01, metavar="RATE", help="for true accepts (default: 0.01)"
    )
    add("--ways", metavar="N", help="classes in a few-shot episode (default: 20, or all if fewer)")
    add("--shots", default=1, metavar="K", help="examples of each (default: 1)")
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    options = flags.chosen(arguments, "data pairs threshold false_accept_rate copies ways shots")
    figures = mv.verify(inputs.model_from(arguments), *arguments.images, **options)
    if arguments.images:
        output.show(arguments, figures, _VERDICTS[figures["same"]])
        return
    titles = {
        "threshold": "Cosine threshold",
        "auc": "AUC",
        "equal_error_rate": "Equal error rate",
        "true_accept_rate": f"True accepts at {figures['false_accept_rate']:g} false",
        "all_pairs_accuracy": "Balanced, over all pairs",
        "recall_at_1": "Recall@1",
        "recall_at_5": "Recall@5",
        "map_at_r": "MAP@R",
    }
    accuracy = "{accuracy:.4f} ± {standard_error:.4f} on {pairs:,} pairs".format_map(figures)
    table = [("Classes", listed(figures.class_names)), ("Accuracy", accuracy)]
    table += [(title, f"{figures[key]:.4f}") for key, title in titles.items() if key in figures]
    if "ways" in figures:
        table += [
            (title.format_map(figures), text.format_map(figures)) for title, text in _FEW_SHOT
        ]
    output.show(arguments, figures, table)
