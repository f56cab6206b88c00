"""List the tied and untied recursive nets that meet a budget of parameters."""

import argparse
from collections.abc import Sequence

from multiverse_jax.cli import flags, output
from multiverse_jax.errors import UserError
from multiverse_jax.rules import whole
from multiverse_jax.studies.sizing import Shape, Sizer


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument(
        "--params", required=True, type=flags.taking(whole(1)), metavar="N", help="the budget"
    )
    parser.add_argument(
        "--layers",
        type=flags.taking(flags.LAYERS, several=True),
        default=[1, 2, 4, 8, 16],
        metavar="L[,L...]",
        help="the depths to show (default: 1,2,4,8,16)",
    )
    flags.add_config(parser, argv, default="cifar10_tied")


def run(arguments: argparse.Namespace) -> None:
    sizer = Sizer.of(flags.config_from(arguments))
    shapes = [
        shape
        for layers in arguments.layers
        for tied in ((True, False) if layers > 1 else (True,))
        if (shape := sizer.widest(arguments.params, layers, tied))
    ]
    if not shapes:
        least = sizer.parameters(Shape(layers=1, tied=True, maps=1))
        raise UserError(f"The smallest net for this data has {least:,} parameters. Raise --params.")
    if arguments.json:
        sizes = [(sizer.parameters(shape), sizer.multiply_adds(shape)) for shape in shapes]
        output.print_json(
            [
                vars(shape) | {"num_params": size, "multiply_adds": operations}
                for shape, (size, operations) in zip(shapes, sizes, strict=True)
            ]
        )
        return
    print(f"For {'×'.join(map(str, sizer.image_shape))} images in {sizer.classes:,} classes:\n")
    rows = [
        (s.layers, s.tied, s.maps, f"{sizer.parameters(s):,}", f"{sizer.multiply_adds(s):,}")
        for s in shapes
    ]
    header = "model.layers", "model.tied", "model.maps", "parameters", "multiply-adds an image"
    output.print_table([header, *rows])
