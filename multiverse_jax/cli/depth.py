"""Measure a tied recursive net's error with more and fewer layers than it was trained with."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax import rules
from multiverse_jax.cli import flags, inputs, output, runtime


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser, layers=False)
    add, depths = parser.add_argument, flags.taking(rules.LAYERS, several=True)
    add("--data", metavar="PATH", help="as for evaluate")
    add("--layers", type=depths, metavar="L[,L]", help="(default: 1 to twice the trained depth)")
    add("--output", metavar="FILE", help="a .png or .pdf in which to draw error against depth")
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    model = inputs.opened(arguments)
    errors = mv.depth(model, **flags.chosen(arguments, "data layers output"))
    trained = model.config.model.layers
    table = [
        (row["layers"], f"{row['error']:.2%}", "as trained" * (row["layers"] == trained))
        for row in errors
    ]
    output.show(arguments, errors, [("LAYERS", "ERROR", ""), *table])
