"""Write a model whose classes are those of a few examples, with no training."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import flags, inputs, output, runtime
from multiverse_jax.errors import UserError

_SOURCES = {
    "strangers": "on {threshold_samples:,} strangers; it holds for others like them",
    "left-out classes": "by leaving out each of {threshold_samples:,} classes; it holds for "
    "strangers that resemble the classes as those do each other",
}


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add(
        "examples",
        nargs="*",
        metavar="EXAMPLES",
        help="a folder for each class, or anything else that data.path takes",
    )
    add("--label", metavar="NAME", help="the class of all EXAMPLES, which are then any images")
    add("--strangers", action="append", metavar="DIR", help="images of no class; may be repeated")
    add("--false-accept-rate", metavar="RATE", help="of strangers (default: 0.05, or as before)")
    add("--remove", action="append", default=[], metavar="NAME", help="a class; may be repeated")
    add("--output", required=True, metavar="FILE.safetensors", help="the new model")
    flags.add_reading(parser, argv)
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    examples = arguments.examples or None
    if examples and arguments.label is None:
        if len(examples) > 1:
            raise UserError("Give one folder or table of classes, or images with --label=NAME.")
        (examples,) = examples
    reading = flags.reading_from(arguments)
    options = flags.chosen(arguments, "false_accept_rate strangers remove output")
    model = inputs.model_from(arguments)
    result = mv.enroll(model, examples, arguments.label, reading=reading, **options).result or {}
    table = [
        ("Wrote", "{output}"),
        ("Classes", "{classes:,}, of which {enrolled:,} from these {images:,} images"),
        ("Threshold", "a cosine of {threshold:.3f}, set " + _SOURCES[result["threshold_from"]]),
        (
            "Strangers accepted",
            "about {expected_false_accept_rate:.1%}, and probably from "
            "{false_accept_interval[0]:.1%} to {false_accept_interval[1]:.1%}",
        ),
    ]
    if result["true_accept_rate"] is not None:
        table.append(("Examples accepted", "{true_accept_rate:.1%}, each by the rest of its class"))
    output.show(arguments, result, [(title, text.format_map(result)) for title, text in table])
