"""A folder for each class, perhaps within splits. Failing that, tables or the files' names."""

import collections
import contextlib
import dataclasses
import functools
import logging
import os
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from pathlib import Path

from multiverse_jax.data.archives import is_archive_name
from multiverse_jax.data.image_files import NOT_IMAGES, UNREADABLE, LeftOut, walk
from multiverse_jax.data.sources.in_names import entries_by_name
from multiverse_jax.data.sources.masks import MASKS, masks_among
from multiverse_jax.data.sources.named_files import (
    Entry,
    class_name,
    composed,
    files_source,
    missing_label_doubts,
    spelt_alike,
)
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Hints, Source, split_in, words_of
from multiverse_jax.data.sources.tables import (
    grouped_by_tables,
    tables_source,
    understand,
    uppermost,
)
from multiverse_jax.data.sources.tables.cells import NoLabelsError
from multiverse_jax.errors import UserError, listed, printable

# A folder that is named with only these words says what its files are, and not what they show.
_KINDS_OF_FILE = frozenset({"images", "imgs", "img", "jpeg", "jpegimages", "jpg", "masks"})
_TABLE_SUFFIXES = (".csv", ".tsv", "metadata.jsonl")
_REMEDY = (
    "Put the images in a folder for each class, give a table of their labels, or name them all "
    "like cat_1.jpg and dog_2.jpg."
)
# Predictions and noisy labels agree with the folders more than this, and unrelated groups less.
_AGREEMENT = 2 / 3

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, eq=False)
class Folder:
    """`images` are those in and below it. Folders without any are not part of the tree."""

    path: str
    images: list[str]

    @property
    def name(self) -> str:
        return self.path.rpartition(os.sep)[2]

    @functools.cached_property
    def folders(self) -> dict[str, "Folder"]:
        start = self.path.rstrip(os.sep) + os.sep
        groups: dict[str, list[str]] = {}
        for image in self.images:
            name, deeper, _ = image[len(start) :].partition(os.sep)
            if deeper:
                groups.setdefault(name, []).append(image)
        return {name: Folder(start + name, images) for name, images in groups.items()}

    @property
    def loose(self) -> list[str]:
        """The images that are in no folder of it."""
        return [image for image in self.images if not self.depth_of(image)]

    @property
    def lone(self) -> "Folder | None":
        return next(iter(self.folders.values())) if len(self.folders) == 1 else None

    def without(self, images: Container[str]) -> "Folder":
        return Folder(self.path, [image for image in self.images if image not in images])

    def is_wrapping(self, depth: int) -> bool:
        """Whether it holds only folders, and these go deep enough to be the classes."""
        return not self.loose and max(map(self.depth_of, self.images)) >= depth

    def depth_of(self, image: str) -> int:
        return image.count(os.sep, len(self.path.rstrip(os.sep)) + 1)

    def at_depth(self, depth: int) -> dict[tuple[str, ...], "Folder"]:
        """The folders that many levels down, by the names that lead to them."""
        if not depth:
            return {(): self}
        return {
            (name, *names): inner
            for name, folder in self.folders.items()
            for names, inner in folder.at_depth(depth - 1).items()
        }


# Split, then the name of a class as it is stored, to that class's folders.
_Classes = Mapping[str, Mapping[str, list[Folder]]]
# A split, the names of the class folders that lead to one of its folders, and that folder.
_Start = tuple[str, tuple[str, ...], Folder]


