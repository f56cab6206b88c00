"""Arrays in memory, under the keys of an .npz file."""

import hashlib
from collections import Counter
from collections.abc import Mapping

import numpy as np

from multiverse_jax.data.pixels import check_pixels
from multiverse_jax.data.sources.source import (
    SPLIT_SPELLINGS,
    Origin,
    Part,
    PixelImages,
    Source,
    check_labels,
)
from multiverse_jax.errors import UserError

KEYS = frozenset({"class_names", *(f"{xy}_{split}" for xy in "xy" for split in SPLIT_SPELLINGS)})
_LAYOUT = "x_train and y_train, and optionally x_validation, y_validation, x_test and y_test"
_MAX_CLASSES = 1_000_000


def arrays_origin(arrays: Mapping[str, np.ndarray]) -> Origin:
    name = "the given data"
    if not isinstance(arrays, Mapping):
        raise UserError(f"Give the data as a dict with {_LAYOUT}, not a {type(arrays).__name__}.")
    if unknown := sorted(set(arrays) - KEYS):
        raise UserError(f"Unknown array {unknown[0]!r} in {name}. Give {_LAYOUT}.")
    try:
        loaded = {key: np.asarray(array) for key, array in arrays.items()}
    except ValueError as error:
        raise UserError(f"The images in {name} differ in size. Resize them to one.") from error
    source = read_arrays(loaded, name)
    content = hashlib.sha256(repr((source.class_names, source.named)).encode())
    for split, part in sorted(source.parts.items()):
        content.update(split.encode() + part.labels.tobytes())
        assert isinstance(part.images, PixelImages)
        (images,) = part.images.blocks
        content.update(repr(images.shape).encode())
        for start in range(0, len(images), 256):
            content.update(images[start : start + 256].tobytes())
    return Origin("arrays", name, content.hexdigest(), lambda: source)


def read_arrays(arrays: Mapping[str, np.ndarray], name: str) -> Source:
    keys = _keys_by_split(arrays, name)
    keys = {split: xy for split, xy in keys.items() if any(arrays[key].size for key in xy)}
    labels = {split: _as_text(arrays[y]) for split, (_, y) in keys.items()}
    class_names = _class_names(arrays, name)
    if labels and all(y.dtype.kind == "U" for y in labels.values()):
        found = np.concatenate([y.ravel() for y in labels.values()])
        class_names = class_names or tuple(np.unique(found).tolist())
        if unknown := sorted(set(found.tolist()) - set(class_names)):
            raise UserError(f"The label {unknown[0]!r} in {name} is not in class_names. Add it.")
        number = np.vectorize({text: i for i, text in enumerate(class_names)}.get, otypes=[int])
        labels = {split: number(y) for split, y in labels.items()}

    parts = {}
    for split, (x, y) in keys.items():
        images = check_pixels(arrays[x], f"{x} in {name}")
        classes = len(class_names) or _MAX_CLASSES
        checked = check_labels(labels[split], len(images), classes, f"{y} in {name}")
        if len(images):
            parts[split] = Part(PixelImages(images), checked)
    if not parts:
        raise UserError(f"There are no images in {name}. It needs {_LAYOUT}.")
    if class_names:
        return Source(parts, class_names)
    classes = 1 + max(int(part.labels.max()) for part in parts.values())
    return Source(parts, tuple(map(str, range(classes))), named=False)


def _keys_by_split(arrays: Mapping[str, np.ndarray], name: str) -> dict[str, tuple[str, str]]:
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


def _class_names(arrays: Mapping[str, np.ndarray], name: str) -> tuple[str, ...]:
    if "class_names" not in arrays:
        return ()
    names = tuple(map(str, _as_text(arrays["class_names"]).ravel().tolist()))
    if repeated := [text for text, count in Counter(names).items() if count > 1]:
        raise UserError(f"class_names in {name} has {repeated[0]!r} twice. Make the names differ.")
    return names


def _as_text(array: np.ndarray) -> np.ndarray:
    """Bytes and Python strings become NumPy text. Numbers stay as they are."""
    if array.dtype.kind == "O":
        array = np.array(array.tolist())
    return np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array
