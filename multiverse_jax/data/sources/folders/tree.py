"""A tree of folders with images, and which of its folders are splits."""

import dataclasses
import functools
import os

from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, split_in, words_of
from multiverse_jax.errors import UserError, listed

# A folder that is named with only these words says what its files are, and not what they show.
_KINDS_OF_FILE = frozenset({"images", "imgs", "img", "jpeg", "jpegimages", "jpg", "masks"})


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
    def loose(self) -> int:
        """How many of the images are in no folder of it."""
        return len(self.images) - sum(len(folder.images) for folder in self.folders.values())

    @property
    def lone(self) -> "Folder | None":
        return next(iter(self.folders.values())) if len(self.folders) == 1 else None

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


def names_a_kind_of_file(name: str) -> bool:
    """
    >>> [names_a_kind_of_file(name) for name in ("JPEGImages", "images_001", "cat images")]
    [True, True, False]
    """
    words = words_of(name)
    return bool(words) and _KINDS_OF_FILE.issuperset(words)


def unwrapped(folder: Folder, depth: int) -> Folder:
    """Steps into the lone folders that unpacking leaves, as in lfw/lfw or train/train."""
    inner = folder.lone
    if not inner or inner.loose or max(map(inner.depth_of, inner.images)) < depth:
        return folder
    return folder if inner.name.lower() in SPLIT_SPELLINGS else unwrapped(inner, depth)


def split_folders(top: Folder, depth: int) -> dict[str, Folder]:
    """For each split, the folder that holds its class folders. Empty if `top` has no splits."""
    # Without folders inside, "train" is a class that happens to be called so.
    nested = [folder for folder in top.folders.values() if folder.folders]
    found = [folder for folder in nested if folder.name.lower() in SPLIT_SPELLINGS]
    if "train" not in {split_in(folder.name) for folder in found} and look_like_splits(top):
        found = [folder for folder in nested if split_in(folder.name)]
    splits: dict[str, Folder] = {}
    for folder in found:
        if (twin := splits.setdefault(str(split_in(folder.name)), folder)) is not folder:
            raise UserError(f"{twin.path} and {folder.path} name the same split. Keep one.")
    if len(found) == 1 and _is_a_class(found[0], top, depth):
        return {}
    classes = {name for folder in found if not folder.lone for name in folder.folders}
    return {split: _inside(folder, classes, depth) for split, folder in splits.items()}


def look_like_splits(top: Folder) -> bool:
    """Whether most folders have a split's name among their words, as "seg_train" has."""
    splits = [split for name in top.folders if (split := split_in(name))]
    return "train" in splits and len(set(splits)) > 1 and 2 * len(splits) > len(top.folders)


def _is_a_class(only: Folder, top: Folder, depth: int) -> bool:
    """A single "train" may have folders of its own and still be a class, like its neighbours."""
    neighbours = [name for name, f in top.folders.items() if f.loose and f is not only]
    neighbours = [name for name in neighbours if name.lower() not in SPLIT_SPELLINGS]
    if not neighbours:
        return False
    if only.loose or (only.lone and not only.lone.folders):
        return True
    if len([name for name in neighbours if not split_in(name)]) > 1 and depth != 1:
        raise UserError(
            f"{only.path} could be a split, or a class beside {listed(neighbours, 2)}. If it is a "
            "class, add --config.data.class_depth=1. If it is a split, give it as the path."
        )
    return len(neighbours) > 1 and depth == 1


def _inside(split: Folder, classes: set[str], depth: int) -> Folder:
    """A split's lone folder is a class if another split has it among several, or if it is flat."""
    inner = split.lone
    if not inner or inner.name in classes:
        return split
    # So test/test/1.jpg and val/images/1.jpg are in no class.
    repeats = inner.name == split.name or names_a_kind_of_file(inner.name)
    wraps = not inner.loose and max(map(inner.depth_of, inner.images)) >= depth
    return _inside(inner, classes, depth) if repeats or wraps else split
