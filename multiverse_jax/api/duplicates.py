"""`duplicates`."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from multiverse_jax import rules
from multiverse_jax.api.delivery import Output, delivery, unless_any_failed
from multiverse_jax.api.models import AnyModel, reading_as
from multiverse_jax.api.predicting import embedder
from multiverse_jax.errors import UserError
from multiverse_jax.inference import searching as finding
from multiverse_jax.inference.model import Images
from multiverse_jax.inference.searching import Gallery

logger = logging.getLogger(__name__)

_COLUMNS = "group", "path", "class", "split", "crosses_classes", "crosses_splits"
_NO_PIXELS = "Add --likeness=0 to go by the embeddings alone."


def duplicates(
    model: AnyModel,
    images: Images,
    threshold: float = 0.8,
    likeness: float = 0.9,
    output: Output = None,
    *,
    reading: Mapping[str, Any] | None = None,
) -> Any:
    """Groups near-identical images.

    Each gets a row with its `group`, `path`, `class` and `split`, and whether the group
    `crosses_classes` or `crosses_splits`.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name.
        images: A gallery, as for `search`, of up to 100,000 images.
        threshold (COSINE): The least cosine of two duplicates' embeddings.
        likeness (R): The least correlation of the edges in their thumbnails, or 0 for any.
        output (FILE.csv): Where to write the rows.
        reading: As for `enroll`.
    """
    threshold = rules.COSINE.checked("threshold", threshold)
    likeness = rules.RATE.checked("likeness", likeness)
    reader, deliver = embedder(reading_as(model, reading), "weights"), delivery(output, _COLUMNS)
    if len(gallery := Gallery(reader, images)) > finding.MOST_COMPARED:
        raise UserError(
            f"duplicates compares up to {finding.MOST_COMPARED:,} images, not {len(gallery):,}. "
            "Give a part of them at a time."
        )
    rows, embeddings = map(np.concatenate, zip(*gallery.embeddings(), strict=True))
    order = np.argsort(rows)
    pairs = rows[order][finding.near_pairs(embeddings[order], threshold)]
    names = gallery.names_of(paired := np.unique(pairs))
    if likeness and len(pairs):
        pictures = [gallery.image_of(row, names[row]) for row in paired.tolist()]
        if any(picture is None for picture in pictures):
            raise UserError(f"These embeddings have no image files. {_NO_PIXELS}")
        small = finding.thumbnails(pictures, reader.model.preprocessing, _NO_PIXELS)
        pairs = pairs[finding.likeness(small, np.searchsorted(paired, pairs)) >= likeness - 1e-6]

    found = []
    groups = finding.groups_of(pairs, len(gallery))
    for number, group in enumerate(groups, 1):
        paths = [names[row] for row in group.tolist()]
        classes, splits = zip(*map(gallery.place_of, group.tolist(), paths), strict=True)
        crosses = len(set(classes)) > 1, len(set(splits) - {""}) > 1
        for own in zip(paths, classes, splits, strict=True):
            found.append(dict(zip(_COLUMNS, (number, *own, *crosses), strict=True)))
    crossing = (len({row["group"] for row in found if row[key]}) for key in _COLUMNS[-2:])
    logger.info(
        "%s group(s) among %s images: %s across classes, and %s across splits.",
        *(f"{count:,}" for count in (len(groups), len(rows), *crossing)),
    )
    return unless_any_failed(reader, deliver(found))
