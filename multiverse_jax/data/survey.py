"""A look at the data before it is decoded, and the size of input that suits it."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from multiverse_jax.data.cache import cache_root, cached_folder
from multiverse_jax.data.decoding import entry_name
from multiverse_jax.data.images import (
    AnyImage,
    UnreadableImageError,
    decode_images,
    opened,
    sixteen_bits,
    stored_shape,
)
from multiverse_jax.data.preprocessing import FULL_RANGE, Geometry, sides_of
from multiverse_jax.data.sources.source import Part, Source
from multiverse_jax.data.splitting import SPLITTING_FIELDS, split_for_training
from multiverse_jax.rules import AUTO, Choice

_LARGEST_FOR_MIXED_SIZES = 64
_SHAPES_SAMPLED, _RANGES_SAMPLED = 1000, 100
_CHUNK_IMAGES = 256
# A square keeps two thirds of a camera's 3:2 picture, which is usual and seldom does harm.
_MUCH_CROPPED = 0.35
_LITTLE_OF_THE_RANGE = 0.25
# Without the few dead and hot pixels of a sensor.
_RANGE_PERCENTILES = (0.1, 99.9)


@dataclasses.dataclass(frozen=True, eq=False)
class Survey:
    """All that choices are made from.

    Attributes:
        shapes: The stored (height, width, channels) of a sample of the training images.
        class_names: Those that are trained on.
        train_count: The number of images in the training split.
    """

    shapes: np.ndarray
    class_names: tuple[str, ...]
    train_count: int


def survey_of(source: Source, config: ConfigDict) -> Survey:
    """`config` is a config's data section. The cache keeps the survey, so data is listed once."""

    def look(_: Path) -> dict[str, Any]:
        listing = split_for_training(source, config)
        train = listing.parts["train"]
        damaged = _count_damaged(train) if config.skip_damaged else 0
        return {
            "shapes": stored_shapes(train.images).tolist(),
            "class_names": listing.class_names,
            "train_count": max(1, len(train.rows) - damaged),
        }

    key = source.kind, source.fingerprint, [config[field] for field in SPLITTING_FIELDS]
    found = cached_folder(cache_root(config.cache_dir) / "surveys" / entry_name(key), look)
    return Survey(np.array(found["shapes"]), tuple(found["class_names"]), found["train_count"])


def _count_damaged(part: Part) -> int:
    """Only decoding shows that a file is cut short, so this decodes each, to one pixel."""
    count, starts = 0, range(0, len(part.rows), _CHUNK_IMAGES)
    for start in tqdm(starts, "Looking for damaged images", delay=2, leave=False):
        images = [part.images[row] for row in part.rows[start : start + _CHUNK_IMAGES].tolist()]
        count += len(decode_images(images, Geometry(1, 1, 1))[1])
    return count


def stored_shapes(images: Sequence[AnyImage]) -> np.ndarray:
    """The (height, width, channels) of a sample of the images, a row each."""
    shapes = []
    for image in _sample(images, _SHAPES_SAMPLED):
        # Decoding reports these, all together.
        with contextlib.suppress(UnreadableImageError):
            shapes.append(stored_shape(image))
    return np.array(shapes or [(1, 1, 1)])


def choose_input(shapes: np.ndarray, config: ConfigDict) -> Iterator[Choice]:
    """The image size and the channels, where the data section `config` leaves them open."""
    if config.image_size == AUTO:
        yield Choice("data.image_size", *_size_for(shapes, config))
    if config.channels == AUTO:
        channels = int(shapes[:, 2].max())
        reason = "The images are all grey." if channels == 1 else "There are images in colour."
        yield Choice("data.channels", channels, reason)


def with_input_chosen(config: ConfigDict, shapes: np.ndarray) -> ConfigDict:
    """A copy of the data section with those choices, for uses outside a run."""
    sized = copy.deepcopy(config)
    for field, value, _ in choose_input(shapes, config):
        sized[field.removeprefix("data.")] = value
    return sized


def geometry_of(config: ConfigDict) -> Geometry:
    """`config` is the data section of a resolved config."""
    return Geometry(
        *sides_of(config.image_size),
        config.channels,
        float(config.crop),
        fit=config.fit,
        pixel_range=config.pixel_range,
    )


def losses(images: Sequence[AnyImage], shapes: np.ndarray, geometry: Geometry) -> tuple[str, ...]:
    """A warning for each way in which that geometry spoils the images."""
    return *cropping_warnings(shapes, geometry), *range_warnings(images, geometry)


def _size_for(shapes: np.ndarray, config: ConfigDict) -> tuple[str, str]:
    sides = np.maximum(1, (shapes[:, :2] * config.crop).round()).astype(int)
    if (sides == sides[0]).all() and sides.max() <= (config.largest_size or np.inf):
        cropped = ", once they are cropped" if config.crop < 1 else ""
        return "{}x{}".format(*sides[0]), f"All images have this size{cropped}."
    which, kept = ("shorter", sides.min(1)) if config.fit == "crop" else ("longer", sides.max(1))
    median, most = int(np.median(kept)), config.largest_size or _LARGEST_FOR_MIXED_SIZES
    side = min(median, most)
    limit = f", and the limit (data.largest_size) is {most}" if median > most else ""
    return f"{side}x{side}", f"The images' median {which} side is {median:,} pixels{limit}."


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
