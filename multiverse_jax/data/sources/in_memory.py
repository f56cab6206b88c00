"""Images that a program hands over for training: an array, or a list of any kind of image."""

import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from PIL import Image

from multiverse_jax.data.cache import cache_root, fingerprint
from multiverse_jax.data.formats import UnreadableImageError, as_file, opened
from multiverse_jax.data.images import AnyImage
from multiverse_jax.data.inputs import is_picture, is_pixel_array
from multiverse_jax.data.pixels import check_pixels, upright
from multiverse_jax.errors import UserError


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
        elif isinstance(image, np.ndarray):
            yield repr(image.shape).encode() + image.tobytes()
        else:
            yield hashlib.sha256(image).digest() if isinstance(image, bytes) else b"path"


def _one_image(item: Any, name: str) -> AnyImage:
    if isinstance(item, str | os.PathLike | bytes):
        return item
    if isinstance(item, Image.Image):
        with opened(item):
            if item.mode.startswith("I"):
                # Its 16 bits are scaled once the range is known.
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
