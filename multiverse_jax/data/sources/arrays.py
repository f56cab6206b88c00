"""Arrays in memory, under the keys of an .npz file."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from multiverse_jax.data.sources.in_memory import as_stored, content_of
from multiverse_jax.data.sources.named_files import NO_LABEL, doubts_about
from multiverse_jax.data.sources.source import (
    SPLIT_SPELLINGS,
    Listing,
    Part,
    Source,
    check_labels,
    split_in,
    words_of,
)
from multiverse_jax.errors import UserError, listed

KEYS = frozenset({"class_names", *(f"{xy}_{split}" for xy in "xy" for split in SPLIT_SPELLINGS)})
_LAYOUT = "x_train and y_train, and optionally x_validation, y_validation, x_test and y_test"
_AXES = {"x": "x", "images": "x", "y": "y", "labels": "y"}
_MAX_CLASSES = 1_000_000


def arrays_source(arrays: Mapping[str, Any]) -> Source:
    """The images may also be lists of paths, Pillow images or open files."""
    name = "the given data"
    if not isinstance(arrays, Mapping):
        raise UserError(f"Give the data as a dict with {_LAYOUT}, not a {type(arrays).__name__}.")
    keys = usual_keys(arrays)
    if unknown := [key for key in arrays if key not in keys]:
        raise UserError(f"Unknown array {unknown[0]!r} in {name}. Give {_LAYOUT}.")
    listing = read_arrays({usual: arrays[key] for key, usual in keys.items()}, name)
    content = hashlib.sha256(repr((listing.class_names, listing.named)).encode())
    for split, part in sorted(listing.parts.items()):
        content.update(split.encode() + part.labels.tobytes())
        for block in content_of(part.images):
            content.update(block)
    return Source("arrays", name, content.hexdigest(), lambda: listing)


def usual_keys(keys: Collection[str]) -> dict[str, str]:
    """The keys that are understood, each with its name in `KEYS`.

    >>> usual_keys(["train_images", "Train_Y", "notes"])
    {'train_images': 'x_train', 'Train_Y': 'y_train'}
    """
    usual = {key: str(key).lower() for key in keys}
    if "x_train" not in usual.values():
        for key in keys:
            axes = [_AXES[word] for word in words_of(str(key)) if word in _AXES]
            if len(axes) == 1 and usual[key] not in KEYS:
                usual[key] = f"{axes[0]}_{split_in(str(key))}"
    understood = {key: name for key, name in usual.items() if name in KEYS}
    if twice := [name for name, count in Counter(understood.values()).items() if count > 1]:
        rivals = listed([key for key, name in understood.items() if name == twice[0]])
        raise UserError(f"Any of the arrays {rivals} could be {twice[0]}. Keep one.")
    return understood


def read_arrays(arrays: Mapping[str, Any], name: str) -> Listing:
    keys = _keys_by_split(arrays, name)
    labels = {split: _as_text(arrays[y], f"{y} in {name}") for split, (_, y) in keys.items()}
    images = {split: as_stored(arrays[x], f"{x} in {name}") for split, (x, _) in keys.items()}
    labels = {split: y for split, y in labels.items() if y.size or len(images[split])}
    class_names = _class_names(arrays, name)
    doubts: list[str] = []
    if labels and all(y.dtype.kind == "U" for y in labels.values()):
        found = np.unique(np.concatenate([y.ravel() for y in labels.values()])).tolist()
        if missing := sorted(NO_LABEL.intersection(found).difference(class_names)):
            raise UserError(
                f"Some labels in {name} are missing ({missing[0]!r}). Remove those rows."
            )
        doubts = [] if class_names else doubts_about(found, name)
        class_names = class_names or tuple(found)
        if unknown := sorted(set(found) - set(class_names)):
            raise UserError(f"The label {unknown[0]!r} in {name} is not in class_names. Add it.")
        number = np.vectorize({text: i for i, text in enumerate(class_names)}.get, otypes=[int])
        labels = {split: number(y) for split, y in labels.items()}

    parts, classes = {}, len(class_names) or _MAX_CLASSES
    for split, y in labels.items():
        checked = check_labels(y, len(images[split]), classes, f"{keys[split][1]} in {name}")
        parts[split] = Part.whole(images[split], checked)
    if not parts:
        raise UserError(f"There are no images in {name}. It needs {_LAYOUT}.")
    if class_names:
        return Listing(parts, class_names, warnings=tuple(doubts))
    classes = 1 + max(int(part.labels.max()) for part in parts.values())
    return Listing(parts, tuple(map(str, range(classes))), named=False)


def _keys_by_split(arrays: Mapping[str, Any], name: str) -> dict[str, tuple[str, str]]:
    keys: dict[str, tuple[str, str]] = {}
    for spelling, split in SPLIT_SPELLINGS.items():
        x, y = f"x_{spelling}", f"y_{spelling}"
        if (x in arrays) != (y in arrays):
            raise UserError(f"Only one of {x} and {y} is in {name}. It needs both.")
        if x in arrays and split in keys:
            raise UserError(f"Both {keys[split][0]} and {x} are in {name}. Keep one.")
        if x in arrays:
            keys[split] = x, y
    if not keys:
        raise UserError(f"There is no x_train in {name}. It needs {_LAYOUT}.")
    return keys


def _class_names(arrays: Mapping[str, Any], name: str) -> tuple[str, ...]:
    if "class_names" not in arrays:
        return ()
    texts = _as_text(arrays["class_names"], f"class_names in {name}")
    names = tuple(map(str, texts.ravel().tolist()))
    if repeated := [text for text, count in Counter(names).items() if count > 1]:
        raise UserError(f"class_names in {name} has {repeated[0]!r} twice. Make the names differ.")
    return names


def _as_text(given: Any, name: str) -> np.ndarray:
    """Bytes and Python strings become NumPy text, in which a missing value is "nan"."""
    try:
        array = np.asarray(given)
        if array.dtype.kind == "O":
            values = [np.nan if value is None else value for value in array.ravel().tolist()]
            array = np.array(values).reshape(array.shape)
        return np.char.decode(array, "utf-8") if array.dtype.kind == "S" else array
    except UnicodeDecodeError as error:
        raise UserError(f"{name} has names that are not UTF-8. Decode them to text.") from error
    except ValueError as error:
        raise UserError(f"{name} has rows of different lengths. Give one label each.") from error
