"""Opening a picture and decoding it. Training and prediction both see pictures through this."""

import contextlib
import functools
import io
import os
import struct
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from multiverse_jax.data.preprocessing import FULL_RANGE, Geometry
from multiverse_jax.errors import UserError, printable

MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF", "HEIF")
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1", b"ftyphevc")
# Values of a TIFF's tags.
WHITE_IS_ZERO, _LUMA_AND_CHROMA, _SEPARATE_PLANES = 0, 6, 2
PLANAR = "it is a planar TIFF of a kind that is not supported; save it interleaved, or as PNG"
# Pillow's format plugins report damage with all of these.
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError, struct.error)

# A file's path, its content, the open file, or the picture that Pillow made of it.
Picture = str | os.PathLike[str] | bytes | BinaryIO | Image.Image
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
# A JPEG decodes faster at a reduced scale. With this much to spare, the result hardly differs.
_DRAFT_MARGIN = 8
_MAX_THREADS = 16
# Each takes 8 to 16 bytes while it is turned, recoloured and cropped.
_PIXELS_AT_ONCE = 50_000_000
_PROBLEMS_SHOWN = 200

# An array is uint8 (H, W, C).
AnyImage = Picture | np.ndarray
# For each row that could not be read: the file and the reason.
Problems = dict[int, str]
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
# Pillow's names for the byte orders of 16-bit samples, each with its opposite.
_OTHER_BYTE = {
    ";16B": ";16L",
    ";16L": ";16B",
    ";16N": ";16B" if sys.byteorder == "little" else ";16L",
}


class UnreadableImageError(UserError):
    def __init__(self, picture: Picture, reason: object) -> None:
        self.problem = printable(f"{_name_of(picture)}: {reason}")
        super().__init__(f"Cannot read {self.problem}.")


@functools.cache
def readable_formats() -> list[str]:
    """Only formats of photos: some of Pillow's others run outside programs."""
    with contextlib.suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
    # Colour profiles and XMP blocks often pass the 1 MB at which Pillow gives a PNG up.
    PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
    # In Pillow's usual blocks of 16 MB, each thread would keep the memory of its largest picture.
    Image.core.set_block_size(512 << 20)
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def looks_like_image(path: str) -> bool:
    """By its first bytes, whatever its name."""
    try:
        with Image.open(path, formats=readable_formats()):
            return True
    except Image.DecompressionBombError:
        return True
    except _DAMAGE:
        return False


@contextlib.contextmanager
def opened(picture: Picture) -> Iterator[Image.Image]:
    """The picture in Pillow. What goes wrong while it is open is an `UnreadableImageError`."""
    try:
        with contextlib.ExitStack() as stack:
            if isinstance(picture, Image.Image):
                image = picture
            else:
                # Given a path, Pillow maps an uncompressed TIFF, and then turns it wrongly.
                file = stack.enter_context(as_file(picture))
                image = stack.enter_context(Image.open(file, formats=readable_formats()))
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(_too_large())
            _check(image)
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(picture, _too_large()) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError(picture, _why_unidentified(picture)) from error
    except _DAMAGE as error:
        raise UnreadableImageError(picture, getattr(error, "strerror", "") or error) from error


def as_file(picture: Picture) -> BinaryIO:
    """A file of its own to read from, so that the caller's stays open."""
    if isinstance(picture, str | os.PathLike):
        return Path(picture).open("rb")
    if isinstance(picture, bytes):
        return io.BytesIO(picture)
    if isinstance(picture, io.TextIOBase | Image.Image):
        raise ValueError('it is not open for reading bytes; open it with mode "rb"')
    with contextlib.suppress(AttributeError, io.UnsupportedOperation):
        picture.seek(0)
    return io.BytesIO(picture.read())


def _check(image: Image.Image) -> None:
    """Refuses what Pillow would fail on obscurely, or would misread."""
    if getattr(image, "tile", None) and getattr(image, "fp", None) is None:
        raise ValueError("its file was closed before it was read; call .load() while it is open")
    if not image.width * image.height:
        raise ValueError("it has no pixels")
    if image.mode == "F" or (image.mode == "I" and image.format in (None, "TIFF")):
        raise ValueError("its pixels have no known range; save it with 8 or 16 bits, unsigned")
    if is_planar(image) and not _planes_are_read_rightly(image):
        raise ValueError(PLANAR)


def is_planar(image: Image.Image) -> bool:
    """Whether it is a TIFF that stores each channel apart."""
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == _SEPARATE_PLANES


