"""Arrays under keys such as x_train: in an .npz file, or in a dict that a program hands over."""

import contextlib
import dataclasses
import hashlib
import math
import os
import struct
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from PIL import Image

from multiverse_jax.data.archives import DAMAGE
from multiverse_jax.data.cache import cache_root, digest_of, fingerprint
from multiverse_jax.data.images import (
    AnyImage,
    UnreadableImageError,
    as_file,
    opened,
    upright,
)
from multiverse_jax.data.inputs import check_pixels, is_picture, is_pixel_array
from multiverse_jax.data.sources.named_files import (
    NO_LABEL,
    doubts_about,
    label_key,
    usual_spellings,
)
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
# A zip member's local header, which ends with the lengths of the two fields that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")


def arrays_source(arrays: Mapping[str, Any], merge_spellings: bool = False) -> Source:
    """The images may also be lists of paths, Pillow images or open files."""
    name = "the given data"
    if not isinstance(arrays, Mapping):
        raise UserError(f"Give the data as a dict with {_LAYOUT}, not a {type(arrays).__name__}.")
    keys = usual_keys(arrays)
    if unknown := [key for key in arrays if key not in keys]:
        raise UserError(f"Unknown array {unknown[0]!r} in {name}. Give {_LAYOUT}.")
    listing = read_arrays(
        {usual: arrays[key] for key, usual in keys.items()}, name, merge_spellings
    )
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


def read_arrays(arrays: Mapping[str, Any], name: str, merge_spellings: bool = False) -> Listing:
    keys = _keys_by_split(arrays, name)
    labels = {split: _as_text(arrays[y], f"{y} in {name}") for split, (_, y) in keys.items()}
    images = {split: as_stored(arrays[x], f"{x} in {name}") for split, (x, _) in keys.items()}
    labels = {split: y for split, y in labels.items() if y.size or len(images[split])}
    class_names = _class_names(arrays, name)
    doubts: list[str] = []
    if labels and all(y.dtype.kind == "U" for y in labels.values()):
        if merge_spellings and not class_names:
            usual = usual_spellings(_all_of(labels.values()), name)
            labels = {s: np.vectorize(usual.get, otypes=[object])(y) for s, y in labels.items()}
        found = sorted(set(_all_of(labels.values())))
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


def _all_of(labels: Iterable[np.ndarray]) -> list[str]:
    return [label for y in labels for label in y.ravel().tolist()]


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


def as_stored(given: Any, name: str) -> np.ndarray | list[AnyImage]:
    """One array (N, H, W, C) if the images are pixels of one shape, and else a list."""
    if is_pixel_array(given):
        array = np.asarray(given)
        return check_pixels(array, name) if array.size else []
    if is_picture(given) or not isinstance(given, Iterable):
        raise UserError(f"{name} must be an array or a list of images, not {given!r:.40}.")
    images = [_one_image(item, name) for item in given]
    arrays = [image for image in images if isinstance(image, np.ndarray)]
    alike = len(arrays) == len(images) and len({array.shape for array in arrays}) == 1
    return np.stack(arrays) if alike else images


def content_of(images: Sequence[AnyImage] | np.ndarray) -> Iterator[bytes]:
    """Bytes that differ whenever the result of `as_stored` does."""
    if isinstance(images, np.ndarray):
        yield repr(images.shape).encode()
        yield from (images[start : start + 256].tobytes() for start in range(0, len(images), 256))
        return
    paths = [os.fspath(image) for image in images if isinstance(image, str | os.PathLike)]
    yield fingerprint(paths, cache_root()).encode() if paths else b""
    for image in images:
        if isinstance(image, Image.Image):
            tags = getattr(image, "tag_v2", image.getexif())
            yield repr((image.mode, image.size, dict(tags))).encode() + image.tobytes()
            if profile := image.info.get("icc_profile"):
                yield profile + repr((image.getpalette(), image.info.get("transparency"))).encode()
        elif isinstance(image, np.ndarray):
            yield repr(image.shape).encode() + image.tobytes()
        else:
            yield hashlib.sha256(image).digest() if isinstance(image, bytes) else b"path"


