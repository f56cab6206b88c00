"""`predict`, `embed` and `search`: a result for each of any number of images."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from multiverse_jax import rules
from multiverse_jax.api import tables
from multiverse_jax.api.models import AnyModel, as_model
from multiverse_jax.api.results import Figures, Rows
from multiverse_jax.data.text_files import Row, write_csv_file
from multiverse_jax.errors import UnreadableError
from multiverse_jax.inference.files import ImageReader, Outputs, listed_images
from multiverse_jax.inference.model import CopyRule, Images, refuse_probabilities
from multiverse_jax.inference.search import nearest
from multiverse_jax.outputs import checked_output
from multiverse_jax.storage import AnyPath

# A `.csv` file, or a function that is handed the rows as they are computed.
Output = AnyPath | Callable[[Iterator[dict[str, Any]]], Any] | None
T = TypeVar("T")

_MATCHES = "query", "rank", "path", "cosine"


def predict(
    model: AnyModel,
    images: Images,
    copies: CopyRule = "weights",
    output: Output = None,
    top: int | None = None,
    unknown: bool = False,
) -> Any:
    """A row for each image: its `path`, the likeliest `label`, and that label's `probability`.

    Args:
        model: A `Model`, a path or a zoo name.
        images: Files, folders, open files, Pillow images or arrays. For an image that has no path,
            `path` is its position.
        copies: As for `Model.predict`.
        output: A `.csv` file for the rows, which are then not held in memory; the result says what
            was written. Or a function that is given an iterator over them.
        top: Gives each image a row for each of its `top` likeliest labels, with their `rank`.
        unknown: Adds `known`, which is what `Model.is_known` says of the image.

    Raises:
        UnreadableError: If some files cannot be read, once the others are done.
    """
    reader = ImageReader(model := as_model(model), copies)
    count = 1 if top is None else rules.MATCHES.checked("top", top)
    rule = model.rule_for(copies) if unknown else None
    columns = _prediction_columns(top is not None, unknown)
    deliver = _delivery(output, columns, *map(_prediction_columns, (0, 0, 1, 1), (0, 1, 0, 1)))

    def rows_of(batch: Outputs) -> Iterator[list[Any]]:
        known = rule.accepts(batch.embeddings).tolist() if rule else [None] * len(batch.paths)
        for path, each, accepted in zip(batch.paths, batch.probabilities, known, strict=True):
            for rank, n in enumerate(np.argsort(-each, kind="stable")[:count], 1):
                row = {"path": path, "rank": rank, "label": model.class_names[n], "known": accepted}
                row["probability"] = round(float(each[n]), 6)
                yield [row[column] for column in columns]

    rows = (row for batch in reader.outputs(listed_images(images)) for row in rows_of(batch))
    return _unless_any_failed(reader, deliver(rows))


def embed(
    model: AnyModel, images: Images, copies: CopyRule = "weights", output: AnyPath | None = None
) -> Figures:
    """The `paths` of the images, and their `embeddings` (N, D).

    The arguments are those of `predict`, but `output` is an `.npz` file for those two arrays.
    """
    reader = _embedder(model, copies)
    batches = reader.outputs(listed_images(images))
    if output:
        file = checked_output(output, [".npz"], is_own=tables.holds_embeddings)
        count, width = tables.write_embeddings(batches, file)
        return _unless_any_failed(reader, Figures(output=str(file), rows=count, dimensions=width))
    paths, embeddings = _gathered(batches)
    return _unless_any_failed(reader, Figures(paths=paths, embeddings=embeddings))


def search(
    model: AnyModel,
    queries: Images,
    gallery: Images,
    top: int = 5,
    copies: CopyRule = "weights",
    output: Output = None,
) -> Any:
    """For each `query`, the `rank`, `path` and `cosine` of the `top` nearest images of the gallery.

    The other arguments are those of `predict`.
    """
    reader, deliver = _embedder(model, copies), _delivery(output, _MATCHES)
    top, gallery = rules.MATCHES.checked("top", top), listed_images(gallery)
    names, embeddings = _gathered(reader.outputs(listed_images(queries)))
    paths, cosines = nearest(embeddings, reader.outputs(gallery), top)
    rows = (
        (query, rank + 1, path, round(float(cosine), 6))
        for row, query in enumerate(names)
        for rank, (path, cosine) in enumerate(zip(paths[row], cosines[row], strict=True))
    )
    return _unless_any_failed(reader, deliver(rows))


def _prediction_columns(ranked: int, known: int) -> list[str]:
    return ["path", *["rank"] * ranked, "label", "probability", *["known"] * known]


def _embedder(model: AnyModel, copies: CopyRule) -> ImageReader:
    refuse_probabilities(copies)
    return ImageReader(as_model(model), copies)


def _gathered(batches: Iterable[Outputs]) -> tuple[list[str | int], np.ndarray]:
    paths, embeddings = zip(*((batch.paths, batch.embeddings) for batch in batches), strict=True)
    return [path for some in paths for path in some], np.concatenate(embeddings)


def _delivery(
    output: Output, columns: Sequence[str], *also_own: Sequence[str]
) -> Callable[[Iterable[Sequence[Any]]], Any]:
    """Checks the output at once, and returns what takes rows of cells to it.

    `also_own` are other columns that the same command may have written there before.
    """

    def is_own(file: Path) -> bool:
        return any(tables.holds_rows(own, file) for own in (columns, *also_own))

    take: Callable[[Any], Any] = Rows
    if callable(output):
        take = output
    elif output:
        file = checked_output(output, [".csv"], is_own=is_own)
        take = functools.partial(_written, file)
    return lambda rows: take(dict(zip(columns, row, strict=True)) for row in rows)


def _written(file: Path, rows: Iterable[Row]) -> Figures:
    return Figures(output=str(file), rows=write_csv_file(rows, file))


def _unless_any_failed(reader: ImageReader, result: T) -> T:
    if reader.failures:
        message = f"{reader.failures:,} file(s) could not be read. The others are done."
        raise UnreadableError(message, result)
    return result
