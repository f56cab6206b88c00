"""Measure a tied recursive net's error with more and fewer layers than it was trained with."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import flags, inputs, output, runtime
from multiverse_jax.inference.scoring import score
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.depth import depth_figure
from multiverse_jax.rules import MOST_LAYERS
from multiverse_jax.storage import write_atomically


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)
    parser.add_argument("--data", metavar="PATH", help="as for evaluate")
    parser.add_argument(
        "--layers",
        type=flags.taking(flags.LAYERS, several=True),
        metavar="L[,L]",
        help="the depths to try (default: from 1 to twice the trained depth)",
    )
    parser.add_argument(
        "--output",
        type=flags.file_ending(".png", ".pdf"),
        metavar="FILE",
        help="where to draw error against depth",
    )
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    model = mv.load(arguments.model)
    trained = model.config.model.get("layers", 1)
    depths = sorted(set(arguments.layers or range(1, min(2 * trained, MOST_LAYERS) + 1)))
    models = {depth: model.with_layers(depth) for depth in depths}
    name, split = inputs.labelled_images(arguments, model)
    errors = {depth: score(changed, split).error for depth, changed in models.items()}
    if file := arguments.output:
        drawn = figures.render(depth_figure(errors, trained, name))
        write_atomically(file, drawn[file.suffix.lower().lstrip(".")])
    if arguments.json:
        output.print_json([{"layers": depth, "error": error} for depth, error in errors.items()])
        return
    rows = [(n, f"{error:.2%}", "as trained" * (n == trained)) for n, error in errors.items()]
    output.print_table([("LAYERS", "ERROR", ""), *rows])
