"""What every reader returns: labelled images that have been found, but not yet decoded."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import numpy as np

from multiverse_jax.data.images import (
    Encoded,
    Problems,
    UnreadableImageError,
    decode_images,
    stored_shape,
)
from multiverse_jax.data.pixels import fit_pixels
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.errors import UserError

SPLIT_SPELLINGS = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "test": "test",
    "testing": "test",
}
_SHAPES_SAMPLED = 1000


class Images(Protocol):
    def shapes(self) -> np.ndarray:
        """The stored (height, width, channels) of a sample of the images, a row each."""

    def read(self, rows: np.ndarray, geometry: Geometry) -> tuple[np.ndarray, Problems]:
        """The given rows as uint8 (N, H, W, C), and which of them could not be read."""


class PixelImages:
    """Arrays of shape (N, H, W, C), read as if they were joined."""

    def __init__(self, *blocks: np.ndarray) -> None:
        self.blocks = blocks

    def shapes(self) -> np.ndarray:
        height, width, channels = self.blocks[0].shape[1:]
        return np.array([[height, width, min(channels, 3)]])

    def read(self, rows: np.ndarray, geometry: Geometry) -> tuple[np.ndarray, Problems]:
        images = np.empty((len(rows), *geometry.image_shape), np.uint8)
        start = 0
        for block in self.blocks:
            inside = (start <= rows) & (rows < start + len(block))
            images[inside] = fit_pixels(block[rows[inside] - start], geometry)
            start += len(block)
        return images, {}


class EncodedImages:
    """Image files, or their content."""

    def __init__(self, count: int, fetch: Callable[[int], Encoded]) -> None:
        self.count = count
        self.fetch = fetch

    def shapes(self) -> np.ndarray:
        rows = np.linspace(0, self.count - 1, min(self.count, _SHAPES_SAMPLED)).round()
        shapes = []
        for row in rows:
            # Decoding reports these, all together.
            with contextlib.suppress(UnreadableImageError):
                shapes.append(stored_shape(self.fetch(int(row))))
        return np.array(shapes or [(1, 1, 1)])

    def read(self, rows: np.ndarray, geometry: Geometry) -> tuple[np.ndarray, Problems]:
        return decode_images([self.fetch(row) for row in rows.tolist()], geometry)


@dataclasses.dataclass(frozen=True)
class Part:
    """One split as it is stored.

    Images that are files have their paths in `files`, and in `short_names` the end of those paths,
    which stays the same wherever the data is moved.
    """

    images: Images
    labels: np.ndarray
    files: Sequence[str] = ()
    short_names: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Source:
    """Parts by split: "train", "validation" or "test". Data without splits is all "train".

    `named` is False if the data gives its classes no names, so that these are just the labels.
    """

    parts: Mapping[str, Part]
    class_names: tuple[str, ...]
    named: bool = True


@dataclasses.dataclass(frozen=True)
class Origin:
    """Data that has been located. It is read only if the cache lacks its `fingerprint`."""

    kind: str  # digits, svhn, cifar10, cifar100, arrays, files or tfds
    name: str  # for messages
    fingerprint: str
    read: Callable[[], Source]

    @functools.cached_property
    def source(self) -> Source:
        return self.read()


def check_labels(labels: np.ndarray, images: int, classes: int, name: str) -> np.ndarray:
    """Returns one int32 in range(classes) for each image, or says what is wrong."""
    if labels.shape not in ((images,), (images, 1)):
        remedy = "For one-hot rows use y.argmax(1)." if labels.ndim == 2 else "Give one per image."
        raise UserError(f"{name} has labels of shape {labels.shape} for {images} images. {remedy}")
    labels = labels.reshape(images)
    if labels.dtype.kind not in "biuf":
        raise UserError(f"{name} has labels of type {labels.dtype}. Use whole numbers.")
    wrong = ~((labels >= 0) & (labels < classes) & (labels == np.floor(labels)))
    if wrong.any():
        row = int(wrong.argmax())
        raise UserError(
            f"{name} has the label {labels[row]} in row {row}, which is out of range. "
            f"Labels must be whole numbers from 0 to {classes - 1:,}."
        )
    return labels.astype(np.int32)
