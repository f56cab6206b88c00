"""Finding the files that the cells of a table name."""

import collections
import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from multiverse_jax.data.image_files import LeftOut, has_image_suffix, walk
from multiverse_jax.data.images import looks_like_image
from multiverse_jax.data.sources.masks import masks_among
from multiverse_jax.data.sources.named_files import composed
from multiverse_jax.data.sources.source import split_in
from multiverse_jax.errors import UserError, printable

# A name that is a number, as in 00012.jpg, or as pandas may write it.
_NUMBER = re.compile(r"0*([1-9][0-9]*|0)(?:\.0|(\.[A-Za-z]+))?")
# No file's name has this, so it marks those in the index that have lost their zeros.
_UNPADDED = "/"

# For a cell, each file that it could name, and the folder that it would start in.
Matcher = Callable[[str], dict[str, str]]


class FileFinder:
    """A cell is a path from `base`, or else the end of the path of one image below `base`.

    Given the `root` of the cache, it passes over masks that are named like their photos.
    """

    def __init__(self, base: Path, root: Path | None = None) -> None:
        self.base, self._root = os.path.normpath(base), root
        self._by_folders = functools.cache(self._group_by_folders)

    def literal(self, cell: str) -> str:
        return os.path.normpath(os.path.join(self.base, cell.replace("\\", "/")))  # noqa: PTH118

    def is_literal(self, cell: str) -> bool:
        file = self.literal(cell)
        return os.path.isfile(file) and (has_image_suffix(file) or looks_like_image(file))  # noqa: PTH113

    def matches(self, cell: str, unpadded: bool = False) -> dict[str, str]:
        """A `Matcher` for cells in either Unicode form, with or without the extension.

        If `unpadded`, 12 finds 00012.jpg where there is no 12.jpg.
        """
        *folders, name = PurePosixPath(composed(cell).replace("\\", "/")).parts or ("",)
        found = self._by_folders(name, len(folders)).get(tuple(folders), {})
        if unpadded and not found and (number := _unpadded(name)):
            return self._by_folders(number, len(folders)).get(tuple(folders), {})
        return found

    def matcher(self, cells: Iterable[str]) -> Matcher:
        """Spreadsheets strip the zeros from numbers, but not from only some of a table's."""
        padded = (cell for cell in cells if re.search(r"(^|[/\\])0[0-9][^/\\]*$", cell))
        return functools.partial(self.matches, unpadded=not any(map(self.matches, padded)))

    def tests(self, cells: Iterable[str]) -> Iterator[Callable[[str], object]]:
        """Whether one of these cells names a file: as it stands, or failing that in any way."""
        yield self.is_literal
        yield self.matcher(cells)

    def files(
        self, cells: Sequence[str], splits: Sequence[str | None]
    ) -> tuple[list[str], list[str]]:
        """The file of each cell, and the folders that the cells start in.

        A file that is not there keeps its literal path, so that decoding reports it.
        """
        files = list(map(self.literal, cells))
        missing = [row for row, file in enumerate(files) if not os.path.lexists(file)]
        if not missing:
            return files, [self.base]
        matcher = self.matcher(cells)
        if 2 * len(missing) < len(files):
            for row in missing:
                here = [f for f, start in matcher(cells[row]).items() if start == self.base]
                files[row] = here[0] if len(here) == 1 else files[row]
            return files, [self.base]
        matches = {cell: matcher(cell) for cell in cells}
        if self._root:
            namesakes = (file for found in matches.values() if len(found) > 1 for file in found)
            masks = masks_among(namesakes, self._root)
            for cell, found in matches.items():
                matches[cell] = {f: start for f, start in found.items() if f not in masks} or found
        starts = [set(found.values()) for found in matches.values() if found]
        complete = set.intersection(*starts) if starts else set()
        used = set()
        for row, (cell, split) in enumerate(zip(cells, splits, strict=True)):
            if found := matches[cell]:
                files[row] = self._choose(cell, found, split, complete)
                used.add(found[files[row]])
        return files, sorted(used)

    def _choose(
        self, cell: str, found: dict[str, str], split: str | None, complete: set[str]
    ) -> str:
        """Of namesakes, the one in the row's own split, else in the folder that has every file."""
        preferences: list[Callable[[str], bool]] = [
            lambda start: bool(split) and split_in(start[len(self.base) :]) == split,
            lambda start: start in complete,
            lambda start: start == self.base,
        ]
        files = list(found)
        for prefers in preferences if len(files) > 1 else ():
            files = [file for file in files if prefers(found[file])] or files
        if len(files) > 1:
            first, second = (os.path.relpath(file, self.base) for file in files[:2])
            remedy = "Name the images' folder with --config.data.image_folder=FOLDER."
            if found[files[0]] == found[files[1]]:
                remedy = "Give the whole name in the table, with its extension."
            raise UserError(
                printable(f"{cell!r} could be {first} or {second} in {self.base}. {remedy}")
            )
        return files[0]

    def _group_by_folders(self, name: str, depth: int) -> dict[tuple[str, ...], dict[str, str]]:
        """The files of one name, by their last `depth` folders. Every class may have a 1.jpg."""
        groups: dict[tuple[str, ...], dict[str, str]] = collections.defaultdict(dict)
        for file in self._by_name.get(name, ()):
            start, *folders, _ = file.rsplit(os.sep, depth + 1)
            groups[tuple(map(composed, folders))][file] = start
        return groups

    @functools.cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """Made only if a cell is not a literal path: the table may lie in a very large folder."""
        index: dict[str, list[str]] = {}
        for file in walk(self.base, LeftOut()):
            name = composed(file.rpartition(os.sep)[2])
            keys = {name, name.rpartition(".")[0] or name}
            for key in filter(None, keys | set(map(_unpadded, keys))):
                index.setdefault(key, []).append(file)
        return index


def _unpadded(name: str) -> str:
    """
    >>> [_unpadded(name) for name in ("00012.jpg", "012", "12.0", "000", "a012")]
    ['/12.jpg', '/12', '/12', '/0', '']
    """
    found = _NUMBER.fullmatch(name)
    return f"{_UNPADDED}{found[1]}{found[2] or ''}" if found else ""
