"""The geometry that images are decoded at, chosen from a sample of them, and what it loses."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.images import (
    AnyImage,
    UnreadableImageError,
    opened,
    sixteen_bits,
    stored_shape,
)
from multiverse_jax.data.preprocessing import FULL_RANGE, Geometry

_LARGEST_FOR_MIXED_SIZES = 64
_SHAPES_SAMPLED, _RANGES_SAMPLED = 1000, 100
# A square keeps two thirds of a camera's 3:2 picture, which is usual and seldom does harm.
_MUCH_CROPPED = 0.35
_LITTLE_OF_THE_RANGE = 0.25
# Without the few dead and hot pixels of a sensor.
_RANGE_PERCENTILES = (0.1, 99.9)


def stored_shapes(images: Sequence[AnyImage]) -> np.ndarray:
    """The (height, width, channels) of a sample of the images, a row each."""
    shapes = []
    for image in _sample(images, _SHAPES_SAMPLED):
        # Decoding reports these, all together.
        with contextlib.suppress(UnreadableImageError):
            shapes.append(stored_shape(image))
    return np.array(shapes or [(1, 1, 1)])


def choose_side(shapes: np.ndarray, config: ConfigDict) -> int:
    """The side of the square to resize to, or 0 to keep a stored shape that is not square."""
    if config.image_size:
        return config.image_size
    sides = _cropped(shapes, config.crop)
    if (sides == sides[0]).all() and sides.max() <= (config.largest_size or np.inf):
        return int(sides[0, 0]) if sides[0, 0] == sides[0, 1] else 0
    kept = sides.min(axis=1) if config.fit == "crop" else sides.max(axis=1)
    return min(int(np.median(kept)), config.largest_size or _LARGEST_FOR_MIXED_SIZES)


def choose_geometry(shapes: np.ndarray, config: ConfigDict) -> Geometry:
    side = choose_side(shapes, config)
    height, width = (side, side) if side else _cropped(shapes, config.crop)[0].tolist()
    channels = config.channels or int(shapes[:, 2].max())
    return Geometry(
        height, width, channels, float(config.crop), fit=config.fit, pixel_range=config.pixel_range
    )


def describe_sizes(shapes: np.ndarray) -> str:
    """
    >>> describe_sizes(np.array([[30, 40, 3], [8, 8, 1], [600, 400, 3]]))
    '8×8 to 600×400 pixels, median 30×40'
    """
    by_area = shapes[np.argsort(shapes[:, 0] * shapes[:, 1], kind="stable"), :2]
    least, middle, most = ("{}×{}".format(*by_area[i]) for i in (0, len(shapes) // 2, -1))
    return f"{most} pixels" if least == most else f"{least} to {most} pixels, median {middle}"


def cropping_warnings(shapes: np.ndarray, geometry: Geometry) -> Iterator[str]:
    ratios = shapes[:, 0] / shapes[:, 1] * geometry.width / geometry.height
    lost = 1 - np.minimum(ratios, 1 / ratios).mean()
    if geometry.fit == "crop" and lost > _MUCH_CROPPED:
        yield (
            f"Cropping to {geometry.height}×{geometry.width} pixels loses {lost:.0%} of a picture "
            "on average. --config.data.fit=pad or --config.data.fit=stretch keeps all of it"
        )


def range_warnings(images: Sequence[AnyImage], geometry: Geometry) -> Iterator[str]:
    ranges = []
    for picture in _sample(images, _RANGES_SAMPLED):
        if not isinstance(picture, np.ndarray):
            with contextlib.suppress(UnreadableImageError), opened(picture) as image:
                if (levels := sixteen_bits(image)) is not None:
                    colours = levels[..., :3] if image.mode == "RGBA" else levels
                    ranges.append(np.percentile(colours, _RANGE_PERCENTILES))
    if not ranges:
        if geometry.pixel_range != FULL_RANGE:
            yield "data.pixel_range is for 16-bit files, and these images have 8 bits"
        return
    low, high = int(np.min(ranges)), int(np.ceil(np.max(ranges)))
    black, white = geometry.pixel_range
    used = max(0, min(high, white) - max(low, black)) / (white - black)
    if low < high and used < _LITTLE_OF_THE_RANGE:
        yield (
            f"The 16-bit images run from about {low} to {high}, and their range is taken to be "
            f"{black} to {white}, which leaves about {round(255 * used) + 1} of 256 grey levels. "
            f"Set --config.data.pixel_range={low},{high}"
        )


def _sample(images: Sequence[AnyImage], most: int) -> Iterator[AnyImage]:
    rows = np.linspace(0, len(images) - 1, min(len(images), most)).round()
    return (images[int(row)] for row in rows)


def _cropped(shapes: np.ndarray, crop: float) -> np.ndarray:
    return np.maximum(1, (shapes[:, :2] * crop).round()).astype(int)