def folder_source(given: Path, hints: Hints, root: Path) -> Source:
    left_out = LeftOut()
    whole = Folder(str(given), walk(given, left_out))
    if left_out[UNREADABLE]:
        raise UserError(f"Cannot read {listed(left_out[UNREADABLE])}. Check the permissions.")
    others = left_out[NOT_IMAGES]
    tables = [file for file in others if file.lower().endswith(_TABLE_SUFFIXES)]
    left_out[NOT_IMAGES] = [file for file in others if not file.lower().endswith(_TABLE_SUFFIXES)]

    def from_tables(hints: Hints) -> Source:
        source = tables_source(given, list(map(Path, tables)), hints, root)
        left_out["no table lists them"] = _unused(whole, source)
        left_out.warn()
        return source

    if hints.for_tables:
        # Other data than the training set may have class folders instead.
        with contextlib.suppress(*([] if hints.binding else [NoLabelsError])):
            return from_tables(dataclasses.replace(hints, binding=True))

    masks = masks_among(whole.images, root) if hints.skip_masks else set()
    photos = whole.without(masks)
    top = _unwrapped(photos, hints.class_depth)
    splits = _split_folders(top, hints.class_depth)
    classes, reading = _class_folders(top, splits, hints)
    doubt = "" if hints.class_depth else _why_not_classes(top, splits, classes)
    entries, home, mask_folders = list[Entry](), "", list[str]()
    if doubt or all(len(own) < 2 for own in classes.values()):
        no_table = None
        try:
            if tables:
                return from_tables(hints)
        except NoLabelsError as error:
            no_table = error
        entries, home = _by_name(photos, hints)
        if doubt and not entries:
            raise UserError(
                f"{printable(doubt)}. {_REMEDY} If these folders are the classes, add "
                "--config.data.class_depth=1." + (f"\n{no_table}" if no_table else "")
            )
        if no_table and not entries:
            raise no_table
    if entries:
        reading = "the files' names give the classes"
        unlabelled, giver = "their names give no class", "files' names"
    elif classes:
        _refuse_merged_names(classes, given)
        if hints.class_depth != 1:
            classes, mask_folders = _without_masks(classes)
        entries = _in_folders(classes)
        if hints.binding and not hints.for_folders:
            _refuse_rival_tables([e for e in entries if e.split == "train"], tables, given)
        _warn_of_other_depths(classes, hints)
        unlabelled, giver = f"in no class folder{' of a split' if splits else ''}", "folders"
    else:
        has = f" It has {listed(others, 2)}." if others else ""
        raise UserError(
            f"{given} has no class folders with images in a supported format.{has} {_REMEDY}"
        )

    logger.info("Reading %s: %s.", printable(str(given)), printable(reading))
    entries = spelt_alike(entries, given) if hints.merge_spellings else entries
    grouped, used = grouped_by_tables(entries, list(map(Path, tables)), given, hints)
    source = files_source(grouped, given, root, home)
    for finding in missing_label_doubts(source.listing.class_names, given):
        logger.warning("%s.", finding)
    left_out[MASKS] = _standing_for(masks, whole)
    left_out["the masks of the images beside them"] = mask_folders
    left_out[unlabelled] = [path for path in _unused(photos, source) if path not in mask_folders]
    left_out["without images"] = _empty_folders([top, *splits.values()], left_out)
    left_out[f"the {giver} give the classes (to use a table, give it as the path)"] = [
        table for table in tables if Path(table) not in used
    ]
    left_out.warn()
    return source


def _in_folders(classes: _Classes) -> list[Entry]:
    return [
        Entry(split, label, image)
        for split, own in classes.items()
        for label, folders in zip(map(class_name, own), own.values(), strict=True)
        for folder in folders
        for image in folder.images
    ]


def _by_name(whole: Folder, hints: Hints) -> tuple[list[Entry], str]:
    """The images whose names give their classes, where no folder does, and the folder of all."""
    if hints.binding and hints.for_folders:
        return [], ""
    top = whole
    while top.lone and not top.loose:
        above, top = top, top.lone
        wraps = top.name == above.name or is_archive_name(Path(above.path))
        # One class is no use for training, but it may well be enrolled or scored.
        if not (hints.binding or wraps or _names_no_class(top.name)):
            return [], ""
    splits: dict[str, list[Folder]] = {}
    for folder in top.folders.values():
        splits.setdefault(split_in(folder.name) or "", []).append(folder)
    others = splits.pop("", [])
    splits.setdefault("train", [*others, Folder(top.path, top.loose)])
    images = {split: [i for folder in own for i in folder.images] for split, own in splits.items()}
    holders = {image.rpartition(os.sep)[0] for own in images.values() for image in own}
    between = {name for holder in holders for name in Path(holder).relative_to(top.path).parts}
    return entries_by_name(images) if all(map(_names_no_class, between)) else [], top.path