def _one_image(item: Any, name: str) -> AnyImage:
    if isinstance(item, str | os.PathLike | bytes):
        return item
    if isinstance(item, Image.Image):
        with opened(item):
            if item.mode.startswith("I") or item.info.get("icc_profile"):
                # Its 16 bits are scaled, and its colours converted, once the settings are known.
                item.load()
                return item
            image = upright(item)
            # `np.asarray` alone would give a palette's indices, or CMYK as RGBA.
            colour = "L" if image.mode in ("1", "L") else "RGB"
            item = image.convert("RGBA" if image.has_transparency_data else colour)
    elif is_picture(item):
        try:
            return as_file(item).read()
        except (OSError, ValueError) as error:
            raise UnreadableImageError(item, error) from error
    return check_pixels(np.asarray(item)[None], f"An image of {name}")[0]


def npz_source(path: Path, root: Path, merge_spellings: bool = False) -> Source:
    content = fingerprint([str(path)], root)
    if merging := merge_spellings and _has_spellings(path):
        content = digest_of(content, "merged")
    return Source("arrays", str(path), content, lambda: _read(path, merging))


def _has_spellings(path: Path) -> bool:
    """Whether one label is spelt in several ways. If the file is faulty, `_read` says so."""
    with contextlib.suppress(UserError, *DAMAGE), zipfile.ZipFile(path) as archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        keys = [key for key, usual in usual_keys(members).items() if usual.startswith("y_")]
        labels = [_as_text(_read_member(path, archive, members[key]), key) for key in keys]
        names = set(_all_of(y for y in labels if y.dtype.kind == "U"))
        return len(set(map(label_key, names))) < len(names)
    return False


def _read(path: Path, merge_spellings: bool) -> Listing:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            keys = usual_keys(members)
            arrays = {usual: _read_member(path, archive, members[k]) for k, usual in keys.items()}
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError) as error:
        raise UserError(
            f"{path} is damaged or not an .npz file ({error}). Save it again with numpy.savez."
        ) from error
    if unused := [key for key in members if key not in keys]:
        warning = f"Left out, as not named like x_train or y_test: the arrays {listed(unused)}"
        if not keys:
            raise UserError(f"There is no x_train in {path}, only {listed(unused)}. Rename them.")
        return dataclasses.replace(
            read_arrays(arrays, str(path), merge_spellings), warnings=(warning,)
        )
    return read_arrays(arrays, str(path), merge_spellings)


def _read_member(path: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(info) as member:
        if np.lib.format.read_magic(member) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(member)
        if dtype.hasobject:
            raise UserError(
                f"{info.filename} in {path} holds pickled objects, which are unsafe to load. "
                "Save plain arrays: uint8 images of one size, and names as x.astype(str)."
            )
        if (size := math.prod(shape) * dtype.itemsize) > info.file_size:
            raise ValueError(f"{info.filename} claims {size:,} bytes, and has {info.file_size:,}")
        if info.compress_type != zipfile.ZIP_STORED or len(shape) < 3 or 0 in shape:
            if size > (free := psutil.virtual_memory().available):
                raise UserError(
                    f"{info.filename} in {path} needs {size / 1e9:,.1f} GB of memory, and "
                    f"{free / 1e9:,.1f} GB are free. Save it with numpy.savez, uncompressed."
                )
            member.seek(0)
            return np.lib.format.read_array(member)
        header_size = member.tell()
        # zipfile checks the member's CRC when it reaches the end, which a map never does.
        while member.read(1 << 22):
            pass
    with path.open("rb") as file:
        file.seek(info.header_offset)
        fields = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        offset = file.tell() + sum(fields) + header_size
    return np.memmap(path, dtype, "r", offset, shape, "F" if fortran_order else "C")
