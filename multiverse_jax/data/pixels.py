"""From an open picture to the pixels of a geometry: turned, in 8 bits, cropped and resized."""

import sys
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile

from multiverse_jax.data.formats import PLANAR, WHITE_IS_ZERO, is_planar
from multiverse_jax.data.preprocessing import FULL_RANGE, Geometry
from multiverse_jax.errors import UserError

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
