"""Image files with the names of their classes, however those were found."""

import logging
import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from multiverse_jax.data.cache import digest_of, fingerprint
from multiverse_jax.data.sources.source import EncodedImages, Origin, Part, Source
from multiverse_jax.errors import UserError

logger = logging.getLogger(__name__)

# Split, then class name, to files.
Listing = Mapping[str, Mapping[str, Sequence[str]]]


def class_name(text: str) -> str:
    """macOS stores "é" as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", os.fsencode(text).decode(errors="replace").strip())


def plain(name: str) -> str:
    """
    >>> plain("Ann_Lee") == plain("ann lee")
    True
    """
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def files_origin(listing: Listing, name: Path, root: Path) -> Origin:
    class_names = sorted({label for classes in listing.values() for label in classes})
    if all(label.isdecimal() for label in class_names):
        class_names.sort(key=int)
    _check_spellings(class_names, listing, name)
    parts, beside = {}, os.path.normpath(name.parent)
    for split, classes in listing.items():
        groups = [classes.get(label, []) for label in class_names]
        files = [file for group in groups for file in group]
        labels = np.repeat(np.arange(len(groups), dtype=np.int32), [len(g) for g in groups])
        short_names = [_short_name(file, beside) for file in files]
        parts[split] = Part(
            EncodedImages(len(files), files.__getitem__), labels, files, short_names
        )
    # Splits and pairs files go by the names of images and their folders, so those are content too.
    names = {split: [part.labels.tolist(), part.short_names] for split, part in parts.items()}
    every_file = [file for part in parts.values() for file in part.files]
    content = digest_of(fingerprint(every_file, root), names, class_names)
    source = Source(parts, tuple(class_names))
    return Origin("files", str(name), content, lambda: source)


def _short_name(file: str, beside: str) -> str:
    """With its folder's name, unless that is the folder of the table, which anyone may rename."""
    folder, _, name = file.rpartition(os.sep)
    return name if folder == beside else f"{folder.rpartition(os.sep)[2]}/{name}"


def _check_spellings(class_names: Sequence[str], listing: Listing, name: Path) -> None:
    """Letters may need both "A" and "a", so two spellings are refused only if no split has both."""
    seen: dict[str, str] = {}
    for label in class_names:
        twin = seen.setdefault(plain(label), label)
        if twin == label:
            continue
        finding = f"{name} has both {twin!r} and {label!r}"
        if not any(twin in classes and label in classes for classes in listing.values()):
            raise UserError(f"{finding}, in different splits. Spell the class one way.")
        logger.warning("%s, which count as two classes.", finding)