def _planes_are_read_rightly(image: Any) -> bool:
    """Pillow takes uncompressed planes for plain bytes, and loses the alpha of a grey picture."""
    bits = set(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,)))
    kind = image.tag_v2.get(ExifTags.Base.PhotometricInterpretation)
    plain = (bits == {8} or image.mode == "1") and kind not in (WHITE_IS_ZERO, _LUMA_AND_CHROMA)
    return image.mode not in ("LA", "PA") and (plain or image.info["compression"] != "raw")


def _too_large() -> str:
    return f"it has over {MAX_PIXELS:,} pixels; scale it down first"


def _name_of(picture: Picture) -> str:
    if isinstance(picture, str | os.PathLike):
        return os.fspath(picture)
    name = getattr(picture, "filename", "") or getattr(picture, "name", "")
    return name if name and isinstance(name, str) else "an image in memory"


def _why_unidentified(picture: Picture) -> str:
    with as_file(picture) as file:
        start = file.read(16)
    if not start:
        return "it is empty"
    if start[4:12] in _HEIC_BRANDS and "HEIF" not in readable_formats():
        return "HEIC needs the heic extra (pip install pillow-heif)"
    for name in readable_formats():
        if (recognises := Image.OPEN[name][1]) and recognises(start):
            if name == "TIFF":
                return "it is cut short, or a kind of TIFF that is not supported; save it as PNG"
            return f"it is a damaged {name} file"
    return f"its format is not supported; use one of {', '.join(readable_formats())}"


class _Budget:
    """Makes threads wait while others hold too much. One that is alone never waits."""

    def __init__(self) -> None:
        self.held, self.changed = 0, threading.Condition()

    @contextlib.contextmanager
    def holding(self, pixels: int) -> Iterator[None]:
        with self.changed:
            self.changed.wait_for(lambda: not self.held or self.held + pixels <= _PIXELS_AT_ONCE)
            self.held += pixels
        try:
            yield
        finally:
            with self.changed:
                self.held -= pixels
                self.changed.notify_all()


_budget = _Budget()


def decode_image(given: AnyImage, geometry: Geometry) -> np.ndarray:
    """One image as uint8 (H, W, C)."""
    if isinstance(given, np.ndarray):
        if given.shape == geometry.image_shape and geometry.crop == 1:
            return given
        return fit_image(Image.fromarray(given[..., 0] if given.shape[2] == 1 else given), geometry)
    with opened(given) as image:
        # A draft would shrink the caller's own image.
        if image is given:
            return fit_image(image, geometry)
        side = round(_DRAFT_MARGIN * max(geometry.height, geometry.width) / geometry.crop)
        image.draft(None, (side, side))
        with _budget.holding(image.width * image.height), contextlib.closing(image):
            return fit_image(image, geometry)


def decode_images(given: Sequence[AnyImage], geometry: Geometry) -> tuple[np.ndarray, Problems]:
    """`decode_image` for many, files in parallel. One that cannot be read is left black."""
    images = np.zeros((len(given), *geometry.image_shape), np.uint8)
    problems: Problems = {}
    # An open file or a Pillow image may be listed twice, and two threads cannot share it.
    files = all(isinstance(item, str | os.PathLike | bytes) for item in given)
    threads = max(1, min(os.cpu_count() or 1, _MAX_THREADS, len(given))) if files else 1

    def decode_share(first: int) -> None:
        for row in range(first, len(given), threads):
            try:
                images[row] = decode_image(given[row], geometry)
            except UnreadableImageError as error:
                problems[row] = error.problem

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(decode_share, range(threads)))
    return images, dict(sorted(problems.items()))


def stored_shape(given: AnyImage) -> tuple[int, int, int]:
    """An image's upright height and width, and 1 or 3 for grey or colour."""
    if isinstance(given, np.ndarray):
        return given.shape[0], given.shape[1], min(given.shape[2], 3)
    with opened(given) as image:
        width, height = image.size
        # Pillow reports a TIFF's size upright already.
        orientation = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation)
        if orientation in _QUARTER_TURNS:
            width, height = height, width
        return height, width, 1 if Image.getmodebase(image.mode) == "L" and image.mode != "P" else 3


def list_problems(problems: Iterable[str]) -> str:
    """Text that goes on after "Cannot read" or "Left out"."""
    lines = sorted(problems)
    more = [f"and {len(lines) - _PROBLEMS_SHOWN:,} more"] if len(lines) > _PROBLEMS_SHOWN else []
    return "\n  ".join([f"{len(lines):,} image(s):", *lines[:_PROBLEMS_SHOWN], *more])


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


