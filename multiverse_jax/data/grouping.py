"""Finds the groups of related images in a user's own data, from names, order and looks."""

import collections
import dataclasses
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.cache import cache_root, cached_folder, digest_of
from multiverse_jax.data.copies import MOST_SHOTS, NEAR, Looks, joined
from multiverse_jax.data.decoding import entry_name
from multiverse_jax.data.sources.source import Part, Source
from multiverse_jax.errors import UserError, printable

# A class with fewer images than this says too little about its order or its sameness.
SHORTEST_BURST = 8
# Many pictures that span classes, or make up this share of one, are a kind and not a thing.
_SHARE_OF_CLASS = 0.9
# In a recording, neighbours are at most this share as far apart as any two images of the class.
_STEP = 0.5
_ALL_THE_SAME = 0.05

_FRAME = re.compile(
    r"(?P<clip>.*?(?:(?<![a-z])(?:frame|frm|burst)|[_.-](?:mp4|mov|avi|mkv))[ _.-]*"
    r"|.*?(?<![a-z])(?:clip|video|vid|seq|sequence|recording)[ _-]?\d+[ _-]+f?)(?P<number>\d+)",
    re.IGNORECASE,
)
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-f]{32}")
_ALTERED = re.compile(
    r"(.*\d)[ _.-]+(?:aug(?:mented)?|copy|crop(?:ped)?|edit(?:ed)?|[hv]?flip(?:ped)?"
    r"|mirror(?:ed)?|resized|rot(?:ated?)?|small|thumb)(?![a-z]).*",
    re.IGNORECASE,
)


@dataclasses.dataclass(frozen=True)
class Grouped:
    """`parts` have their `groups`, if any images are related.

    `uniform` are the labels of the classes whose images are nearly all alike.
    """

    parts: Mapping[str, Part]
    uniform: Sequence[int] = ()


class _Name(NamedTuple):
    folder: str
    split: int
    stem: str

    @classmethod
    def all_of(cls, part: Part, split: int) -> Iterator["_Name"]:
        for row in part.rows.tolist():
            folder, _, file = (part.short_names[row] if part.short_names else "").rpartition("/")
            yield cls(folder, split, file.rpartition(".")[0] or file)


def is_grouped(source: Source, config: ConfigDict) -> bool:
    """Published sets have readers of their own, and keep their official splits."""
    return bool(config.grouping) and source.kind in ("files", "arrays")


def grouping_key(source: Source, config: ConfigDict) -> Any:
    """What groups depend on besides the source's fingerprint, which lacks most of each path."""
    if not (is_grouped(source, config) and config.group_pattern):
        return is_grouped(source, config)
    parts = _with_pattern(source.listing.parts, config.group_pattern).values()
    return digest_of([part.group_names for part in parts])


def grouped(source: Source, splits: Iterable[str], config: ConfigDict) -> Grouped:
    """Those stored splits of the source. The cache keeps their groups."""
    named = _with_pattern(source.listing.parts, config.group_pattern)
    parts = {split: named[split] for split in sorted(splits)}

    def find(folder: Path) -> list[int]:
        groups, uniform = find_groups(list(parts.values()), source.listing.class_names)
        np.save(folder / "groups.npy", groups)
        return uniform

    key = source.kind, source.fingerprint, list(parts), grouping_key(source, config)
    folder = cache_root(config.cache_dir) / "groups" / entry_name(key)
    uniform, groups = cached_folder(folder, find), np.load(folder / "groups.npy")
    if len(np.unique(groups)) < len(groups):
        ends = np.cumsum([len(part.rows) for part in parts.values()])
        for (split, part), own in zip(parts.items(), np.split(groups, ends), strict=False):
            numbers = np.full(len(part.images), -1)
            numbers[part.rows] = own
            parts[split] = dataclasses.replace(part, groups=numbers)
    return Grouped(parts, uniform)


