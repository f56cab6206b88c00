"""Image files with the names of their classes, however those were found."""

import collections
import contextlib
import dataclasses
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
from multiverse_jax.errors import UserError, listed

# How NumPy, pandas and spreadsheets write a value that is not there.
NO_LABEL = frozenset(
    {"", "nan", "NaN", "NAN", "<NA>", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!"}
)
PERHAPS_NO_LABEL = frozenset({"na", "n/a", "null", "none", "?", "-", "unlabeled", "unlabelled"})
# Variation selectors and fillers, which show nothing although they are not format characters.
_BLANKS = re.compile("[\u034f\u115f\u1160\u3164\ufe00-\ufe0f\uffa0]")

logger = logging.getLogger(__name__)


class Entry(NamedTuple):
    split: str
    label: str
    file: str
    group: str = ""


def composed(text: str) -> str:
    """macOS stores "é" as two characters, and other systems as one."""
    return unicodedata.normalize("NFC", text)


def class_name(text: str) -> str:
    return composed(os.fsencode(text).decode(errors="replace").strip())


def label_key(label: str) -> str:
    r"""Equal for labels that differ only in case or in characters that cannot be seen.

    A single letter keeps its case, since an alphabet needs both "A" and "a".

    >>> [label_key(label) for label in ("Lime\u200b", "GREAT\xa0 dane", "A")]
    ['lime', 'great dane', 'A']
    """
    text = _visible(label)
    return composed(text.casefold()) if len(text) > 1 else text


def _visible(label: str) -> str:
    shown = (c for c in label if c.isspace() or unicodedata.category(c) not in ("Cc", "Cf"))
    return composed(" ".join(_BLANKS.sub("", "".join(shown)).split()))


def usual_spellings(labels: Iterable[str], name: object) -> dict[str, str]:
    """For each label, the commonest of those with its `label_key`. Says which were merged."""
    counts = collections.Counter(labels)
    usual: dict[str, str] = {}
    for label in sorted(
        counts, key=lambda label: (label != _visible(label), -counts[label], label)
    ):
        usual.setdefault(label_key(label), label)
    spellings = {label: usual[label_key(label)] for label in sorted(counts)}
    if merged := [f"{label!r} as {own!r}" for label, own in spellings.items() if label != own]:
        logger.warning(
            "Labels that differ only in case or in invisible characters are one class, unless "
            "data.merge_spellings is False. Merged: %s, in %s.",
            listed(merged, 4),
            name,
        )
    return spellings


def spelt_alike(entries: Sequence[Entry], name: Path) -> list[Entry]:
    usual = usual_spellings((entry.label for entry in entries), name)
    return [e if usual[e.label] == e.label else e._replace(label=usual[e.label]) for e in entries]


def plain(name: str) -> str:
    """
    >>> plain("Ann_Lee") == plain("ann lee")
    True
    """
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def gist(label: str) -> str:
    """What is left of a label however it was typed or saved.

    >>> [gist(label) for label in ("Owl.", "1", "01", "1E+00", "-1")]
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
    marks = PERHAPS_NO_LABEL | ({"-1"} if names > {"0", "1", "2"} and "-2" not in names else set())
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
    return [f"{label!r} counts as a class. {remedy} from the data: {name}" for label in found[:1]]


def files_source(entries: Iterable[Entry], name: Path, root: Path, home: str = "") -> Source:
    """The splits keep the order of `entries`, and so do the files of each class.

    `home` is the folder whose own name does not matter, if that is not the one that holds `name`.
    """
    by_class: dict[str, dict[str, list[Entry]]] = {}
    for entry in entries:
        by_class.setdefault(entry.split, {}).setdefault(entry.label, []).append(entry)
    class_names = sorted({label for classes in by_class.values() for label in classes})
    if all(label.isdecimal() for label in class_names):
        class_names.sort(key=int)
    _check_spellings(class_names, by_class.values(), name)
    parts, every_file, beside = {}, [], home or os.path.normpath(name.parent)
    for split, classes in by_class.items():
        members = [classes.get(label, []) for label in class_names]
        files = [entry.file for own in members for entry in own]
        groups = [entry.group for own in members for entry in own]
        labels = np.repeat(np.arange(len(members), dtype=np.int32), list(map(len, members)))
        part = Part.whole(files, labels, [_short_name(file, beside) for file in files])
        parts[split] = dataclasses.replace(part, group_names=groups) if any(groups) else part
        every_file += files
    # Splits and pairs files go by the names of images and their folders, so those are content too.
    names = {split: [part.labels.tolist(), part.short_names] for split, part in parts.items()}
    content = digest_of(fingerprint(every_file, root), names, class_names)
    if grouped := {split: part.group_names for split, part in parts.items() if part.group_names}:
        content = digest_of(content, grouped)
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
        twin = seen.setdefault(gist(label), label)
        if twin == label:
            continue
        finding = f"has both {twin!r} and {label!r}"
        if not any(twin in classes and label in classes for classes in splits):
            raise UserError(f"{name} {finding}, in different splits. Spell the class one way.")
        logger.warning("The data %s, which count as two classes: %s.", finding, name)
