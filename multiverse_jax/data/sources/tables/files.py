"""Finding the files that the cells of a table name."""

import collections
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath

from multiverse_jax.data.image_files import LeftOut, has_image_suffix, walk
from multiverse_jax.data.images import looks_like_image
from multiverse_jax.data.sources.named_files import composed
from multiverse_jax.data.sources.source import split_in
from multiverse_jax.errors import UserError, printable


class FileFinder:
    """A cell is a path from `base`, or else the end of the path of one image below `base`."""

    def __init__(self, base: Path) -> None:
        self.base = os.path.normpath(base)
        self._by_folders = functools.cache(self._group_by_folders)

    def literal(self, cell: str) -> str:
        return os.path.normpath(os.path.join(self.base, cell.replace("\\", "/")))  # noqa: PTH118

    def is_literal(self, cell: str) -> bool:
        file = self.literal(cell)
        return os.path.isfile(file) and (has_image_suffix(file) or looks_like_image(file))  # noqa: PTH113

    def matches(self, cell: str) -> dict[str, str]:
        """Each file that the cell could name, in either Unicode form, and the folder it starts in.

        The cell may lack the extension.
        """
        *folders, name = PurePosixPath(composed(cell).replace("\\", "/")).parts or ("",)
        return self._by_folders(name, len(folders)).get(tuple(folders), {})

    def files(
        self, cells: Sequence[str], splits: Sequence[str | None]
    ) -> tuple[list[str], list[str]]:
        """The file of each cell, and the folders that the cells start in.

        A file that is not there keeps its literal path, so that decoding reports it.
        """
        files = list(map(self.literal, cells))
        missing = [row for row, file in enumerate(files) if not os.path.lexists(file)]
        if 2 * len(missing) < len(files):
            for row in missing:
                here = [f for f, start in self.matches(cells[row]).items() if start == self.base]
                files[row] = here[0] if len(here) == 1 else files[row]
            return files, [self.base]
        matches = {cell: self.matches(cell) for cell in set(cells)}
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
                remedy = "Add the extension in the table."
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
            for key in {name, name.rpartition(".")[0] or name}:
                index.setdefault(key, []).append(file)
        return index
