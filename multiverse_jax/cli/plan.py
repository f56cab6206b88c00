"""List the tied and untied recursive nets that meet a budget of parameters."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import flags, output

_HEADER = "model.layers", "model.tied", "model.maps", "parameters", "multiply-adds an image"


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("--params", required=True, metavar="N", help="the budget")
    parser.add_argument("--layers", default="1,2,4,8,16", help="the depths (default: %(default)s)")
    flags.add_config(parser, argv, default="cifar10_tied")


def run(arguments: argparse.Namespace) -> None:
    shapes = mv.plan(arguments.params, arguments.layers.split(","), flags.config_from(arguments))
    if arguments.json:
        return output.print_json(shapes)
    print(f"For {'×'.join(map(str, shapes.image_shape))} images in {shapes.classes:,} classes:\n")
    rows = ([f"{n:,}" if type(n) is int else n for n in shape.values()] for shape in shapes)
    return output.print_table([_HEADER, *rows])
