"""Write the embeddings of image files, and of those in folders."""

import argparse
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from multiverse_jax.cli import flags, inputs, output, runtime
from multiverse_jax.data.image_files import expand
from multiverse_jax.inference.files import FileReader, Outputs
from multiverse_jax.storage import replacing


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_model(parser)
    flags.add_copies(parser)
    parser.add_argument("images", nargs="+", metavar="IMAGES", help="files or folders")
    parser.add_argument(
        "--output",
        required=True,
        type=flags.file_ending(".npz"),
        metavar="FILE.npz",
        help="gets the arrays paths and embeddings",
    )
    runtime.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    runtime.start(arguments)
    reader = FileReader(inputs.model_from(arguments), arguments.copies)
    count, width = _write(reader.outputs(expand(arguments.images)), arguments.output)
    if arguments.json:
        output.print_json({"output": str(arguments.output), "rows": count, "dimensions": width})
    else:
        print(f"Wrote {count:,} embeddings of {width:,} dimensions to {arguments.output}.")
    reader.raise_if_any_failed()


def _write(batches: Iterable[Outputs], path: Path) -> tuple[int, int]:
    """As `numpy.savez`, but the embeddings wait on the disk until their number is known."""
    paths: list[str] = []
    with replacing(path) as file, tempfile.TemporaryFile(dir=path.parent) as waiting:
        for batch in batches:
            paths += batch.paths
            waiting.write(batch.embeddings.astype("<f4").tobytes())
        shape = len(paths), batch.embeddings.shape[1]
        waiting.seek(0)
        with zipfile.ZipFile(file, "w") as archive:
            with archive.open("paths.npy", "w", force_zip64=True) as member:
                np.save(member, np.array(paths))
            with archive.open("embeddings.npy", "w", force_zip64=True) as member:
                header = {"descr": "<f4", "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(member, header)
                shutil.copyfileobj(waiting, member)
    return shape
