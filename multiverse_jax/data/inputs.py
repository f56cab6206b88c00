"""Whatever a user hands to a model, as its uint8 input."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from multiverse_jax.data.images import (
    Encoded,
    Problems,
    decode_image,
    decode_images,
    fit_image,
    list_problems,
    upright,
)
from multiverse_jax.data.pixels import check_pixels, fit_pixels
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.errors import UserError


class FileImages:
    """Files that are decoded a slice at a time. One that fails is black, and is in `problems`."""

    def __init__(self, files: Sequence[Encoded], geometry: Geometry) -> None:
        self.files, self.geometry = files, geometry
        self.shape = (len(files), *geometry.image_shape)
        self.problems: Problems = {}

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: slice) -> np.ndarray:
        images, problems = decode_images(self.files[rows], self.geometry)
        self.problems |= {(rows.start or 0) + row: text for row, text in problems.items()}
        return images


def as_images(images: Any, geometry: Geometry) -> np.ndarray | FileImages:
    """(N, H, W, C) from an array, paths or Pillow images."""
    if isinstance(images, str | os.PathLike | Image.Image):
        images = [images]
    if not hasattr(images, "shape") or np.asarray(images).dtype.kind in "UO":
        items = list(images)
        if all(isinstance(item, str | os.PathLike | bytes) for item in items):
            return FileImages(items, geometry)
        return np.stack([_one_image(item, geometry) for item in items])
    return _fit_array(np.asarray(images), geometry)


def _one_image(item: Any, geometry: Geometry) -> np.ndarray:
    if isinstance(item, Image.Image):
        return fit_image(upright(item), geometry)
    if isinstance(item, str | os.PathLike | bytes):
        return decode_image(item, geometry)
    return _fit_array(np.asarray(item)[None], geometry)[0]


def _fit_array(array: np.ndarray, geometry: Geometry) -> np.ndarray:
    if array.ndim == 3 and len(array) == geometry.channels == 3:
        raise UserError(
            f"An array of shape {array.shape} could be one image with its channels first, or three "
            "grey ones. Use x.transpose(1, 2, 0)[None] for the one, or x[..., None] for the three."
        )
    if array.shape[1:] != geometry.image_shape or array.dtype != np.uint8:
        array = check_pixels(array, "The array of images")
    return fit_pixels(array, geometry)


def refuse_unreadable(inputs: np.ndarray | FileImages) -> None:
    if isinstance(inputs, FileImages) and inputs.problems:
        raise UserError(f"Cannot read {list_problems(inputs.problems.values())}")
