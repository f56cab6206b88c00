"""Opening a picture, and saying why if it cannot be read."""

import contextlib
import functools
import io
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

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
