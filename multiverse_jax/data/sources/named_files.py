"""Image files with the names of their classes, however those were found."""

import contextlib
import decimal
import logging
import os
import re
import unicodedata
from collections.abc import Collection, Container, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from multiverse_jax.data.cache import digest_of, fingerprint
from multiverse_jax.data.sources.source import Listing, Part, Source
from multiverse_jax.errors import UserError

# How NumPy, pandas and spreadsheets write a value that is not there.
NO_LABEL = frozenset(
    {"", "nan", "NaN", "NAN", "<NA>", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"}
)
_PERHAPS_NO_LABEL = frozenset({"na", "n/a", "null", "none", "?", "-", "unlabeled", "unlabelled"})

logger = logging.getLogger(__name__)


class Entry(NamedTuple):
    split: str
    label: str
    file: str


def composed(text: str) -> str:
    """macOS stores "é" as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", text)


def class_name(text: str) -> str:
    return composed(os.fsencode(text).decode(errors="replace").strip())


def plain(name: str) -> str:
    """
    >>> plain("Ann_Lee") == plain("ann lee")
    True
    """
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def _gist(label: str) -> str:
    """What is left of a label however it was typed or saved.

    >>> [_gist(label) for label in ("Owl.", "1", "01", "1E+00", "-1")]
    ['owl', '1', '1', '1', '-1']
    """
    text = unicodedata.normalize("NFKC", label)
    with contextlib.suppress(decimal.DecimalException):
        # Not names such as 1_2, nor 12e345, which is more likely an identifier.
        if re.fullmatch(r"[-+]?[\d.]+([eE][-+]\d\d)?", text):
            return format(decimal.Decimal(text).normalize(), "f")
    return plain(text).rstrip(".")


def missing_label_doubts(labels: Iterable[str], name: object) -> list[str]:
    """A warning if a label may stand for no class."""
    names = set(labels)
    # Hugging Face's mark, unless it is one of -1 and 1 or the start of a scale.
    marks = _PERHAPS_NO_LABEL | ({"-1"} if names > {"0", "1", "2"} and "-2" not in names else set())
    missing = sorted(label for label in names if label.lower() in marks)
    return _doubt(missing, name, "If it means that a label is missing")


def doubts_about(labels: Iterable[str], name: object) -> list[str]:
    """Warnings of labels that may stand for no class, or for several."""
    names = set(labels)
    pieces = {label: re.split(r"\s*[|,;]\s*|\s+", label) for label in sorted(names)}
    # Lists of tags give more classes than they have words, or join the names of other classes.
    few_words = len({piece for own in pieces.values() for piece in own}) < len(names)
    joined = [n for n, own in pieces.items() if own[1:] and (few_words or names.issuperset(own))]
    # What a JSON list or object becomes.
    joined += [n for n in pieces if n[:1] + n[-1:] in ("[]", "{}")]
    return missing_label_doubts(names, name) + _doubt(joined, name, "If it lists several")


def _doubt(found: Sequence[str], name: object, meaning: str) -> list[str]:
    remedy = f"{meaning}, remove those images"
    return [f"In {name}, {label!r} counts as a class. {remedy}" for label in found[:1]]


def files_source(entries: Iterable[Entry], name: Path, root: Path) -> Source:
    """The splits keep the order of `entries`, and so do the files of each class."""
    files_by_class: dict[str, dict[str, list[str]]] = {}
    for split, label, file in entries:
        files_by_class.setdefault(split, {}).setdefault(label, []).append(file)
    class_names = sorted({label for classes in files_by_class.values() for label in classes})
    if all(label.isdecimal() for label in class_names):
        class_names.sort(key=int)
    _check_spellings(class_names, files_by_class.values(), name)
    parts, every_file, beside = {}, [], os.path.normpath(name.parent)
    for split, classes in files_by_class.items():
        groups = [classes.get(label, []) for label in class_names]
        files = [file for group in groups for file in group]
        labels = np.repeat(np.arange(len(groups), dtype=np.int32), [len(g) for g in groups])
        parts[split] = Part.whole(files, labels, [_short_name(file, beside) for file in files])
        every_file += files
    # Splits and pairs files go by the names of images and their folders, so those are content too.
    names = {split: [part.labels.tolist(), part.short_names] for split, part in parts.items()}
    content = digest_of(fingerprint(every_file, root), names, class_names)
    return Source("files", str(name), content, lambda: Listing(parts, tuple(class_names)))


def _short_name(file: str, beside: str) -> str:
    """With its folder's name, unless that is the folder of the table, which anyone may rename."""
    folder, _, name = file.rpartition(os.sep)
    return name if folder == beside else f"{folder.rpartition(os.sep)[2]}/{name}"


def _check_spellings(
    class_names: Sequence[str], splits: Collection[Container[str]], name: Path
) -> None:
    """Letters may need both "A" and "a", so two spellings are refused only if no split has both."""
    seen: dict[str, str] = {}
    for label in class_names:
        twin = seen.setdefault(_gist(label), label)
        if twin == label:
            continue
        finding = f"{name} has both {twin!r} and {label!r}"
        if not any(twin in classes and label in classes for classes in splits):
            raise UserError(f"{finding}, in different splits. Spell the class one way.")
        logger.warning("%s, which count as two classes.", finding)
