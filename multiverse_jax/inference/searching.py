"""Galleries of images to search, and the near-identical images in one."""

import functools
import logging
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from multiverse_jax.data.cache import cache_root, digest_of
from multiverse_jax.data.images import list_problems
from multiverse_jax.data.inputs import FileImages, as_images
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.sources.locate import locate
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS
from multiverse_jax.data.sources.tables import TABLE_SUFFIXES
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import blocks, unit_rows
from multiverse_jax.evaluation.retrieval import neighbours
from multiverse_jax.inference.embedding_cache import cached_embeddings
from multiverse_jax.inference.embedding_file import EmbeddingFile, origin_of
from multiverse_jax.inference.model import Images
from multiverse_jax.inference.predicting import ImageReader, is_path, listed_images, name_of
from multiverse_jax.storage import user_path

logger = logging.getLogger(__name__)


# The most of a file's images that are embedded again, if it does not name its model.
_CHECKED = 3

# A class and a split. Either may be empty.
Place = tuple[str, str]

# The time to find duplicates grows with the square of this.
MOST_COMPARED = 100_000
_NEIGHBOURS = 10


class Gallery:
    """Any images, a table of them, or `embed`'s file. An image is known by its row."""

    def __init__(self, reader: ImageReader, given: Images) -> None:
        if isinstance(given, list | tuple) and len(given) == 1 and is_path(given[0]):
            (given,) = given
        self.reader, self.given = reader, given
        self.path = user_path(given) if is_path(given) else None
        suffix = self.path.suffix.lower() if self.path and not self.path.is_dir() else ""
        self.file = EmbeddingFile(self.path) if self.path and suffix == ".npz" else None
        self.is_table = suffix in TABLE_SUFFIXES
        self.items: Any = ()
        if self.file:
            self._refuse_another_model(self.file)
        elif self.is_table:
            self.items = [path for path, _ in self._listed]
        else:
            self.items = _each_file_once(listed_images(given))

    def __len__(self) -> int:
        return self.file.count if self.file else len(self.items)

    def embeddings(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows and embeddings of some readable images at a time."""
        if self.file:
            return self.file.parts()
        roots = self.given if isinstance(self.given, list | tuple) else [self.given]
        if self.is_table or all(is_path(root) and user_path(root).is_dir() for root in roots):
            key = digest_of(self._origin, sorted(str(user_path(root).resolve()) for root in roots))
            database = cache_root() / "embeddings" / f"{key}.sqlite"
            return cached_embeddings(self.reader, self.items, database)
        return ((batch.rows, batch.embeddings) for batch in self.reader.outputs(self.items))

    def names_of(self, rows: np.ndarray) -> Mapping[int, str | int]:
        """A path, or else a position."""
        if self.file:
            return self.file.paths_of(rows)
        return {row: name_of(self.items, row) for row in np.unique(rows).tolist()}

    def image_of(self, row: int, name: str | int) -> Images | None:
        if self.file:
            return name if isinstance(name, str) else None
        return self.items[row]

    def place_of(self, row: int, name: str | int) -> Place:
        """An image's class and split as training would read them, or else as its folders say."""
        if self.is_table:
            return self._listed[row][1]
        if isinstance(name, int):
            return "", ""
        path = os.path.abspath(name)  # noqa: PTH100  (which also drops any "..")
        if place := self._places.get(path):
            return place
        folders = PurePath(path).parts[1:-1][-2:]
        splits = [SPLIT_SPELLINGS[f.lower()] for f in folders if f.lower() in SPLIT_SPELLINGS]
        others = [f for f in folders if f.lower() not in SPLIT_SPELLINGS]
        return "".join(others[-1:]), "".join(splits[-1:])

    @functools.cached_property
    def _origin(self) -> dict[str, str]:
        return origin_of(self.reader.model, self.reader.copies)

    @functools.cached_property
    def _places(self) -> dict[str, Place]:
        try:
            return dict(self._listed) if self.path and not self.file else {}
        except UserError:  # Not a data set, which a gallery need not be.
            return {}

    @functools.cached_property
    def _listed(self) -> list[tuple[str, Place]]:
        """A table may give one file several classes or splits, and then it is here for each."""
        listing = locate(self.given, self.reader.model.config.data).listing
        rows = (
            (
                os.path.normpath(str(part.images[row])),
                (listing.class_names[label], split if len(listing.parts) > 1 else ""),
            )
            for split, part in listing.parts.items()
            for row, label in zip(part.rows.tolist(), part.labels.tolist(), strict=True)
        )
        return list(dict.fromkeys(rows))

    def _refuse_another_model(self, file: EmbeddingFile) -> None:
        if (
            file.width != self.reader.model.embedding_size
            or file.names_another(self.reader.model, self.reader.copies)
            or not (file.origin or self._gives_the_same(file))
        ):
            raise UserError(
                f"The embeddings in {file.path} are from another model, depth or copy, and do not "
                "compare with this one's. Make them again with `embed`."
            )

    def _gives_the_same(self, file: EmbeddingFile) -> bool:
        (_, paths), (_, stored) = next(file.parts("paths")), next(file.parts())
        first = enumerate(paths[: min(len(stored), 100)].tolist())
        rows = [n for n, path in first if isinstance(path, str) and Path(path).is_file()][:_CHECKED]
        if not rows:
            logger.warning(
                "%s does not name its model, and its images are not here to check it by.", file.path
            )
            return True
        found = self.reader.model.embed(paths[rows].tolist(), self.reader.copies)
        return bool(
            (np.linalg.norm(unit_rows(found) - unit_rows(stored[rows]), axis=1) < 0.01).any()
        )


def _each_file_once(items: Sequence[Images]) -> Sequence[Images]:
    """Folders that overlap must not make a file its own duplicate."""
    if not all(map(is_path, items)):
        return items
    return list({os.path.abspath(item): item for item in items}.values())  # noqa: PTH100


def near_pairs(embeddings: np.ndarray, least_cosine: float) -> np.ndarray:
    """(pairs, 2): each image with those of its nearest that are near enough.

    Duplicates must also pass `likeness`, since an embedding makes all images of a class alike.
    """
    rows = np.arange(len(embeddings))
    others = neighbours(embeddings, rows, _NEIGHBOURS)
    pairs = np.stack([np.repeat(rows, others.shape[1]), others.ravel()], axis=1)
    pairs = np.unique(np.sort(pairs, axis=1), axis=0)
    return pairs[_alike(embeddings, pairs, unit_rows) >= least_cosine - 1e-6]


def thumbnails(images: Sequence[Any], like: Geometry, remedy: str) -> np.ndarray:
    """uint8 (N, 32, 32, 1), of the whole pictures."""
    inputs = as_images(images, Geometry(32, 32, 1, fit="stretch", pixel_range=like.pixel_range))
    small = inputs[:]
    if isinstance(inputs, FileImages) and inputs.problems:
        raise UserError(f"Cannot read {list_problems(inputs.problems.values())}\n{remedy}")
    return small


def likeness(small: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The correlation of the edges in two `thumbnails`, or 1 if those are equal.

    Plain pixels would correlate for any two things on one background.
    """
    equal = [np.array_equal(small[first], small[second]) for first, second in pairs]
    return np.where(equal, 1.0, _alike(small, pairs, _edges))


def groups_of(pairs: np.ndarray, count: int) -> list[np.ndarray]:
    """The rows that pairs join, directly or through others, in the order of their first."""
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    _, group = connected_components(graph, directed=False)
    rows = np.argsort(group, kind="stable")
    groups = np.split(rows, np.flatnonzero(np.diff(group[rows])) + 1)
    return sorted((rows for rows in groups if len(rows) > 1), key=lambda rows: rows[0])


def _edges(small: np.ndarray) -> np.ndarray:
    steps = (np.diff(small.astype(np.float32), axis=axis) for axis in (1, 2))
    return unit_rows(np.hstack([step.reshape(len(small), -1) for step in steps]))


def _alike(
    items: np.ndarray, pairs: np.ndarray, as_units: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    cosines = np.empty(len(pairs))
    for block in blocks(len(pairs), 2 * math.prod(items.shape[1:])):
        first, second = (as_units(items[rows]) for rows in pairs[block].T)
        cosines[block] = (first * second).sum(axis=1)
    return cosines
