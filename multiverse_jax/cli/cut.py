"""Write a model whose embedding is the leading dimensions of another's."""

import argparse
import dataclasses
import random
from collections.abc import Sequence

from multiverse_jax.cli import flags, inputs, output, runtime
from multiverse_jax.data.image_files import expand
from multiverse_jax.inference.cutting import MOST_IMAGES, cut
from multiverse_jax.inference.model_file import write_model
from multiverse_jax.rules import whole


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    parser.add_argument(
        "images",
        nargs="+",
        metavar="IMAGES",
        help=f"files or folders of typical images; of more than {MOST_IMAGES:,}, a sample is read",
    )
    parser.add_argument(
        "--dimensions", required=True, type=flags.taking(whole(1)), metavar="N", help="to keep"
    )
    parser.add_argument(
        "--centred", action="store_true", help="take away the mean embedding first, as PCA does"
    )
    parser.add_argument(
        "--threshold",
        type=flags.taking(flags.COSINE),
        metavar="COSINE",
        help="to store for verify (default: none)",
    )
    parser.add_argument(
        "--output",
        required=True,
        type=flags.file_ending(".safetensors"),
        metavar="FILE.safetensors",
        help="the new model",
    )
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    runtime.start(arguments)
    file, dimensions = inputs.output_beside_model(arguments), arguments.dimensions
    images = expand(arguments.images)
    images = random.Random(0).sample(images, min(len(images), MOST_IMAGES))
    model = cut(inputs.model_from(arguments), images, dimensions, arguments.centred)
    write_model(dataclasses.replace(model, threshold=arguments.threshold), file)
    if arguments.json:
        counts = {"dimensions": dimensions, "images": len(images), "num_params": model.num_params}
        output.print_json({"output": str(file), **counts})
    else:
        print(
            f"Wrote {file}: {dimensions:,} dimensions, chosen on {len(images):,} images, and "
            f"{model.num_params:,} parameters."
        )
