"""Labels in the names of files, as in cat.12.jpg and great_dane_7.jpg."""

import collections
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from multiverse_jax.data.sources.named_files import Entry, class_name, label_key
from multiverse_jax.data.sources.source import split_in, words_of

_COUNTED = re.compile(
    r"(?P<label>.*?)(?P<gap>[ ._(-]*)[0-9]+\)?(?: \([0-9]+\)| (?:- )?copy(?: [0-9]+)?)*",
    re.IGNORECASE,
)
# The cameras' standard, DCF: four capitals or digits, and a counter of four digits.
_FROM_A_CAMERA = re.compile(r"[A-Z0-9_]{4}[0-9]{4}")
# What devices and programs call a picture, whatever it shows.
_NO_CLASS = frozenset(
    {"img", "image", "images", "imagen", "imag", "photo", "foto", "bild", "pic", "pict", "picture"}
    | {"dsc", "dscn", "dscf", "dcim", "imgp", "cimg", "mvimg", "pxl", "gopr", "dji", "pano", "mg"}
    | {"screenshot", "screen", "shot", "snapshot", "capture", "scan", "whatsapp", "received"}
    | {"vid", "video", "clip", "frame", "cam", "burst", "file", "page", "untitled", "download"}
    | {"copy", "unnamed", "patient", "subject", "sample", "batch", "session", "part", "isic"}
)
_LABELLED_SHARE = 0.9


def label_in(file: str) -> str:
    """What stands before a name's counter, or "" if that does not look like a class.

    >>> [label_in(name) for name in ("cat.12.jpg", "great_dane_7.jpg", "Owl (3).png", "r2d2-1.png")]
    ['cat', 'great_dane', 'Owl', 'r2d2']
    >>> [label_in(name) for name in ("IMG_0001.jpg", "12.jpg", "3fa9c2.jpg", "cat_2024_1.jpg")]
    ['', '', '', '']
    """
    stem = class_name(Path(file).stem)
    found = _COUNTED.fullmatch(stem)
    if not found or _FROM_A_CAMERA.fullmatch(stem):
        return ""
    label, words = found["label"], words_of(found["label"])
    # With a second number, either of them could be part of the class.
    unclear = re.search(r"(^|[ ._-])[0-9]+($|[ ._-])" if found["gap"] else r"[0-9]|^.$", label)
    telling = [word for word in words if word not in _NO_CLASS]
    generic = telling != words and all(len(word) < 3 and word.isascii() for word in telling)
    return "" if unclear or generic or not words else label


def entries_by_name(images: Mapping[str, Sequence[str]]) -> list[Entry]:
    """From each split's images. Empty unless the names divide nearly all the training images."""
    entries = []
    for split, files in images.items():
        named = [Entry(split, label, file) for file in files if (label := label_in(file))]
        # A competition's test images have numbers alone.
        entries += named if len(named) >= _LABELLED_SHARE * len(files) else []
    sizes = collections.Counter(label_key(e.label) for e in entries if e.split == "train")
    repeated = sum(size for size in sizes.values() if size > 1)
    are_splits = len(set(map(split_in, sizes)) - {None}) > 1
    # Labels that differ only in a number, as exp1 and exp2 do, count shots or batches.
    kinds = {tuple(re.split(r"[0-9]+", label)) for label in sizes}
    return entries if len(kinds) > 1 and 2 * repeated > sizes.total() and not are_splits else []
