"""Galleries of images to search, and the near-identical images in one."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from multiverse_jax.data.cache import cache_root, digest_of
from multiverse_jax.data.copies import NEAR, Looks, joined
from multiverse_jax.data.duplicates import groups_of_duplicates, in_detail
from multiverse_jax.data.grouping import sharing
from multiverse_jax.data.sources.arrays import as_stored
from multiverse_jax.data.sources.locate import locate
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS
from multiverse_jax.data.sources.tables import TABLE_SUFFIXES
from multiverse_jax.errors import UserError, listed
from multiverse_jax.evaluation.arrays import unit_rows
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

# The time to compare embeddings grows with the square of this.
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
            return self._current_embeddings(self.file)
        roots = self.given if isinstance(self.given, list | tuple) else [self.given]
        if self.is_table or all(is_path(root) and user_path(root).is_dir() for root in roots):
            return cached_embeddings(self.reader, self.items, self._database(roots))
        return ((batch.rows, batch.embeddings) for batch in self.reader.outputs(self.items))

    def names_of(self, rows: np.ndarray) -> Mapping[int, str | int]:
        """A path, or else a position."""
        if self.file:
            return self.file.paths_of(rows)
        return {row: name_of(self.items, row) for row in np.unique(rows).tolist()}

    def distinct(self) -> dict[int, str | int]:
        """Names by row. A file comes once, or under one name for each place that a table gives."""
        names = dict(self.names_of(np.arange(len(self))))
        if not (self.file or self.is_table):
            return names
        gone = self._stale[1] if self.file else ()
        files = {row: name for row, name in names.items() if is_path(name) and row not in gone}
        rows = {
            (name, self.is_table and self.place_of(row, name)): row
            for row, name in zip(files, _own_names(list(files.values())), strict=True)
        }
        in_memory = {row: name for row, name in names.items() if not is_path(name)}
        return dict(sorted((in_memory | {row: name for (name, _), row in rows.items()}).items()))

    def report(self, problems: Iterable[str], count: int) -> None:
        """Of files that could not be read, among `count`."""
        failed = list(problems)
        for problem in failed:
            logger.warning("Cannot read %s.", problem)
        self.reader.failures += len(failed)
        if len(failed) == count:
            raise UserError("None of the images could be read.")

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

    def _database(self, roots: Sequence[Any]) -> Path:
        key = digest_of(self._origin, sorted(str(user_path(root).resolve()) for root in roots))
        return cache_root() / "embeddings" / f"{key}.sqlite"

    def _current_embeddings(self, file: EmbeddingFile) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        changed, gone = self._stale
        stale = np.array([*changed, *gone], int)
        for rows, embeddings in file.parts():
            if (current := ~np.isin(rows, stale)).any():
                yield rows[current], embeddings[current]
        if changed:
            files, rows = list(changed.values()), np.array(list(changed))
            # The cache needs one image that it can read, and these may all be damaged.
            with contextlib.suppress(*([UserError] if len(stale) < file.count else [])):
                for some, new in cached_embeddings(self.reader, files, self._database([file.path])):
                    yield rows[some], new

    @functools.cached_property
    def _stale(self) -> tuple[dict[int, str], dict[int, str]]:
        """The files that have changed, and those that are gone, since `embed` wrote its file."""
        assert self.file
        changed, gone = self.file.stale()
        if len(gone) == self.file.count:
            logger.warning(
                "The images of %s are not at the paths that `embed` stored, such as %s, so they "
                "cannot be checked, drawn or recognised as the query. If they still exist, work "
                "from the folder in which `embed` ran.",
                *(self.path, listed([gone[0]])),
            )
            return {}, {}
        for files, fate in (
            (changed, "changed, and are read again"),
            (gone, "gone, and are left out"),
        ):
            if files:
                logger.warning(
                    "%s file(s) of %s have %s: %s. `embed` brings it up to date.",
                    *(f"{len(files):,}", self.path, fate, listed(list(files.values()), 3)),
                )
        return changed, gone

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


def _identity(path: Any) -> Any:
    """The same for all paths that lead to one file."""
    with contextlib.suppress(OSError, ValueError):
        stat = os.stat(path)  # noqa: PTH116  (pathlib doubles the time for a large folder)
        # Some network drives number no files.
        return (stat.st_dev, stat.st_ino) if stat.st_ino else os.path.realpath(path)
    return os.fspath(path)


def _own_names(paths: Sequence[Any]) -> list[Any]:
    """For each path, the one among them that names its file, through no link if there is one."""
    names: dict[Any, Any] = {}
    for path, key in zip(paths, keys := list(map(_identity, paths)), strict=True):
        if key not in names or _links_in(path) < _links_in(names[key]):
            names[key] = path
    return [names[key] for key in keys]


def _links_in(path: Any) -> int:
    return sum(step.is_symlink() for step in (Path(path), *Path(path).parents))


def _each_file_once(items: Sequence[Images]) -> Sequence[Images]:
    """Links, and folders that overlap, must not make a file its own duplicate."""
    if isinstance(items, np.ndarray):
        return items
    names = iter(_own_names([item for item in items if is_path(item)]))
    once = ((next(names) if is_path(item) else row, item) for row, item in enumerate(items))
    return [item if isinstance(key, int) else key for key, item in dict(once).items()]


def duplicate_groups(
    gallery: Gallery, names: Mapping[int, str | int], cosine: float | None, likeness: float | None
) -> list[list[int]]:
    """Among the rows that `names` has. The limits are those of `duplicates`."""
    rows = np.array(list(names), int)
    units = None
    if cosine is not None:
        found, embeddings = map(np.concatenate, zip(*gallery.embeddings(), strict=True))
        rows, places, _ = np.intersect1d(found, rows, return_indices=True)
        units = unit_rows(embeddings[places])
    if units is not None and likeness == 0:
        others = neighbours(units, np.arange(len(rows)), _NEIGHBOURS)
        pairs = np.stack(np.broadcast_arrays(np.arange(len(rows))[:, None], others), -1)
        pairs = np.sort(pairs.reshape(-1, 2), axis=1)[:, ::-1]
    else:
        images = _pictures(gallery, {row: names[row] for row in rows.tolist()})
        looks = Looks.of(images)
        gallery.report(looks.problems.values(), len(images))
        pairs = looks.nearest_earlier(NEAR if likeness is None else 1 - likeness, _NEIGHBOURS)
    if units is not None and cosine is not None:
        near = [units[first] @ units[second] >= cosine - 1e-6 for first, second in pairs.tolist()]
        pairs = pairs[np.array(near, bool)]
    if likeness is None:
        groups = groups_of_duplicates(pairs, in_detail(images))
    else:
        groups = sharing(joined(pairs, len(rows)).tolist())
    return [rows[group].tolist() for group in groups]


def _pictures(gallery: Gallery, names: Mapping[int, str | int]) -> Any:
    images = [gallery.image_of(row, name) for row, name in names.items()]
    if gallery.file and not any(isinstance(n, str) and Path(n).exists() for n in names.values()):
        raise UserError(
            "These embeddings have no image files here. Add --likeness=0 to go by the embeddings "
            "alone."
        )
    return as_stored(images, "The images")
