"""The record of what a model has learnt, and the one check of images against it.

An image leaves a hash of its pixels, and a sketch that outlasts resizing and compression.
Each bit of the sketch says whether two random sums of the picture's edges have the same sign. The
signs themselves would be more robust, but a blurred picture can be drawn from them.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from multiverse_jax.data.copies import Looks
from multiverse_jax.data.preprocessing import Geometry

# Some images as uint8 (N, H, W, C), at whichever geometry is asked for.
Pictures = Callable[[Geometry], np.ndarray]

# Stored sketches depend on these three, so they never change.
_SIDE, _BITS, _BLURS = 32, 128, (0.8, 2.5)
# Differing bits. A copy has a few, and an unrelated picture about half.
_COPY, _ALIKE = 11, 36
# More things than this, or than this share of all, are a kind of picture.
_MOST_ALIKE, _SHARE_ALIKE = 12, 0.02
_VALUES_AT_ONCE = 1 << 23


@dataclasses.dataclass(frozen=True, eq=False)
class Marks:
    """Of images that were decoded at one geometry.

    `things` has a number for each sketch, which those of related images share.
    """

    hashes: np.ndarray
    sketches: np.ndarray = dataclasses.field(
        default_factory=lambda: np.zeros((0, _BITS // 8), np.uint8)
    )
    things: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int32))

    @classmethod
    def of(cls, images: np.ndarray) -> "Marks":
        count = len(images)
        things = Looks.of(images).relatives(np.arange(count), lambda rows: 2 * len(rows) > count)
        return cls(hashes_of(images), sketches_of(images), things)

    def among(self, images: np.ndarray) -> np.ndarray:
        found = np.isin(hashes_of(images), self.hashes)
        if len(self.sketches) and not found.all():
            known = _signs(self.sketches)
            for view in (images, images[:, :, ::-1]):
                found |= _has_an_original(_signs(sketches_of(view)), known, self.things)
        return found


@dataclasses.dataclass(frozen=True, eq=False)
class Learnt:
    """All images that a model has learnt, by itself or through the models that it came from.

    Attributes:
        marks: By the geometry at which each model saw its images.
        classes: Those that the earlier models were trained on.
    """

    marks: Mapping[Geometry, Marks] = dataclasses.field(default_factory=dict)
    classes: tuple[str, ...] = ()

    @classmethod
    def marked(cls, geometry: Geometry, *marks: Marks) -> "Learnt":
        """Sorted, so that the record tells nothing of the images' order or classes."""
        if not any(len(some.hashes) for some in marks):
            return cls()
        hashes = np.unique(np.concatenate([some.hashes for some in marks]))
        every = np.concatenate([some.sketches for some in marks])
        sketches, kept = np.unique(every, axis=0, return_index=True)
        apart = [some.things.astype(np.int64) * len(marks) + n for n, some in enumerate(marks)]
        _, firsts, things = np.unique(
            np.concatenate(apart)[kept], return_index=True, return_inverse=True
        )
        return cls({geometry.geometry: Marks(hashes, sketches, firsts[things].astype(np.int32))})

    def __or__(self, other: "Learnt") -> "Learnt":
        marks = {**self.marks, **other.marks}
        for geometry in self.marks.keys() & other.marks.keys():
            marks |= self.marked(geometry, self.marks[geometry], other.marks[geometry]).marks
        return Learnt(marks, tuple(dict.fromkeys((*self.classes, *other.classes))))

    def among(self, pictures: Pictures, count: int) -> np.ndarray:
        """Whether each of `count` images was learnt, as it is or as a resized or mirrored copy."""
        found = np.zeros(count, bool)
        for geometry, marks in self.marks.items():
            found |= marks.among(pictures(geometry))
        return found

    def stored(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Plain data and arrays, for a model file."""
        arrays = {
            f"{number}/{name}": array
            for number, marks in enumerate(self.marks.values())
            for name, array in vars(marks).items()
        }
        return {"geometries": list(map(vars, self.marks)), "classes": self.classes}, arrays

    @classmethod
    def restored(cls, header: Mapping[str, Any], arrays: Mapping[str, Any]) -> "Learnt":
        geometries = enumerate(Geometry(**fields) for fields in header["geometries"])
        marks = {geometry: Marks(**arrays[str(number)]) for number, geometry in geometries}
        return cls(marks, tuple(header["classes"]))


def hashes_of(images: np.ndarray) -> np.ndarray:
    """64 bits for each uint8 image."""
    digests = (hashlib.sha256(image.tobytes()).digest()[:8] for image in np.asarray(images))
    return np.frombuffer(b"".join(digests), "<u8")


def sketches_of(images: np.ndarray) -> np.ndarray:
    """16 bytes for each uint8 image, which brightness and contrast do not change."""
    count, height, width, channels = images.shape
    down = _averaging(height)
    across = np.repeat(_averaging(width), channels, axis=1).T
    sketches = np.empty((count, _BITS // 8), np.uint8)
    step = max(1, _VALUES_AT_ONCE // (height * width * channels))
    for first in range(0, count, step):
        some = images[first : first + step].astype(np.float32)
        small = down @ (some.reshape(-1, width * channels) @ across).reshape(-1, height, _SIDE)
        signs = small.reshape(len(some), -1) @ _directions() > 0
        sketches[first : first + step] = np.packbits(signs[:, ::2] == signs[:, 1::2], axis=1)
    return sketches


def _averaging(size: int) -> np.ndarray:
    """The share of each of `size` pixels that lies in each of `_SIDE` equal spans."""
    covered = np.clip(np.linspace(0, size, _SIDE + 1)[:, None] - np.arange(size), 0, 1)
    return np.diff(covered, axis=0).astype(np.float32)


@functools.cache
def _directions() -> np.ndarray:
    """Without the broad shapes, which many pictures share."""
    # NumPy freezes RandomState's stream across releases.
    noise = np.random.RandomState(0).standard_normal((2 * _BITS, _SIDE, _SIDE))
    distances = np.subtract.outer(np.arange(_SIDE), np.arange(_SIDE))
    bells = (np.exp(-0.5 * (distances / blur) ** 2) for blur in _BLURS)
    fine, broad = (bell / bell.sum(axis=1, keepdims=True) for bell in bells)
    edges = fine.T @ noise @ fine - broad.T @ noise @ broad
    return edges.reshape(2 * _BITS, -1).T.astype(np.float32)


def _signs(sketches: np.ndarray) -> np.ndarray:
    return np.unpackbits(sketches, axis=1).astype(np.float32) * 2 - 1


def _has_an_original(signs: np.ndarray, known: np.ndarray, things: np.ndarray) -> np.ndarray:
    """Where many things look alike, as digits do or those before a fixed camera, none is a copy."""
    found = np.zeros(len(signs), bool)
    most = np.clip(_SHARE_ALIKE * len(known), 1, _MOST_ALIKE)
    step = max(1, _VALUES_AT_ONCE // len(known))
    for first in range(0, len(signs), step):
        agreement = signs[first : first + step] @ known.T
        for row in np.flatnonzero(agreement.max(axis=1) >= _BITS - 2 * _COPY):
            alike = things[agreement[row] >= _BITS - 2 * _ALIKE]
            found[first + row] = len(np.unique(alike)) <= most
    return found
