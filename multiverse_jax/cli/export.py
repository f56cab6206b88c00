"""Write a model for a server, a browser, a phone or a board, after checking that it runs."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import flags, inputs, output, runtime


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    formats = "its extension chooses the format: .onnx, .tflite, .h, .stablehlo or .safetensors"
    parser.add_argument("--output", required=True, metavar="FILE", help=formats)
    parser.add_argument("--int8", action="store_true", help="compute in 8 bits (ONNX and TFLite)")
    typical = "a folder or file of typical images for --int8; may be given again"
    typical += " (default: the images that the model was trained on)"
    parser.add_argument("--calibration", action="append", metavar="IMAGES", help=typical)
    labelled = "labelled images to measure --int8 on (default: the run's validation images)"
    parser.add_argument("--data", metavar="PATH", help=labelled)
    parser.add_argument("--allow-loss", action="store_true", help="accept a large loss from --int8")
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    options = {key: vars(arguments)[key] for key in ("int8", "calibration", "data", "allow_loss")}
    result = mv.export(inputs.model_from(arguments), arguments.output, **options)
    if arguments.json:
        output.print_json(result.figures)
    else:
        print(result.summary)