def fit_image(image: Image.Image, geometry: Geometry) -> np.ndarray:
    """The picture as uint8 (H, W, C): upright, and on white where it is transparent."""
    image = upright(image, geometry.pixel_range)
    # `Image.convert` alone shows what alpha hides.
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    mode = "L" if geometry.channels == 1 else "RGB"
    image = image if image.mode == mode else image.convert(mode)

    size = geometry.width, geometry.height
    if geometry.fit == "crop":
        kept = _scaled(size, geometry.crop * _most_that_fits(size, image.size))
    else:
        kept = _scaled(image.size, geometry.crop)
    image = image.crop(_centred(kept, image.size))
    inner = _scaled(kept, _most_that_fits(kept, size)) if geometry.fit == "pad" else size
    canvas = Image.new(mode, size)
    canvas.paste(image.resize(inner, Image.Resampling.BICUBIC), _centred(inner, size))
    return np.asarray(canvas).reshape(geometry.image_shape)


def upright(image: Image.Image, pixel_range: tuple[int, int] = FULL_RANGE) -> Image.Image:
    """The picture in 8 bits, turned by its EXIF tag.

    `ImageOps.exif_transpose` also rewrites the other tags, and fails on a malformed one.
    """
    # For the full range, the upper byte that Pillow keeps of a colour picture will do.
    wanted = image.mode.startswith("I") or pixel_range != FULL_RANGE
    levels = sixteen_bits(image) if wanted else None
    if levels is None:
        # Loading turns a TIFF, and removes its tag.
        image.load()
    # The levels of a TIFF are upright already.
    turned = levels is not None and image.format == "TIFF"
    turn = None if turned else _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if levels is not None:
        low, high = pixel_range
        table = ((np.arange(2**16) - low) / ((high - low) / 255)).round().clip(0, 255)
        scaled = table.astype(np.uint8)[levels]
        if image.mode == "RGBA":
            scaled[..., 3] = levels[..., 3] >> 8
        image = Image.fromarray(scaled)
    return image if turn is None else image.transpose(turn)


def sixteen_bits(image: Image.Image) -> np.ndarray | None:
    """The levels of a 16-bit picture, with black at 0. None for any other picture."""
    if image.mode.startswith("I"):
        levels = np.asarray(image).clip(*FULL_RANGE).astype(np.uint16)
        tags = getattr(image, "tag_v2", {})
        inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == WHITE_IS_ZERO
        return ~levels if inverted else levels
    if image.mode not in ("RGB", "RGBA") or not isinstance(image, ImageFile.ImageFile):
        return None
    # Pillow keeps one byte of each colour sample. Told the opposite byte order, it keeps the other.
    tiles = [tile._replace(args=_in_other_byte_order(tile.args)) for tile in image.tile]
    if tiles == image.tile or image.fp is None:
        return None
    if is_planar(image):
        raise ValueError(PLANAR)
    image.fp.seek(0)
    with Image.open(image.fp) as upper, Image.open(image.fp) as lower:
        lower.tile = tiles
        return np.asarray(upper).astype(np.uint16) << 8 | np.asarray(lower)


def _in_other_byte_order(arguments: Any) -> Any:
    """A decoder's arguments are its raw mode, such as RGB;16B, or a tuple that starts with it."""
    if isinstance(arguments, tuple):
        return tuple(map(_in_other_byte_order, arguments))
    if isinstance(arguments, str) and arguments[:-4] in ("RGB", "RGBA", "RGBX"):
        return arguments[:-4] + _OTHER_BYTE.get(arguments[-4:], arguments[-4:])
    return arguments


def _most_that_fits(inner: tuple[int, int], outer: tuple[int, int]) -> float:
    return min(outer[0] / inner[0], outer[1] / inner[1])


def _scaled(size: tuple[int, int], scale: float) -> tuple[int, int]:
    """In whole pixels, so that a crop which needs no resizing is not blurred."""
    return max(1, round(scale * size[0])), max(1, round(scale * size[1]))


def _centred(inner: tuple[int, int], outer: tuple[int, int]) -> tuple[int, int, int, int]:
    left, top = (outer[0] - inner[0]) // 2, (outer[1] - inner[1]) // 2
    return left, top, left + inner[0], top + inner[1]
