"""A look at the data before it is decoded, and the input that suits it."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from multiverse_jax.data import probe
from multiverse_jax.data.cache import cache_root, cached_folder
from multiverse_jax.data.dataset import Split, evenly
from multiverse_jax.data.decoding import entry_name
from multiverse_jax.data.images import AnyImage, UnreadableImageError, decode_images, stored_shape
from multiverse_jax.data.levels import range_for, used_levels
from multiverse_jax.data.preprocessing import FULL_RANGE, Geometry, sides_of
from multiverse_jax.data.sources.source import Part, Source
from multiverse_jax.data.splitting import split_for_training, splitting_key
from multiverse_jax.rules import AUTO, Choice

# The published sets, which get the papers' settings, and whether each may be mirrored.
PUBLISHED = {"digits": False, "svhn": False, "cifar10": True, "cifar100": True}
AS_PUBLISHED = "This is usual for the published set."

_LARGEST_FOR_MIXED_SIZES = 64
# Trunks halve their maps several times. Sides from each length up are multiples of each unit.
_UNITS = {128: 32, 24: 8, 0: 1}
_NEARLY_SQUARE = 1.1
_SHAPES_SAMPLED, _RANGES_SAMPLED = 1000, 200
_CHUNK_IMAGES = 256
# A small coloured mark still shows at this size, and rounding parts channels by this many levels.
_SIDE_FOR_COLOUR, _NO_COLOUR = 128, 2
# A square keeps two thirds of a camera's 3:2 picture, which is usual and seldom does harm.
_MUCH_CROPPED = 0.35
_LITTLE_OF_THE_RANGE = 0.25


@dataclasses.dataclass(frozen=True, eq=False)
class Survey:
    """All that choices are made from.

    Attributes:
        shapes: The stored (height, width, channels) of a sample of the training images.
        class_names: Those that are trained on.
        train_count: The number of images in the training split.
        class_counts: The number of each class among them.
        levels: The darkest and the brightest of those that have 16 bits, if any do.
        probed: What a quick classifier found on them.
    """

    shapes: np.ndarray
    class_names: tuple[str, ...]
    train_count: int
    class_counts: tuple[int, ...] = ()
    levels: tuple[int, int] | None = None
    probed: probe.Probed = dataclasses.field(default_factory=probe.Probed)


def survey_of(source: Source, config: ConfigDict) -> Survey:
    """`config` is a config's data section. The cache keeps the survey, so data is listed once."""

    def look(_: Path) -> dict[str, Any]:
        listing = split_for_training(source, config)
        train = listing.parts["train"]
        damaged = _count_damaged(train) if config.skip_damaged else 0
        rows = _sample(train.rows, _RANGES_SAMPLED)
        levels = used_levels(train.images[int(row)] for row in rows)
        probed = probe.Probed()
        if config.name not in PUBLISHED:
            probed = probe.probe(_thumbnails(train, range_for(levels)), listing.class_names)
        shapes = stored_shapes(train.images)
        if config.detect_grey and shapes[:, 2].max() == 3 and _look_grey(train.images, levels):
            shapes[:, 2] = 1
        return {
            "shapes": shapes.tolist(),
            "class_names": listing.class_names,
            "train_count": max(1, len(train.rows) - damaged),
            "class_counts": np.bincount(train.labels, minlength=len(listing.class_names)).tolist(),
            "levels": levels,
            "probed": vars(probed),
        }

    key = source.kind, source.fingerprint, splitting_key(source, config)
    name = entry_name((key, config.detect_grey, [*Survey.__annotations__, *vars(probe.Probed())]))
    found = cached_folder(cache_root(config.cache_dir) / "surveys" / name, look)
    return Survey(
        np.array(found["shapes"]),
        tuple(found["class_names"]),
        found["train_count"],
        tuple(found["class_counts"]),
        found["levels"] and tuple(found["levels"]),
        probe.Probed(**found["probed"]),
    )


def _look_grey(images: Sequence[AnyImage], levels: tuple[int, int] | None) -> bool:
    """Many grey cameras save colour files."""
    geometry = Geometry(
        _SIDE_FOR_COLOUR, _SIDE_FOR_COLOUR, 3, fit="stretch", pixel_range=range_for(levels)
    )
    sample = list(_sample(images, _SHAPES_SAMPLED))
    chunks = (sample[start : start + 16] for start in range(0, len(sample), 16))
    return all(np.ptp(decode_images(c, geometry)[0], axis=-1).max() <= _NO_COLOUR for c in chunks)


def _thumbnails(part: Part, pixel_range: tuple[int, int]) -> Split:
    some = part.take(probe.sample_rows(part.labels))
    images = [some.images[row] for row in some.rows.tolist()]
    groups = None if some.groups is None else some.groups[some.rows]
    return probe.thumbnails(images, some.labels, groups, pixel_range)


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