def _names_no_class(folder: str) -> bool:
    return bool(split_in(folder)) or _names_a_kind_of_file(folder)


def has_split_folders(folder: Path) -> bool:
    return any(inner.name.lower() in SPLIT_SPELLINGS for inner in folder.glob("*/"))


def _unwrapped(folder: Folder, depth: int) -> Folder:
    """Steps into the lone folders that unpacking leaves, as in lfw/lfw."""
    inner = folder.lone
    if inner and inner.is_wrapping(depth) and inner.name.lower() not in SPLIT_SPELLINGS:
        return _unwrapped(inner, depth)
    return folder


def _split_folders(top: Folder, depth: int) -> dict[str, Folder]:
    """For each split, the folder that holds its class folders. Empty if `top` has no splits."""
    # Without folders inside, "train" is a class that happens to be called so.
    nested = [folder for folder in top.folders.values() if folder.folders]
    found = [folder for folder in nested if folder.name.lower() in SPLIT_SPELLINGS]
    if "train" not in {split_in(folder.name) for folder in found} and _look_like_splits(top):
        found = [folder for folder in nested if split_in(folder.name)]
    splits: dict[str, Folder] = {}
    for folder in found:
        if (twin := splits.setdefault(str(split_in(folder.name)), folder)) is not folder:
            raise UserError(f"{twin.path} and {folder.path} name the same split. Keep one.")
    if len(found) == 1 and _is_a_class(found[0], top, depth):
        return {}
    classes = {name for folder in found if not folder.lone for name in folder.folders}

    def inside(split: Folder) -> Folder:
        """A lone folder is a class if another split has it among several, or if it is flat."""
        inner = split.lone
        if not inner or inner.name in classes:
            return split
        # So test/test/1.jpg and val/images/1.jpg are in no class.
        repeats = inner.name == split.name or _names_a_kind_of_file(inner.name)
        return inside(inner) if repeats or inner.is_wrapping(depth) else split

    return {split: inside(folder) for split, folder in splits.items()}


def _look_like_splits(top: Folder) -> bool:
    """Whether most folders have a split's name among their words, as "seg_train" has."""
    splits = [split for name in top.folders if (split := split_in(name))]
    return "train" in splits and len(set(splits)) > 1 and 2 * len(splits) > len(top.folders)


def _is_a_class(only: Folder, top: Folder, depth: int) -> bool:
    """A single "train" may have folders of its own and still be a class, like its neighbours."""
    neighbours = [name for name, f in top.folders.items() if f.loose and f is not only]
    neighbours = [name for name in neighbours if name.lower() not in SPLIT_SPELLINGS]
    if neighbours and (only.loose or (only.lone and not only.lone.folders)):
        return True
    if len([name for name in neighbours if not split_in(name)]) > 1 and depth != 1:
        raise UserError(
            f"{only.path} could be a split, or a class beside {listed(neighbours, 2)}. If it is a "
            "class, add --config.data.class_depth=1. If it is a split, give it as the path."
        )
    return len(neighbours) > 1 and depth == 1


def _class_folders(top: Folder, splits: Mapping[str, Folder], hints: Hints) -> tuple[_Classes, str]:
    """The folders of each split's classes, and that reading in words."""
    starts: list[_Start] = [(split, (), folder) for split, folder in splits.items()]
    inside = [] if splits else _splits_inside_classes(top)
    starts = starts or inside or [("train", (), top)]
    depth = hints.class_depth or 1
    for _, above, folder in starts:
        if shallow := [i for i in folder.images if 0 < len(above) + folder.depth_of(i) < depth]:
            if hints.binding:
                raise UserError(
                    f"data.class_depth is {depth}, but {printable(shallow[0])} is not that deep. "
                    "Count the folders down to those of the classes, without the splits."
                )
            depth = 1
    classes: dict[str, dict[str, list[Folder]]] = {}
    for split, above, start in starts:
        for below, folder in start.at_depth(depth - len(above)).items():
            names = above + below
            name = "/".join(names) if hints.full_class_names else names[-1]
            classes.setdefault(split, {}).setdefault(name, []).append(folder)

    where = "in" if depth == 1 else f"{depth} levels down in"
    if splits:
        roles = (
            f"{os.path.relpath(splits[split].path, top.path)} is the {split} split"
            for split in classes
        )
        return classes, f"{', '.join(roles)}, and the folders {where} each are the classes"
    rest = "each top folder holds its own splits" if inside else "there are no splits"
    return classes, f"the folders {where} {top.path} are the classes, and {rest}"


