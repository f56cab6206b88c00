"""`predict` and `embed`: a result for each of any number of images."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from multiverse_jax import rules
from multiverse_jax.api.delivery import Output, delivery, unless_any_failed
from multiverse_jax.api.map_files import MapFolder
from multiverse_jax.api.models import AnyModel, as_model
from multiverse_jax.api.results import Figures
from multiverse_jax.inference.embedding_file import (
    holds_embeddings,
    origin_of,
    write_embeddings,
)
from multiverse_jax.inference.model import CopyRule, Images, refuse_probabilities
from multiverse_jax.inference.predicting import ImageReader, Outputs, listed_images
from multiverse_jax.outputs import checked_output
from multiverse_jax.storage import AnyPath


def predict(
    model: AnyModel,
    images: Images,
    copies: CopyRule = "weights",
    output: Output = None,
    top: int | None = None,
    unknown: bool = False,
    maps: AnyPath | None = None,
) -> Any:
    """Classifies images.

    Each gets a row with its `path`, the likeliest `label`, and that label's `probability`.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name.
        images: Files or folders.
        copies: As for `Model.predict`.
        output (FILE.csv): Where to write the rows.
        top: Gives each image a row for each of this many labels, with their `rank`.
        unknown: Adds `known`, which is False for an image that is of none of the classes.
        maps (DIR): Draws there where the net looked in each image, and adds that file as `map`.

    Raises:
        UnreadableError: If some files cannot be read, once the others are done.

    Note:
        `images` may also be open files, Pillow images or arrays, whose `path` is their position.
        With `output`, the rows are not held in memory, and the result says what was written. It
        may also be a function, which is given an iterator over the rows.
    """
    reader = ImageReader(model := as_model(model), copies)
    count = 1 if top is None else rules.MATCHES.checked("top", top)
    rule = model.rule_for(copies) if unknown else None
    columns = _prediction_columns(top is not None, unknown, bool(maps))
    every_form = itertools.starmap(_prediction_columns, itertools.product((0, 1), repeat=3))
    deliver, items = delivery(output, columns, *every_form), listed_images(images)
    if folder := MapFolder(maps, model, copies) if maps else None:
        items = folder.others_among(items)

    def rows_of(batch: Outputs) -> Iterator[dict[str, Any]]:
        blank = [None] * len(batch.paths)
        known = rule.accepts(batch.embeddings).tolist() if rule else blank
        drawn = folder.draw([items[n] for n in batch.rows], batch.paths) if folder else blank
        found = zip(batch.paths, batch.probabilities, known, drawn, strict=True)
        for path, each, accepted, file in found:
            for rank, n in enumerate(np.argsort(-each, kind="stable")[:count], 1):
                row = {"path": path, "rank": rank, "label": model.class_names[n], "known": accepted}
                yield row | {"probability": round(float(each[n]), 6), "map": file}

    rows = (row for batch in reader.outputs(items) for row in rows_of(batch))
    return unless_any_failed(reader, deliver(rows))


def embed(
    model: AnyModel, images: Images, copies: CopyRule = "weights", output: AnyPath | None = None
) -> Figures:
    """Gives the `paths` of images, and their `embeddings`, which are not normalised.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name.
        images: Files or folders.
        copies: As for `Model.embed`.
        output (FILE.npz): Where to write those two arrays.
    """
    reader = embedder(model, copies)
    batches = reader.outputs(listed_images(images))
    if output:
        file = checked_output(output, [".npz"], is_own=holds_embeddings)
        count, width = write_embeddings(batches, file, origin_of(reader.model, copies))
        return unless_any_failed(reader, Figures(output=str(file), rows=count, dimensions=width))
    paths, embeddings = _gathered(batches)
    return unless_any_failed(reader, Figures(paths=paths, embeddings=embeddings))


def _prediction_columns(ranked: int, known: int, mapped: int) -> list[str]:
    return [
        "path",
        *["rank"] * ranked,
        "label",
        "probability",
        *["known"] * known,
        *["map"] * mapped,
    ]


def embedder(model: AnyModel, copies: CopyRule) -> ImageReader:
    refuse_probabilities(copies)
    return ImageReader(as_model(model), copies)


def _gathered(batches: Iterable[Outputs]) -> tuple[list[str | int], np.ndarray]:
    paths, embeddings = zip(*((batch.paths, batch.embeddings) for batch in batches), strict=True)
    return [path for some in paths for path in some], np.concatenate(embeddings)
