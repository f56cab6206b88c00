"""Opening a picture and decoding it. Training and prediction both see pictures through this."""

import contextlib
import functools
import importlib.util
import io
import math
import os
import re
import struct
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, PngImagePlugin, UnidentifiedImageError

from multiverse_jax.data.preprocessing import FULL_RANGE, Geometry
from multiverse_jax.errors import UserError, printable

MAX_PIXELS = 80_000_000
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "PPM", "AVIF")
_HEIF_START = re.compile(rb"(?s)....ftyp(he[iv][cxms]|m[is]f1)")
_PNG_START = b"\x89PNG\r\n\x1a\n"
# For each kind of PNG chunk that may be compressed: its keyword, and what precedes the stream.
_PACKED_CHUNKS = {
    b"iCCP": re.compile(rb"([^\0]*\0)\0"),
    b"zTXt": re.compile(rb"([^\0]*\0)\0"),
    b"iTXt": re.compile(rb"([^\0]*\0)\x01\0[^\0]*\0[^\0]*\0"),
}
# Values of a TIFF's tags.
_WHITE_IS_ZERO, _LUMA_AND_CHROMA, _SEPARATE_PLANES = 0, 6, 2
_PLANAR = "it is a planar TIFF of a kind that is not supported; save it interleaved, or as PNG"
# Pillow's format plugins report damage with all of these.
_DAMAGE = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, TypeError, struct.error)

_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height
# A JPEG decodes faster at a reduced scale. With this much to spare, the result hardly differs.
_DRAFT_MARGIN = 8
_MAX_THREADS = 16
# Each takes 8 to 16 bytes while it is turned, recoloured and cropped.
_PIXELS_AT_ONCE = 50_000_000
_PROBLEMS_SHOWN = 200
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

# A file's path, its content, the open file, or the picture that Pillow made of it.
Picture = str | os.PathLike[str] | bytes | BinaryIO | Image.Image
# An array is uint8 (H, W, C).
AnyImage = Picture | np.ndarray
# For each row that could not be read: the file and the reason.
Problems = dict[int, str]


class UnreadableImageError(UserError):
    def __init__(self, picture: Picture, reason: object) -> None:
        self.problem = printable(f"{_name_of(picture)}: {reason}")
        super().__init__(f"Cannot read {self.problem}.")


@functools.cache
def readable_formats() -> list[str]:
    """Only formats of photos: some of Pillow's others run outside programs."""
    Image.init()
    heif = ["HEIF"] if importlib.util.find_spec("pillow_heif") else []
    return [name for name in _FORMATS if name in Image.OPEN] + heif


def looks_like_image(path: str) -> bool:
    """By its first bytes, whatever its name."""
    try:
        with as_file(path) as file, _open(file):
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
                image = stack.enter_context(_open(file))
                if image.width * image.height > MAX_PIXELS:
                    raise ValueError(_too_large())
            _check(image)
            yield image
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(picture, _too_large()) from error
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


def _open(file: BinaryIO) -> Image.Image:
    """Changes none of Pillow's settings and registers nothing: those are the whole program's."""
    start = file.read(16)
    if start.startswith(_PNG_START):
        file = _with_large_chunks_unpacked(file)
    with contextlib.suppress(UnidentifiedImageError):
        return Image.open(file, formats=[name for name in readable_formats() if name != "HEIF"])
    if not _HEIF_START.match(start):
        raise ValueError(_why_unidentified(start))
    if "HEIF" not in readable_formats():
        raise ValueError("HEIC needs the heic extra (pip install pillow-heif)")
    import pillow_heif

    file.seek(0)
    try:
        return pillow_heif.HeifImageFile(file)
    except SyntaxError as error:
        raise ValueError("it is a damaged HEIF file") from error