def _splits_inside_classes(top: Folder) -> list[_Start]:
    """If every class is laid out as cat/train and cat/test."""
    starts: list[_Start] = [
        (SPLIT_SPELLINGS[name.lower()], (label,), folder)
        for (label, name), folder in top.at_depth(2).items()
        if name.lower() in SPLIT_SPELLINGS
    ]
    trained = {above for split, above, _ in starts if split == "train"}
    return starts if len(starts) > len(trained) == len(top.folders) else []


def _why_not_classes(top: Folder, splits: Mapping[str, Folder], classes: _Classes) -> str:
    """A reason to think that the folders stand for something else, if there is one."""
    if not splits and _look_like_splits(top):
        return f"The folders {listed(list(top.folders))} in {top.path} look like splits"
    for own in classes.values():
        # Such as skin_images_1 and skin_images_2.
        volumes = len({tuple(words_of(name)) for name in own}) == 1 and len(own) > 1
        for name, (folder, *_) in own.items():
            if _names_a_kind_of_file(name) or (volumes and "images" in words_of(name)):
                return f"{folder.path} is named for its files, and not for a class"
            if folder.name == top.name and folder.folders.keys() & own.keys() - {name}:
                return f"{folder.path} looks like a second copy of the data, and not a class"
            if any(
                split_in(inner.name) == "train" and inner.folders
                for inner in folder.folders.values()
            ):
                return f"{folder.path} looks like a whole data set, which you may give by itself"
    return ""


def _names_a_kind_of_file(name: str) -> bool:
    """
    >>> [_names_a_kind_of_file(name) for name in ("JPEGImages", "images_001", "cat images")]
    [True, True, False]
    """
    words = words_of(name)
    return bool(words) and _KINDS_OF_FILE.issuperset(words)


def _refuse_merged_names(folders: _Classes, name: Path) -> None:
    """No two names of folders may become one `class_name`."""
    spellings = collections.defaultdict(set)
    for own in folders.values():
        for folder in own:
            spellings[class_name(folder)].add(composed(folder.strip()))
    garbled = {label: found for label, found in spellings.items() if found != {label}}
    if garbled:
        shown = listed(sorted(repr(os.fsencode(f))[1:] for fs in garbled.values() for f in fs))
        finding = f"The names of the folders {shown} in {name} are not UTF-8"
        if any(len(found) > 1 for found in garbled.values()):
            raise UserError(f"{finding}, so they cannot be told apart. Rename them.")
        logger.warning("Names of folders that are not UTF-8 give garbled classes: %s.", shown)
    for own in folders.values():
        seen: dict[str, str] = {}
        for folder in map(composed, own):
            if (twin := seen.setdefault(folder.strip(), folder)) != folder:
                raise UserError(
                    f"The folders {twin!r} and {folder!r} in {name} differ only in the spaces "
                    "around their names. Join them, or rename one."
                )


def _without_masks(classes: _Classes) -> tuple[_Classes, list[str]]:
    """Where a class has cat/images and cat/masks. Also gives the folders that were left out."""
    left_out: list[str] = []

    def pictures(folder: Folder) -> Folder:
        kinds = [inner for name, inner in folder.folders.items() if _names_a_kind_of_file(name)]
        masks = [inner for inner in kinds if "masks" in words_of(inner.name)]
        if len(masks) in (0, len(kinds)):
            return folder
        left_out.extend(inner.path for inner in masks)
        return folder.without({image for inner in masks for image in inner.images})

    kept = {
        split: {name: list(map(pictures, folders)) for name, folders in own.items()}
        for split, own in classes.items()
    }
    return kept, left_out


