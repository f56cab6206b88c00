"""List the widest nets that meet budgets of parameters, file size, memory or multiply-adds."""

import argparse
from collections.abc import Sequence
from typing import Any

import multiverse_jax as mv
from multiverse_jax.cli import flags, output

# The other columns are fields of the config's `model` section.
_COSTS = {
    "num_params": "parameters",
    "multiply_adds": "multiply-adds an image",
    "working_memory": "bytes of working memory",
    "file_size": "bytes in int8",
}


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    add = parser.add_argument
    add("--params", metavar="N", help="the most parameters")
    add("--file-size", metavar="BYTES", help="the largest int8 .tflite file")
    add("--working-memory", metavar="BYTES", help="the most memory for that file's values")
    add("--multiply-adds", metavar="N", help="the most for one image")
    depths = "the depths (default: 1,2,4,8,16 for the recursive trunk, or else the config's)"
    add("--layers", metavar="L,L", help=depths)
    flags.add_config(parser, argv, default="cifar10_tied")


def run(arguments: argparse.Namespace) -> None:
    layers = None if arguments.layers is None else arguments.layers.split(",")
    budgets = {
        key: vars(arguments)[key] for key in ("file_size", "working_memory", "multiply_adds")
    }
    shapes = mv.plan(arguments.params, layers, flags.config_from(arguments), **budgets)
    if arguments.json:
        return output.print_json(shapes)
    print(f"For {'×'.join(map(str, shapes.image_shape))} images in {shapes.classes:,} classes:\n")
    header = [_COSTS.get(key, f"model.{key}") for key in shapes[0]]
    return output.print_table([header, *(list(map(_cell, shape.values())) for shape in shapes)])


def _cell(value: Any) -> str:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    return f"{value:,}" if type(value) is int else str(value)