def _with_large_chunks_unpacked(png: BinaryIO) -> BinaryIO:
    """Pillow gives a PNG up if a colour profile or an XMP block unpacks to over 1 MB, as many do.

    It gets those as plain text instead, which it takes up to 64 MB. XMP may hold the orientation.
    """
    copy, copied, room = io.BytesIO(), 0, PngImagePlugin.MAX_TEXT_MEMORY
    end = png.seek(len(_PNG_START))
    while len(head := png.read(8)) == 8:
        length, kind = struct.unpack(">I4s", head)
        start, end = end, end + length + 12
        if kind in _PACKED_CHUNKS and (found := _PACKED_CHUNKS[kind].match(png.read(length))):
            text = b""
            # Pillow does without a text that is damaged.
            with contextlib.suppress(zlib.error):
                text = zlib.decompressobj().decompress(found.string[found.end() :], room + 1)
            if (room := room - len(text)) < 0:
                raise ValueError("its texts and colour profile are too large; save it without them")
            if len(text) > PngImagePlugin.MAX_TEXT_CHUNK:
                png.seek(copied)
                copy.write(png.read(start - copied))
                PngImagePlugin.putchunk(copy, b"tEXt", found[1], text)
                copied = end
        png.seek(end)
    if not copied:
        return png
    png.seek(copied)
    copy.write(png.read())
    return copy


def _why_unidentified(start: bytes) -> str:
    if not start:
        return "it is empty"
    for name in Image.OPEN.keys() & _FORMATS:
        if (recognises := Image.OPEN[name][1]) and recognises(start):
            if name == "TIFF":
                return "it is cut short, or a kind of TIFF that is not supported; save it as PNG"
            return f"it is a damaged {name} file"
    return f"its format is not supported; use one of {', '.join(readable_formats())}"


def _check(image: Image.Image) -> None:
    """Refuses what Pillow would fail on obscurely, or would misread."""
    if getattr(image, "tile", None) and getattr(image, "fp", None) is None:
        raise ValueError("its file was closed before it was read; call .load() while it is open")
    if not image.width * image.height:
        raise ValueError("it has no pixels")
    if image.mode == "F" or (image.mode == "I" and image.format in (None, "TIFF")):
        raise ValueError("its pixels have no known range; save it with 8 or 16 bits, unsigned")
    if _is_planar(image) and not _planes_are_read_rightly(image):
        raise ValueError(_PLANAR)


def _is_planar(image: Image.Image) -> bool:
    """Whether it is a TIFF that stores each channel apart."""
    return getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == _SEPARATE_PLANES


def _planes_are_read_rightly(image: Any) -> bool:
    """Pillow takes uncompressed planes for plain bytes, and loses the alpha of a grey picture."""
    bits = set(image.tag_v2.get(ExifTags.Base.BitsPerSample, (1,)))
    kind = image.tag_v2.get(ExifTags.Base.PhotometricInterpretation)
    plain = (bits == {8} or image.mode == "1") and kind not in (_WHITE_IS_ZERO, _LUMA_AND_CHROMA)
    return image.mode not in ("LA", "PA") and (plain or image.info["compression"] != "raw")


def _too_large() -> str:
    return f"it has over {MAX_PIXELS:,} pixels; scale it down first"


def _name_of(picture: Picture) -> str:
    if isinstance(picture, str | os.PathLike):
        return os.fspath(picture)
    name = getattr(picture, "filename", "") or getattr(picture, "name", "")
    return name if name and isinstance(name, str) else "an image in memory"


class _OverShareError(Exception):
    """The picture has more pixels than one thread may hold."""


def decode_image(given: AnyImage, geometry: Geometry, share: float = math.inf) -> np.ndarray:
    """One image as uint8 (H, W, C). `share` is the most pixels that this thread may hold."""
    if isinstance(given, np.ndarray):
        if given.shape == geometry.image_shape and geometry.crop == 1:
            return given
        return fit_image(from_pixels(given), geometry)
    with opened(given) as image:
        # A draft would shrink the caller's own image.
        if image is given:
            return fit_image(image, geometry)
        side = round(_DRAFT_MARGIN * max(geometry.height, geometry.width) / geometry.crop)
        image.draft(None, (side, side))
        if image.width * image.height > share:
            raise _OverShareError
        with contextlib.closing(image):
            return fit_image(image, geometry)


