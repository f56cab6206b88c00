"""The one image decoder. Training and prediction both see pictures through it."""

import contextlib
import io
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.errors import UserError

MAX_PIXELS = 80_000_000
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"}
    | {".pgm", ".ppm", ".pbm"}
)
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
_MAX_THREADS = 16

# A file's path, or its content.
Encoded = str | os.PathLike[str] | bytes


def decode_image(path: Encoded, geometry: Geometry) -> np.ndarray:
    """Reads one picture as uint8 (H, W, C), upright, on white where it is transparent."""
    with _open(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        return _fit(image, geometry)


def decode_images(paths: Sequence[Encoded], geometry: Geometry) -> np.ndarray:
    """`decode_image` for many files, in parallel."""
    images = np.empty((len(paths), *geometry.image_shape), np.uint8)
    threads = max(1, min(os.cpu_count() or 1, _MAX_THREADS, len(paths)))

    def decode_share(first: int) -> None:
        for row in range(first, len(paths), threads):
            images[row] = decode_image(paths[row], geometry)

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(decode_share, range(threads)))
    return images


def stored_shape(path: Encoded) -> tuple[int, int, int]:
    """A picture's upright height and width, and 1 or 3 for grey or colour."""
    with _open(path) as image:
        width, height = image.size
        # Pillow reports a TIFF's size upright already.
        orientation = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
        if orientation in _QUARTER_TURNS:
            width, height = height, width
        return height, width, 1 if Image.getmodebase(image.mode) == "L" and image.mode != "P" else 3


def as_images(images: np.ndarray | Sequence[Encoded], geometry: Geometry) -> np.ndarray:
    """A model's uint8 (N, H, W, C) input, from an array, paths or Pillow images."""
    if isinstance(images, str | os.PathLike | Image.Image):
        images = [images]
    if not hasattr(images, "shape") or np.asarray(images).dtype.kind in "UO":
        items = list(images)
        if all(isinstance(item, str | os.PathLike | bytes) for item in items):
            return decode_images(items, geometry)
        return np.concatenate([_as_image(item, geometry) for item in items])
    array = np.asarray(images)
    if array.shape[1:] != geometry.image_shape or array.dtype != np.uint8:
        array = check_pixels(array, "The array of images")
    return fit_pixels(array, geometry)


def _as_image(item: Any, geometry: Geometry) -> np.ndarray:
    if isinstance(item, Image.Image):
        return _fit(ImageOps.exif_transpose(item), geometry)[None]
    return as_images(
        item if isinstance(item, str | os.PathLike) else np.asarray(item)[None], geometry
    )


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


def fit_pixels(images: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Crops, resizes and recolours uint8 (N, H, W, C) exactly as `decode_image` would."""
    if images.shape[1:] == geometry.image_shape and geometry.crop == 1:
        return images
    fitted = np.empty((len(images), *geometry.image_shape), np.uint8)
    for row, pixels in enumerate(images[..., 0] if images.shape[3] == 1 else images):
        fitted[row] = _fit(Image.fromarray(pixels), geometry)
    return fitted


@contextlib.contextmanager
def _open(path: Encoded) -> Iterator[Image.Image]:
    name = "an image in the data set" if isinstance(path, bytes) else os.fspath(path)
    too_large = f"Cannot read {name}: it has over {MAX_PIXELS:,} pixels. Scale it down first."
    try:
        with Image.open(io.BytesIO(path) if isinstance(path, bytes) else path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UserError(too_large)
            yield image
    except UserError:
        raise
    except Image.DecompressionBombError as error:
        raise UserError(too_large) from error
    except UnidentifiedImageError as error:
        raise UserError(
            f"Cannot read {name}: it is damaged or not an image. Replace or remove it."
        ) from error
    # Pillow's format plugins report damage with all of these.
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        if reason := getattr(error, "strerror", None):
            raise UserError(f"Cannot read {name}: {reason}. Check the path.") from error
        raise UserError(f"Cannot read {name}: {error}. Replace or remove it.") from error


def _fit(image: Image.Image, geometry: Geometry) -> np.ndarray:
    image = _flatten(image, "L" if geometry.channels == 1 else "RGB")
    scale = geometry.crop * min(image.width / geometry.width, image.height / geometry.height)
    # Whole pixels, so that a crop which needs no resizing is not blurred.
    width, height = (max(1, round(scale * side)) for side in (geometry.width, geometry.height))
    left, top = (image.width - width) // 2, (image.height - height) // 2
    image = image.crop((left, top, left + width, top + height))
    image = image.resize((geometry.width, geometry.height), Image.Resampling.BICUBIC)
    return np.asarray(image).reshape(geometry.image_shape)


def _flatten(image: Image.Image, mode: str) -> Image.Image:
    """`Image.convert` alone clips 16-bit pixels to white and shows what alpha hides."""
    if image.mode == "F":
        raise ValueError("its pixels are floats of unknown range, not 8 or 16 bits")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