def check_grouping_fields(source: Source, config: ConfigDict) -> None:
    """The fields must fit the training data. They apply to other data only where they fit."""
    for field in ("group_column", "group_pattern"):
        if config[field] and not (is_grouped(source, config) and config.name == "custom"):
            raise UserError(
                f"--config.data.{field} would be ignored: groups need data.grouping=True, and "
                "your own files or arrays with data.name=custom."
            )
    if pattern := config.group_pattern:
        paths = [path for own in _paths(source.listing.parts).values() for path in own if path]
        if not any(_matched(pattern, path) for path in paths):
            has = f"Its paths are like {printable(paths[0])}" if paths else "It has no files"
            raise UserError(
                f"--config.data.group_pattern={printable(pattern)} finds nothing in "
                f"{source.name}. {has}."
            )


def find_groups(parts: Sequence[Part], class_names: Sequence[str]) -> tuple[np.ndarray, list[int]]:
    """A group's number for each row of each part in turn, and the labels of uniform classes."""
    places = [(part, row) for part in parts for row in part.rows.tolist()]
    labels = np.concatenate([part.labels for part in parts])
    sizes = np.bincount(labels)
    looks = Looks.of(_Images(places))

    def is_a_kind(rows: list[int]) -> bool:
        if len(rows) <= MOST_SHOTS:
            return len(rows) > len(labels) / 2
        own = labels[rows]
        return bool((own != own[0]).any() or len(rows) > _SHARE_OF_CLASS * sizes[own[0]])

    uniform: set[int] = set()

    def looks_like_a_kind(rows: list[int]) -> bool:
        # A class that stands apart as a whole may be one clip all the same, in no known order.
        if (kind := is_a_kind(rows)) and len(own := set(labels[rows].tolist())) == 1:
            uniform.update(own)
        return kind

    starts = np.cumsum([0, *(len(part.rows) for part in parts)])
    series = [
        start + rows
        for part, start in zip(parts, starts, strict=False)
        for rows in rows_by_class(part)
    ]
    names = [name for split, part in enumerate(parts) for name in _Name.all_of(part, split)]
    given = (part.group_names[row] if part.group_names else "" for part, row in places)
    alike = looks.relatives(np.concatenate(series), looks_like_a_kind)
    sets = [
        *sharing(alike.tolist()),
        *sharing(name or None for name in given),
        *_clips(names, [class_names[label] for label in labels.tolist()]),
        *(rows for rows in _altered_copies(names) if not is_a_kind(rows)),
        *(run for rows in series for run in _recordings(looks, rows)),
    ]
    pairs = np.array([(rows[0], row) for rows in sets for row in rows[1:]], int).reshape(-1, 2)
    long = (rows for rows in series if len(rows) >= SHORTEST_BURST)
    uniform |= {int(labels[rows[0]]) for rows in long if looks.spread(rows) < _ALL_THE_SAME}
    return joined(pairs, len(labels)), sorted(uniform)


def in_order(part: Part) -> np.ndarray:
    """The places in `part.rows` as the images were taken: by name, with 9 before 10, or by row."""
    if not part.short_names:
        return np.argsort(part.rows, kind="stable")
    names = (part.short_names[row] for row in part.rows.tolist())
    keys = [re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name) for name in names]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__), int)


class _Images(Sequence[Any]):
    """Reads none before it is asked for, since arrays may be larger than memory."""

    def __init__(self, places: Sequence[tuple[Part, int]]) -> None:
        self.places = places

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: Any) -> Any:
        part, row = self.places[index]
        return part.images[row]


def rows_by_class(part: Part) -> list[np.ndarray]:
    """Places in `part.rows`, each class's in order."""
    order = in_order(part)
    order = order[np.argsort(part.labels[order], kind="stable")]
    return np.split(order, np.flatnonzero(np.diff(part.labels[order])) + 1)


def sharing(keys: Iterable[Any]) -> list[list[int]]:
    """The sets of rows that have one key, other than None."""
    rows_of = collections.defaultdict(list)
    for row, key in enumerate(keys):
        rows_of[key].append(row)
    return [rows for key, rows in rows_of.items() if key is not None and len(rows) > 1]