def choose_input(
    shapes: np.ndarray,
    config: ConfigDict,
    levels: tuple[int, int] | None = None,
    shortest: int = 1,
) -> Iterator[Choice]:
    """The geometry, where the data section `config` leaves it open.

    `shapes` and `levels` are a survey's, and `shortest` is the least side that the trunk takes.
    """
    if config.image_size == AUTO:
        yield Choice("data.image_size", *_size_for(shapes, config, shortest))
    if config.channels == AUTO:
        channels = int(shapes[:, 2].max())
        reason = "The images are all grey." if channels == 1 else "There are images in colour."
        yield Choice("data.channels", channels, reason)
    if config.fit == AUTO and config.name in PUBLISHED:
        yield Choice("data.fit", "crop", AS_PUBLISHED)
    elif config.fit == AUTO:
        reason = "This keeps the whole picture, since any part of it may decide the class."
        yield Choice("data.fit", "stretch", reason)
    if config.pixel_range == AUTO:
        reason = "The 16-bit images run from about {} to {}.".format(*levels) if levels else ""
        yield Choice("data.pixel_range", range_for(levels), reason)


def with_input_chosen(
    config: ConfigDict, shapes: np.ndarray, levels: tuple[int, int] | None = None
) -> ConfigDict:
    """A copy of the data section with those choices, for uses outside a run."""
    sized = copy.deepcopy(config)
    for field, value, _ in choose_input(shapes, config, levels):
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
        colour_profiles=config.colour_profiles,
    )


def losses(images: Sequence[AnyImage], shapes: np.ndarray, geometry: Geometry) -> tuple[str, ...]:
    """A warning for each way in which that geometry spoils the images."""
    return *cropping_warnings(shapes, geometry), *range_warnings(images, geometry)


def _size_for(shapes: np.ndarray, config: ConfigDict, shortest: int) -> tuple[str, str]:
    sides = np.maximum(1, (shapes[:, :2] * config.crop).round()).astype(int)
    square = config.square or config.orientations > 1
    aspect = 1.0 if square else float(np.exp(np.log(shapes[:, 0] / shapes[:, 1]).mean()))
    # The side of a square that stands for each image.
    if config.square:
        own, extents = sides.min(1) if config.fit == "crop" else sides.max(1), sides.max(1)
    else:
        own = extents = np.sqrt(sides.prod(1))
    keeps_its_size = (
        (sides == sides[0]).all()
        and extents[0] <= (config.largest_size or np.inf)
        and sides.min() >= shortest
        and (config.orientations == 1 or sides[0, 0] == sides[0, 1])
    )
    if keeps_its_size and not config.pixels:
        cropped = ", once they are cropped" if config.crop < 1 else ""
        return "{}x{}".format(*sides[0]), f"All images have this size{cropped}."
    median, most = int(np.median(own)), config.largest_size or _LARGEST_FOR_MIXED_SIZES
    if config.pixels:
        side, why = math.isqrt(config.pixels), f"about {config.pixels:,} pixels (data.pixels)"
    elif median > most:
        side, why = most, f"at most as many pixels as {most}×{most} (data.largest_size)"
    else:
        side, why = median, "about as many pixels as their median"
    height, width = _shaped(side, aspect, shortest)
    shape = (
        "It is a square"
        if square
        else f"The images are {_in_words(aspect)}. This is near their shape"
    )
    least = f", and the trunk needs {shortest} a side" if side < shortest else ""
    return f"{height}x{width}", f"{shape}, with {why}{least}."


def _shaped(side: int, aspect: float, shortest: int) -> tuple[int, int]:
    """The height and width nearest to that ratio, with at most the pixels of that square.

    >>> _shaped(160, 3 / 4, 1), _shaped(32, 1.8, 16), _shaped(32, 1 / 50, 16), _shaped(8, 2, 16)
    ((128, 192), (40, 24), (16, 64), (16, 16))
    """
    side = max(side, shortest)
    if 1 / _NEARLY_SQUARE < aspect < _NEARLY_SQUARE:
        return side, side
    unit = next(unit for length, unit in _UNITS.items() if side >= length)
    shorts = range(shortest + -shortest % unit, side + 1, unit)
    ratio = max(aspect, 1 / aspect)

    def misfit(sides: tuple[int, int]) -> float:
        short, long = sides
        return abs(math.log(long / short / ratio)) + math.log(side**2 / short / long)

    fitting = [(short, side**2 // short // unit * unit) for short in shorts]
    short, long = min(fitting, key=misfit, default=(side, side))
    return (long, short) if aspect > 1 else (short, long)


def _in_words(aspect: float) -> str:
    """
    >>> _in_words(0.75), _in_words(1.02)
    ('1.3 times as wide as they are tall', 'about square')
    """
    if 1 / _NEARLY_SQUARE < aspect < _NEARLY_SQUARE:
        return "about square"
    longer, shorter = ("tall", "wide") if aspect > 1 else ("wide", "tall")
    return f"{max(aspect, 1 / aspect):.1f} times as {longer} as they are {shorter}"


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
    if not (levels := used_levels(_sample(images, _RANGES_SAMPLED))):
        if geometry.pixel_range != FULL_RANGE:
            yield "data.pixel_range is for 16-bit files, and these images have 8 bits"
        return
    (low, high), (black, white) = levels, geometry.pixel_range
    used = max(0, min(high, white) - max(low, black)) / (white - black)
    if low < high and used < _LITTLE_OF_THE_RANGE:
        yield (
            f"The 16-bit images run from about {low} to {high}, and their range is taken to be "
            f"{black} to {white}, which leaves about {round(255 * used) + 1} of 256 grey levels. "
            "Set --config.data.pixel_range=auto"
        )


def _sample(items: Sequence[Any] | np.ndarray, most: int) -> Iterator[Any]:
    return (items[row] for row in evenly(len(items), most).tolist())
