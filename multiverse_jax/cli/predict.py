"""Classify image files, and those in folders."""

import argparse
from collections.abc import Sequence

from multiverse_jax.cli import flags, inputs, rows, runtime
from multiverse_jax.data.image_files import expand
from multiverse_jax.inference.files import FileReader


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    flags.add_copies(parser, probabilities=True)
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="files or folders")
    rows.add_arguments(parser)
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    runtime.start(arguments)
    model = inputs.model_from(arguments)
    reader = FileReader(model, arguments.copies)
    predictions = (
        {
            "path": path,
            "label": model.class_names[probabilities.argmax()],
            "probability": round(float(probabilities.max()), 6),
        }
        for batch in reader.outputs(expand(arguments.images))
        for path, probabilities in zip(batch.paths, batch.probabilities, strict=True)
    )
    rows.write(predictions, arguments)
    reader.raise_if_any_failed()
