"""Which folders of a tree are the classes, and the doubts about that."""

import collections
import logging
import os
from collections.abc import Mapping

from multiverse_jax.data.sources.folders.tree import Folder, look_like_splits, names_a_kind_of_file
from multiverse_jax.data.sources.source import SPLIT_SPELLINGS, Hints, words_of
from multiverse_jax.errors import UserError, listed, printable

logger = logging.getLogger(__name__)

# Split, then the name of a class as it is stored, to that class's folders.
ClassFolders = Mapping[str, Mapping[str, list[Folder]]]
# A split, the names of the class folders that lead to one of its folders, and that folder.
_Start = tuple[str, tuple[str, ...], Folder]


def class_folders(
    top: Folder, splits: Mapping[str, Folder], hints: Hints
) -> tuple[ClassFolders, str]:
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


def why_not_classes(top: Folder, splits: Mapping[str, Folder], classes: ClassFolders) -> str:
    """A reason to think that the folders stand for something else, if there is one."""
    if not splits and look_like_splits(top):
        return f"The folders {listed(list(top.folders))} in {top.path} look like splits"
    for own in classes.values():
        # Such as skin_images_1 and skin_images_2.
        volumes = len({tuple(words_of(name)) for name in own}) == 1 and len(own) > 1
        for name, (folder, *_) in own.items():
            if names_a_kind_of_file(name) or (volumes and "images" in words_of(name)):
                return f"{folder.path} is named for its files, and not for a class"
            if folder.name == top.name and folder.folders.keys() & own.keys() - {name}:
                return f"{folder.path} looks like a second copy of the data, and not a class"
    return ""


def without_masks(classes: ClassFolders) -> tuple[ClassFolders, list[str]]:
    """Where a class has cat/images and cat/masks. Also gives the folders that were left out."""
    left_out: list[str] = []

    def pictures(folder: Folder) -> Folder:
        kinds = [inner for name, inner in folder.folders.items() if names_a_kind_of_file(name)]
        masks = [inner for inner in kinds if "masks" in words_of(inner.name)]
        if len(masks) in (0, len(kinds)):
            return folder
        left_out.extend(inner.path for inner in masks)
        dropped = {image for inner in masks for image in inner.images}
        return Folder(folder.path, [image for image in folder.images if image not in dropped])

    kept = {
        split: {name: list(map(pictures, folders)) for name, folders in own.items()}
        for split, own in classes.items()
    }
    return kept, left_out


def warn_of_other_depths(classes: ClassFolders, hints: Hints) -> None:
    own = classes.get("train") or next(iter(classes.values()))
    folders = [folder for group in own.values() for folder in group]
    if joined := next((group for group in own.values() if len(group) > 1), None):
        logger.warning(
            "Folders of one name count as one class, such as %s. "
            "--config.data.full_class_names=True keeps them apart.",
            listed([folder.path for folder in joined], 2),
        )
    depths = collections.Counter(f.depth_of(image) for f in folders for image in f.images)
    ((usual, _),) = depths.most_common(1)
    innermost = [names[-1] for folder in folders for names in folder.at_depth(usual) if names]
    if not hints.class_depth and len(innermost) > len(folders):
        logger.warning(
            "The classes are %s, and the folders inside them are pooled. --config.data.class_depth"
            "=%d makes the innermost folders the classes (%s); at 1, this note is not shown.",
            listed(list(own), 3),
            usual + 1,
            listed(list(dict.fromkeys(innermost)), 3),
        )


def _splits_inside_classes(top: Folder) -> list[_Start]:
    """If every class is laid out as cat/train and cat/test."""
    starts: list[_Start] = [
        (SPLIT_SPELLINGS[name.lower()], (label,), folder)
        for (label, name), folder in top.at_depth(2).items()
        if name.lower() in SPLIT_SPELLINGS
    ]
    trained = {above for split, above, _ in starts if split == "train"}
    return starts if len(starts) > len(trained) == len(top.folders) else []
