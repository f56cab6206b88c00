"""Find the images in a gallery that are most like each query."""

import argparse
from collections.abc import Sequence

import numpy as np

from multiverse_jax.cli import flags, inputs, rows, runtime
from multiverse_jax.data.image_files import expand
from multiverse_jax.inference.files import FileReader
from multiverse_jax.inference.search import nearest
from multiverse_jax.rules import whole


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    flags.add_copies(parser)
    parser.add_argument("queries", nargs="+", metavar="QUERIES", help="files or folders")
    parser.add_argument("--gallery", required=True, metavar="DIR", help="the images to search")
    parser.add_argument(
        "--top",
        type=flags.taking(whole(1, 1000)),
        default=5,
        metavar="N",
        help="matches for each query (default: 5)",
    )
    rows.add_arguments(parser)
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    runtime.start(arguments)
    reader = FileReader(inputs.model_from(arguments), arguments.copies)
    gallery = expand([arguments.gallery])
    batches = list(reader.outputs(expand(arguments.queries)))
    embeddings = np.concatenate([batch.embeddings for batch in batches])
    paths, cosines = nearest(embeddings, reader.outputs(gallery), arguments.top)
    matches = (
        {"query": query, "rank": rank + 1, "path": path, "cosine": round(float(cosine), 6)}
        for row, query in enumerate(path for batch in batches for path in batch.paths)
        for rank, (path, cosine) in enumerate(zip(paths[row], cosines[row], strict=True))
    )
    rows.write(matches, arguments)
    reader.raise_if_any_failed()