def _recordings(looks: Looks, rows: np.ndarray) -> Iterator[list[int]]:
    """The runs of a class's `rows` in which each picture follows from the last, if most do."""
    if len(rows) >= SHORTEST_BURST:
        follows = looks.steps(rows) < min(NEAR, _STEP * looks.spread(rows) - 1e-4)
        if follows.mean() > 0.5:
            yield from (run.tolist() for run in np.split(rows, np.flatnonzero(~follows) + 1))


def _clips(names: Sequence[_Name], classes: Sequence[str]) -> Iterator[list[int]]:
    """The frames of each clip."""
    # In a class of picture frames, frame_1.jpg is just the first.
    frames = [
        None if re.search("frame|burst", label, re.IGNORECASE) else _FRAME.match(name.stem)
        for name, label in zip(names, classes, strict=True)
    ]
    numbers = [frame and frame["number"] for frame in frames]
    for rows in sharing(frame and frame["clip"] for frame in frames):
        yield from _told_apart(rows, numbers, names)


def _altered_copies(names: Sequence[_Name]) -> Iterator[list[int]]:
    """Each photo with the copies that are named after it, such as IMG_7_flipped.jpg."""
    stems = [name.stem for name in names]
    altered = [_ROBOFLOW.fullmatch(stem) or _ALTERED.fullmatch(stem) for stem in stems]
    for rows in sharing(
        (name.folder, copy[1] if copy else name.stem)
        for name, copy in zip(names, altered, strict=True)
    ):
        if any(altered[row] for row in rows):
            yield from _told_apart(rows, stems, names)


def _told_apart(
    rows: list[int], members: Sequence[Any], names: Sequence[_Name], by: int = 0
) -> Iterator[list[int]]:
    """Where folders, or then splits, repeat a member of a series, each has its own."""
    places = {(names[row].folder, names[row].split, members[row]) for row in rows}
    if len(places) == len({members[row] for row in rows}):
        yield rows
    else:
        for own in sharing(names[row][by] for row in rows):
            yield from _told_apart([rows[place] for place in own], members, names, by + 1)


def _with_pattern(parts: Mapping[str, Part], pattern: str) -> Mapping[str, Part]:
    """With what the pattern finds as the `group_names` of the images that have none."""
    if not pattern:
        return parts
    named = {}
    for split, paths in _paths(parts).items():
        given = parts[split].group_names or [""] * len(paths)
        names = [name or _matched(pattern, path) for name, path in zip(given, paths, strict=True)]
        named[split] = dataclasses.replace(parts[split], group_names=names)
    return named


def _matched(pattern: str, path: str) -> str:
    try:
        expression = re.compile(pattern)
        if not expression.groups:
            raise re.error("it has no group in round brackets")
    except re.error as error:
        raise UserError(
            f"--config.data.group_pattern={printable(pattern)} is not usable: {error}. "
            r"For p12_left.jpg and p12_right.jpg, (p\d+)_ would do."
        ) from error
    found = expression.search(path) if path else None
    return (found and found[1]) or ""


def _paths(parts: Mapping[str, Part]) -> dict[str, list[str]]:
    """From the folder that holds all the files, so that they do not depend on where that is."""
    whole = {split: part_paths(part) or [""] * len(part.images) for split, part in parts.items()}
    files = [path for paths in whole.values() for path in paths if path]
    start = os.path.commonprefix(files)  # noqa: RUF071  (commonpath refuses mixed kinds of path)
    skip = start.rfind(os.sep) + 1
    return {s: [path[skip:].replace(os.sep, "/") for path in paths] for s, paths in whole.items()}


def part_paths(part: Part) -> list[str]:
    """Empty unless some of the images are files. Only a list can hold those."""
    images = part.images if isinstance(part.images, list) else ()
    paths = [os.fspath(image) if isinstance(image, str | os.PathLike) else "" for image in images]
    return paths if any(paths) else []
