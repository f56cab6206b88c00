"""Write a model for a server, a browser, a phone or a board, after checking that it runs."""

import argparse
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import multiverse_jax as mv
from multiverse_jax.cli import flags, inputs, output, runtime


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "--output",
        required=True,
        metavar="FILE",
        help="its extension chooses the format: .onnx, .tflite, .h, .stablehlo or .safetensors",
    )
    parser.add_argument(
        "--int8", action="store_true", help="compute in 8 bits, in a .onnx, .tflite or .h file"
    )
    parser.add_argument(
        "--calibration",
        action="append",
        metavar="IMAGES",
        help="a folder or file of typical images for --int8; may be given again "
        "(default: the images that the model was trained on)",
    )
    parser.add_argument(
        "--data",
        metavar="PATH",
        help="labelled images to measure the loss from --int8 on, as for evaluate "
        "(default: the validation images of a run folder)",
    )
    parser.add_argument(
        "--allow-loss", action="store_true", help="write the file even if --int8 costs much"
    )
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    runtime.start(arguments)
    figures = mv.export(
        inputs.model_from(arguments),
        arguments.output,
        int8=arguments.int8,
        calibration=arguments.calibration,
        data=arguments.data,
        allow_loss=arguments.allow_loss,
    ).figures
    if arguments.json:
        output.print_json(figures)
        return
    match = "" if arguments.int8 else f" It matches the model within {figures['difference']:.1e}."
    print(f"Wrote {figures['output']} ({figures['bytes'] / 1e6:.2f} MB).{match}")
    if "multiply_adds" in figures:
        output.print_table(_rows(figures))


def _rows(figures: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Size", f"{figures.get('model_bytes', figures['bytes']):,} bytes"
    yield "Multiply-adds", f"{figures['multiply_adds']:,} an image"
    yield "Working memory", f"at least {figures['working_memory']:,} bytes"
    if "agreement" in figures:
        images = f"{figures['compared_images']:,} {figures['compared_on']} images"
        yield "Calibrated on", f"{figures['calibration_images']:,} images"
        yield "Agreement", f"{figures['agreement']:.2%} of {images} keep their class"
        yield "Embeddings", f"a mean cosine of {figures['embedding_cosine']:.4f} with the model's"
    if "int8_error" in figures:
        yield "Error", f"{figures['int8_error']:.2%} in int8, {figures['float_error']:.2%} in float"
