"""Write a model whose embedding is the leading dimensions of another's."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax import rules
from multiverse_jax.cli import flags, inputs, output, runtime


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    add = parser.add_argument
    add("images", nargs="+", metavar="IMAGES", help="files or folders of typical images")
    add("--dimensions", required=True, type=flags.taking(rules.SIZE), metavar="N", help="to keep")
    add("--centred", action="store_true", help="take away the mean embedding first, as PCA does")
    add("--threshold", metavar="COSINE", help="to store for verify (default: none)")
    add("--output", required=True, metavar="FILE.safetensors", help="the new model")
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    options = flags.chosen(arguments, "images dimensions centred threshold output")
    output.show(
        arguments,
        mv.cut(inputs.model_from(arguments), **options).result,
        "Wrote {output}: {dimensions:,} dimensions, chosen on {images:,} images, and "
        "{num_params:,} parameters.",
    )