def _refuse_rival_tables(training: Sequence[Entry], tables: Sequence[str], top: Path) -> None:
    """Refuses class folders that a table contradicts, as when they only spread the files out.

    Any table counts against folders that are merely numbered, and a training table against any.
    """
    names = sorted({entry.label for entry in training})
    numbered = len({tuple(words_of(name)) for name in names}) == 1 or all(
        re.fullmatch(r"[0-9a-f]{1,2}", name) for name in names
    )
    rivals = [t for t in map(Path, tables) if numbered or split_in(t.stem) == "train"]
    for table in uppermost(rivals):
        try:
            reading = understand(table, top, None, Hints())
        except UserError:
            continue
        labels = {entry.file: entry.label for entry in reading.entries}
        pairs = collections.Counter(
            (entry.label, labels[file])
            for entry in training
            if (file := os.path.normpath(entry.file)) in labels
        )
        if 2 * pairs.total() > len(training) and not _agree(pairs):
            heading = reading.label_heading
            column = f"label_column={heading!r}" if heading else "image_folder=."
            raise UserError(
                f"The folders {listed(names, 3)} could be the classes, but {table} groups "
                f"their images otherwise. Add --config.data.{column} to follow the table, or "
                "--config.data.class_depth=1 to follow the folders."
            )


def _agree(pairs: collections.Counter[tuple[str, str]]) -> bool:
    """Whether the folder mostly tells the label, and the label the folder."""

    def told_by(side: int) -> Iterable[int]:
        return {pair[side]: count for pair, count in reversed(pairs.most_common())}.values()

    return all(sum(told_by(side)) > _AGREEMENT * pairs.total() for side in (0, 1))


def _warn_of_other_depths(classes: _Classes, hints: Hints) -> None:
    own = classes.get("train") or next(iter(classes.values()))
    folders = [folder for group in own.values() for folder in group]
    if joined := next((group for group in own.values() if len(group) > 1), None):
        logger.warning(
            "Folders of one name count as one class, unless you add "
            "--config.data.full_class_names=True: %s.",
            listed([folder.path for folder in joined], 2),
        )
    depths = collections.Counter(f.depth_of(image) for f in folders for image in f.images)
    ((usual, _),) = depths.most_common(1)
    innermost = [names[-1] for folder in folders for names in folder.at_depth(usual) if names]
    if not hints.class_depth and len(innermost) > len(folders):
        logger.warning(
            "The classes are %s, and the folders inside them are pooled. --config.data.class_depth"
            "=%d makes the innermost folders the classes, such as %s. At 1, this is not shown.",
            listed(list(own), 3),
            usual + 1,
            listed(list(dict.fromkeys(innermost)), 3),
        )


def _unused(whole: Folder, source: Source) -> list[str]:
    """The images that are not in `source`."""
    parts = source.listing.parts.values()
    used = {os.path.normpath(str(image)) for part in parts for image in part.images}
    return _standing_for({i for i in whole.images if os.path.normpath(i) not in used}, whole)


def _standing_for(images: set[str], folder: Folder) -> list[str]:
    """The paths of `images`, where a folder stands for all of its own."""
    if images.isdisjoint(folder.images):
        return []
    if images.issuperset(folder.images):
        return [folder.path]
    below = [path for inner in folder.folders.values() for path in _standing_for(images, inner)]
    return below + [image for image in folder.loose if image in images]


def _empty_folders(holders: Iterable[Folder], left_out: LeftOut) -> list[str]:
    """Those that stand where a class or a split could, unless they are left out already."""
    named = {path for paths in left_out.values() for path in paths}
    return [
        str(inner)
        for holder in holders
        for inner in sorted(Path(holder.path).glob("[!._@$#]*/"))
        if inner.name not in holder.folders and str(inner) not in named
    ]
