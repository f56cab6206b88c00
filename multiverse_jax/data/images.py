"""The one image decoder. Training and prediction both see pictures through it."""

import contextlib
import functools
import io
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.errors import UserError

MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftyphevc")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
# A JPEG decodes faster at a reduced scale. With this much to spare, the result hardly differs.
_DRAFT_MARGIN = 8
_MAX_THREADS = 16
_PROBLEMS_SHOWN = 200

# A file's path, or its content.
Encoded = str | os.PathLike[str] | bytes
# For each row that could not be read: the file and the reason.
Problems = dict[int, str]


class UnreadableImageError(UserError):
    def __init__(self, problem: str) -> None:
        super().__init__(f"Cannot read {problem}.")
        self.problem = problem


def decode_image(path: Encoded, geometry: Geometry) -> np.ndarray:
    """Reads one picture as uint8 (H, W, C), upright, on white where it is transparent."""
    with _open(path) as image:
        side = round(_DRAFT_MARGIN * max(geometry.height, geometry.width) / geometry.crop)
        image.draft(None, (side, side))
        return fit_image(upright(image), geometry)


def upright(image: Image.Image) -> Image.Image:
    """`ImageOps.exif_transpose` also rewrites the other tags, and fails on a malformed one."""
    # Loading turns a TIFF, and removes its tag.
    image.load()
    turn = _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return image if turn is None else image.transpose(turn)


def decode_images(paths: Sequence[Encoded], geometry: Geometry) -> tuple[np.ndarray, Problems]:
    """`decode_image` for many files, in parallel. One that cannot be read is left black."""
    images = np.zeros((len(paths), *geometry.image_shape), np.uint8)
    problems: Problems = {}
    threads = max(1, min(os.cpu_count() or 1, _MAX_THREADS, len(paths)))

    def decode_share(first: int) -> None:
        for row in range(first, len(paths), threads):
            try:
                images[row] = decode_image(paths[row], geometry)
            except UnreadableImageError as error:
                problems[row] = error.problem

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(decode_share, range(threads)))
    return images, dict(sorted(problems.items()))


def list_problems(problems: Iterable[str]) -> str:
    """Text that goes on after "Cannot read" or "Left out"."""
    lines = sorted(problems)
    more = [f"and {len(lines) - _PROBLEMS_SHOWN:,} more"] if len(lines) > _PROBLEMS_SHOWN else []
    return "\n  ".join([f"{len(lines):,} image(s):", *lines[:_PROBLEMS_SHOWN], *more])


def looks_like_image(path: str) -> bool:
    """By its first bytes, whatever its name."""
    try:
        with Image.open(path, formats=readable_formats()):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False


def stored_shape(path: Encoded) -> tuple[int, int, int]:
    """A picture's upright height and width, and 1 or 3 for grey or colour."""
    with _open(path) as image:
        width, height = image.size
        # Pillow reports a TIFF's size upright already.
        orientation = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
        if orientation in _QUARTER_TURNS:
            width, height = height, width
        return height, width, 1 if Image.getmodebase(image.mode) == "L" and image.mode != "P" else 3


@functools.cache
def readable_formats() -> list[str]:
    """Only formats of photos: some of Pillow's others run outside programs."""
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


@contextlib.contextmanager
def _open(path: Encoded) -> Iterator[Image.Image]:
    name = "an image in the data set" if isinstance(path, bytes) else os.fspath(path)
    too_large = f"it has over {MAX_PIXELS:,} pixels; scale it down first"
    try:
        # Given a path, Pillow maps an uncompressed TIFF into memory, and then turns it wrongly.
        with _as_file(path) as file, Image.open(file, formats=readable_formats()) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(too_large)
            if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
                raise ValueError("its pixels have no known range; save it with 8 or 16 bits")
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(f"{name}: {too_large}") from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(f"{name}: {_why_unidentified(path)}") from error
    # Pillow's format plugins report damage with all of these.
    except (
        OSError,
        SyntaxError,
        ValueError,
        EOFError,
        RuntimeError,
        TypeError,
        struct.error,
    ) as error:
        raise UnreadableImageError(f"{name}: {getattr(error, 'strerror', '') or error}") from error


def _as_file(path: Encoded) -> BinaryIO:
    return io.BytesIO(path) if isinstance(path, bytes) else Path(path).open("rb")


def _why_unidentified(path: Encoded) -> str:
    with _as_file(path) as file:
        if file.read(12)[4:] in _HEIC_BRANDS and "HEIF" not in readable_formats():
            return "HEIC needs the heic extra (pip install pillow-heif)"
    return "it is damaged or not an image"


def fit_image(image: Image.Image, geometry: Geometry) -> np.ndarray:
    """Crops, resizes and recolours an upright picture."""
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
    if image.mode == "F" or (image.mode == "I" and not image.format):
        raise UserError("An image has 32-bit pixels of unknown range. Convert it to 8 or 16 bits.")
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == mode else image.convert(mode)
