"""`search` and `duplicates`: the images of a gallery that are alike."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiverse_jax import rules
from multiverse_jax.api.delivery import Output, delivery, unless_any_failed
from multiverse_jax.api.models import AnyModel, reading_as
from multiverse_jax.api.predicting import embedder
from multiverse_jax.data.inputs import as_images
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.retrieval import nearest
from multiverse_jax.inference import searching as finding
from multiverse_jax.inference.model import CopyRule, Images
from multiverse_jax.inference.predicting import listed_images, name_of
from multiverse_jax.inference.searching import Gallery
from multiverse_jax.outputs import checked_output
from multiverse_jax.reporting import figures
from multiverse_jax.reporting.galleries import Tile, contact_sheet
from multiverse_jax.reporting.lettering import literal
from multiverse_jax.storage import AnyPath, write_atomically

logger = logging.getLogger(__name__)

_MATCHES = "query", "rank", "path", "cosine"
_WITH_CLASSES = *_MATCHES, "class"
_QUERIES_DRAWN, _MATCHES_DRAWN, _SIDE_DRAWN = 20, 10, 144

_DUPLICATES = "group", "path", "class", "split", "crosses_classes", "crosses_splits"
_COSINE = 0.8

Match = dict[str, Any]


def search(
    model: AnyModel,
    queries: Images,
    gallery: Images,
    top: int = 5,
    copies: CopyRule = "weights",
    output: Output = None,
    *,
    classes: bool = False,
    exclude_self: bool = False,
    sheet: AnyPath | None = None,
    reading: Mapping[str, Any] | None = None,
) -> Any:
    """Finds the images in a gallery that are most like each query.

    Each match gets a row with its `query`, `rank`, `path` and `cosine`.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name.
        queries: Files or folders.
        gallery (PATH): A folder, a table, or a file that `embed` wrote with this model.
        top: The matches for each query.
        copies: As for `Model.embed`.
        output (FILE.csv): Where to write the rows.
        classes: Adds each match's `class`, as training would read it, or else its folder's name.
        exclude_self: Leaves out the query's own file, though not a copy of it.
        sheet (FILE): A `.png` or `.pdf` file in which to draw the first 20 queries, with up to 10
            matches each.
        reading: As for `enroll`.
    """
    reader, top = embedder(reading_as(model, reading), copies), rules.MATCHES.checked("top", top)
    deliver = delivery(output, _WITH_CLASSES if classes else _MATCHES, _MATCHES, _WITH_CLASSES)
    picture = checked_output(sheet, (".png", ".pdf"), is_own=figures.is_figure) if sheet else None
    searched, items = Gallery(reader, gallery), listed_images(queries)
    asked, embeddings = map(
        np.concatenate, zip(*((b.rows, b.embeddings) for b in reader.outputs(items)), strict=True)
    )
    rows, cosines = nearest(embeddings, searched.embeddings(), top + bool(exclude_self))
    names = searched.names_of(rows)

    def class_of(match: Match) -> str:
        return searched.place_of(match["row"], match["path"])[0] if classes else ""

    def matches_of(number: int) -> list[Match]:
        query = name_of(items, int(asked[number]))
        found = [
            {"query": query, "row": row, "path": names[row], "cosine": round(cosine, 6)}
            for row, cosine in zip(rows[number].tolist(), cosines[number].tolist(), strict=True)
            if not (exclude_self and _same(query, names[row], queries is gallery))
        ]
        return [
            match | {"rank": rank, "class": class_of(match)}
            for rank, match in enumerate(found[:top], 1)
        ]

    if picture:
        drawn = [(int(row), matches_of(n)) for n, row in enumerate(asked[:_QUERIES_DRAWN])]
        _draw(picture, items, searched, drawn)
    matches = (match for number in range(len(asked)) for match in matches_of(number))
    return unless_any_failed(reader, deliver(matches))


def _same(query: str | int, match: str | int, one_list: bool) -> bool:
    if isinstance(query, int) or isinstance(match, int):
        return one_list and query == match
    return os.path.realpath(query) == os.path.realpath(match)


def _draw(
    file: Path, queries: Sequence[Images], gallery: Gallery, drawn: list[tuple[int, list[Match]]]
) -> None:
    pixel_range = gallery.reader.model.preprocessing.pixel_range
    geometry = Geometry(_SIDE_DRAWN, _SIDE_DRAWN, 3, fit="pad", pixel_range=pixel_range)

    def tile(image: Images | None, name: str | int, note: str) -> Tile:
        inputs = None if image is None else as_images([image], geometry)
        pixels = None if inputs is None else inputs[:][0]
        text = f"{literal(Path(str(name)).name, 15)}\n{note}"
        return Tile(None if getattr(inputs, "problems", None) else pixels, text)

    def match_tile(match: Match) -> Tile:
        note = f"{match['cosine']:.2f} {literal(match['class'], 11)}".strip()
        return tile(gallery.image_of(match["row"], match["path"]), match["path"], note)

    rows = [
        [tile(queries[row], name_of(queries, row), "query"), *map(match_tile, own[:_MATCHES_DRAWN])]
        for row, own in drawn
    ]
    write_atomically(file, figures.render(contact_sheet(rows))[file.suffix.lower().lstrip(".")])


def duplicates(
    model: AnyModel,
    images: Images,
    threshold: float | None = None,
    likeness: float | None = None,
    output: Output = None,
    *,
    reading: Mapping[str, Any] | None = None,
) -> Any:
    """Groups the images that are the same picture, when compared in detail.

    Each gets a row with its `group`, `path`, `class` and `split`, and whether the group
    `crosses_classes` or `crosses_splits`.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name.
        images: A gallery, as for `search`.
        threshold (COSINE): The least cosine that the model's embeddings of a pair must have too.
        likeness (R): Lists similar images instead, whose thumbnails agree by this much, from 0 to
            1. At 0, embeddings alone decide, with a threshold of 0.8 unless another is given.
        output (FILE.csv): Where to write the rows.
        reading: As for `enroll`.
    """
    if likeness is not None:
        likeness = rules.RATE.checked("likeness", likeness)
    if threshold is not None or likeness == 0:
        threshold = rules.COSINE.checked("threshold", _COSINE if threshold is None else threshold)
    reader, deliver = embedder(reading_as(model, reading), "weights"), delivery(output, _DUPLICATES)
    gallery = Gallery(reader, images)
    if likeness == 0 and len(gallery) > finding.MOST_COMPARED:
        raise UserError(
            f"--likeness=0 compares up to {finding.MOST_COMPARED:,} images, not {len(gallery):,}. "
            "Give a part of them at a time."
        )
    names = gallery.distinct()
    groups = finding.duplicate_groups(gallery, names, threshold, likeness)
    places = {row: gallery.place_of(row, name) for row, name in names.items()}

    found = []
    for number, group in enumerate(groups, 1):
        classes, splits = zip(*(places[row] for row in group), strict=True)
        crosses = len(set(classes)) > 1, len(set(splits) - {""}) > 1
        for row in group:
            values = number, names[row], *places[row], *crosses
            found.append(dict(zip(_DUPLICATES, values, strict=True)))
    logger.info("%s", _summary(found, places.values(), len(names) - reader.failures))
    if likeness is not None and found:
        logger.warning("With --likeness these are only similar. Look at them before deleting any.")
    return unless_any_failed(reader, deliver(found))


def _summary(found: list[Match], places: Iterable[finding.Place], count: int) -> str:
    """Counts groups across classes or splits only where there are several to cross."""

    def groups(column: str) -> str:
        return f"{len({row['group'] for row in found if row[column]}):,}"

    classes, splits = (set(names) - {""} for names in zip(*places, strict=True))
    kinds = [kind for kind, names in (("classes", classes), ("splits", splits)) if len(names) > 1]
    across = ", and ".join(f"{groups(f'crosses_{kind}')} across {kind}" for kind in kinds)
    summary = f"{groups('group')} group(s) among {count:,} images{': ' * bool(across)}{across}."
    if kinds == ["classes"]:
        summary += " The data has no splits yet. Training keeps related images in one split."
    return summary
