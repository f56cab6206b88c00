"""Whatever a user hands to a model, as its uint8 input."""

import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from multiverse_jax.data.images import (
    AnyImage,
    Problems,
    decode_image,
    decode_images,
    list_problems,
)
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.errors import UserError


class FileImages:
    """Files that are decoded a slice at a time. One that fails is black, and is in `problems`."""

    def __init__(self, files: Sequence[AnyImage], geometry: Geometry) -> None:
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
    """(N, H, W, C) from an array, or from one or many paths, Pillow images, open files or bytes."""
    if is_pixel_array(images):
        return _fit_array(np.asarray(images), geometry)
    if not is_picture(images) and not isinstance(images, Iterable):
        raise UserError(
            f"Give images as paths, arrays, Pillow images or open files, not as {images!r:.40}."
        )
    items = [images] if is_picture(images) else list(images)
    if all(isinstance(item, str | os.PathLike | bytes) for item in items):
        return FileImages(items, geometry)
    return np.stack([_one_image(item, geometry) for item in items])


def is_picture(item: Any) -> bool:
    return isinstance(item, str | os.PathLike | bytes | Image.Image) or hasattr(item, "read")


def is_pixel_array(images: Any) -> bool:
    """An array of any library will do, but not one that holds paths or objects."""
    return hasattr(images, "shape") and np.asarray(images).dtype.kind not in "UO"


def check_pixels(array: np.ndarray, name: str) -> np.ndarray:
    """Returns `array` as (N, H, W, C), and refuses any layout that could be misread."""
    if array.dtype != np.uint8:
        raise UserError(
            f"{name} is {array.dtype}, but images must be uint8 from 0 to 255. Convert with "
            "x.astype('uint8'), or (255 * x).round().astype('uint8') if they run from 0 to 1."
        )
    shape = array.shape
    if array.ndim == 4 and shape[1] in (1, 3, 4) and shape[3] > 4:
        raise UserError(
            f"{name} has shape {shape}, with channels first. Use x.transpose(0, 2, 3, 1)."
        )
    if array.ndim == 3 and (shape[2] in (1, 3, 4) and shape[1] > 4):
        raise UserError(f"{name} has shape {shape}, which is one image. Use x[None] for a batch.")
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim != 4 or array.shape[3] not in (1, 3, 4) or 0 in array.shape[1:]:
        raise UserError(
            f"{name} has shape {shape}. Reshape it to (images, height, width, channels) with 1, "
            "3 or 4 channels, or to (images, height, width) for grey."
        )
    return array


def refuse_unreadable(inputs: np.ndarray | FileImages) -> None:
    if isinstance(inputs, FileImages) and inputs.problems:
        raise UserError(f"Cannot read {list_problems(inputs.problems.values())}")


def _one_image(item: Any, geometry: Geometry) -> np.ndarray:
    if is_picture(item):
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
    if array.shape[1:] == geometry.image_shape and geometry.crop == 1:
        return array
    return decode_images(list(array), geometry)[0]