def decode_images(given: Sequence[AnyImage], geometry: Geometry) -> tuple[np.ndarray, Problems]:
    """`decode_image` for many, files in parallel. One that cannot be read is left black."""
    images = np.zeros((len(given), *geometry.image_shape), np.uint8)
    problems: Problems = {}
    # An open file or a Pillow image may be listed twice, and two threads cannot share it.
    files = all(isinstance(item, str | os.PathLike | bytes) for item in given)
    threads = max(1, min(os.cpu_count() or 1, _MAX_THREADS, len(given))) if files else 1

    def decode(rows: list[int], share: float) -> list[int]:
        too_large = []
        for row in rows:
            try:
                images[row] = decode_image(given[row], geometry, share)
            except UnreadableImageError as error:
                problems[row] = error.problem
            except _OverShareError:
                too_large.append(row)
        return too_large

    # A thread keeps the memory of its largest picture until it ends, so taking turns would not
    # help. Those too large for an equal share wait for a round with half as many threads.
    waiting = list(range(len(given)))
    while waiting:
        share = _PIXELS_AT_ONCE / threads if threads > 1 else math.inf
        with ThreadPoolExecutor(threads) as pool:
            left = pool.map(
                decode, [waiting[n::threads] for n in range(threads)], [share] * threads
            )
            waiting = [row for rows in left for row in rows]
        threads //= 2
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
        return height, width, 1 if _is_grey(image) else 3


def from_pixels(pixels: np.ndarray) -> Image.Image:
    """Of uint8 (H, W, C). Pillow takes no last axis of 1."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def on_ground(image: Image.Image, colour: str = "white") -> Image.Image:
    """In RGBA, with that colour where it was transparent."""
    return Image.alpha_composite(Image.new("RGBA", image.size, colour), image.convert("RGBA"))


def _is_grey(image: Image.Image) -> bool:
    return Image.getmodebase(image.mode) == "L" and image.mode != "P"


def list_problems(problems: Iterable[str]) -> str:
    """Text that goes on after "Cannot read" or "Left out"."""
    lines = sorted(problems)
    more = [f"and {len(lines) - _PROBLEMS_SHOWN:,} more"] if len(lines) > _PROBLEMS_SHOWN else []
    return "\n  ".join([f"{len(lines):,} image(s):", *lines[:_PROBLEMS_SHOWN], *more])


def fit_image(image: Image.Image, geometry: Geometry) -> np.ndarray:
    """The picture as uint8 (H, W, C): upright, in sRGB, and on white where it is transparent."""
    profile = image.info.get("icc_profile") if geometry.colour_profiles else None
    image = upright(image, geometry.pixel_range)
    source_mode = image.mode if image.mode == "CMYK" else "L" if _is_grey(image) else "RGB"
    # `Image.convert` alone shows what alpha hides.
    if image.has_transparency_data:
        image = on_ground(image)
    if profile and isinstance(profile, bytes) and (to_srgb := _to_srgb(profile, source_mode)):
        image = to_srgb.apply(image if image.mode == source_mode else image.convert(source_mode))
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


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that is damaged or is for another mode, which viewers ignore too."""
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
            # Threads share the transform.
            flags=ImageCms.Flags.NOCACHE,
        )
    except ImageCms.PyCMSError:
        return None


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
        inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
        return ~levels if inverted else levels
    if image.mode not in ("RGB", "RGBA") or not isinstance(image, ImageFile.ImageFile):
        return None
    # Pillow keeps one byte of each colour sample. Told the opposite byte order, it keeps the other.
    tiles = [tile._replace(args=_in_other_byte_order(tile.args)) for tile in image.tile]
    if tiles == image.tile or image.fp is None:
        return None
    if _is_planar(image):
        raise ValueError(_PLANAR)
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
