"""Write a model as .safetensors, .onnx or .stablehlo, after checking it against the original."""

import argparse
from collections.abc import Sequence

from multiverse_jax.cli import flags, inputs, output, runtime
from multiverse_jax.exporting import FORMATS, export


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "--output",
        required=True,
        type=flags.file_ending(*FORMATS),
        metavar="FILE",
        help="its extension chooses the format",
    )
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    runtime.start(arguments)
    file = inputs.output_beside_model(arguments)
    difference = export(inputs.model_from(arguments), file)
    size = file.stat().st_size
    if arguments.json:
        output.print_json({"output": str(file), "bytes": size, "difference": difference})
    else:
        print(f"Wrote {file} ({size / 1e6:.2f} MB). It matches the model within {difference:.1e}.")
