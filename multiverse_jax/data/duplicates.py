"""Duplicates: pictures that look alike, and that agree everywhere when compared in detail.

Someone may delete all but one of a group, so every doubt counts against a pair.
"""

import functools
import hashlib
import itertools
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image
from scipy.ndimage import morphological_gradient, uniform_filter
from tqdm.auto import tqdm

from multiverse_jax.data.images import (
    AnyImage,
    as_file,
    from_pixels,
    on_ground,
    opened,
    sixteen_bits,
)

# The longer sides at which a pair is compared. Most pairs that differ fail at the first.
_SIDES = (48, 192, 1024)
# The share of a side that may be cut from each edge, and the most that exposure may differ by.
_MOST_CROPPED, _MOST_GAIN = 0.04, 1.25
_TRIES, _PICTURES_KEPT = 3, 32
_TURNS = (None, *Image.Transpose)
_LUMA = np.array([0.299, 0.587, 0.114], "f4")
# Brightness and two planes of colour, which JPEG keeps less well. Each has the pixels over which it
# is averaged, the levels by which it may differ anywhere, and the share of a nearby edge on top.
_PLANES = (
    (_LUMA, 3, 7, 0.12),
    (np.array([1, -1, 0], "f4"), 7, 12, 0.25),
    (np.array([0, -1, 1], "f4"), 7, 12, 0.25),
)
# What else is allowed: at any place in multiples of the noise, and over all as a share of contrast.
_OF_NOISE, _OF_CONTRAST = 9, 0.15


def groups_of_duplicates(pairs: np.ndarray, confirm: Callable[[int, int], bool]) -> list[list[int]]:
    """Rows that are each confirmed against their group's first, so that no chain can drift.

    `pairs` are (row, earlier row), with the likeliest of each row first.
    """
    first_of: dict[int, int] = {}
    groups: dict[int, list[int]] = {}
    by_row = pairs[np.argsort(pairs[:, 0], kind="stable")].tolist()
    progress = tqdm(by_row, "Confirming", unit=" pairs", delay=2, leave=False)
    for row, own in itertools.groupby(progress, lambda pair: pair[0]):
        firsts = list(dict.fromkeys(first_of.get(other, other) for _, other in own))[:_TRIES]
        if (first := next((first for first in firsts if confirm(first, row)), None)) is not None:
            first_of[row] = first
            groups.setdefault(first, [first]).append(row)
    return sorted(groups.values())


def in_detail(images: Sequence[AnyImage]) -> Callable[[int, int], bool]:
    """Whether two rows of `images` are the same in all that they hold."""
    pictures = functools.lru_cache(_PICTURES_KEPT)(lambda row: _pictures(images[row]))

    def confirm(*rows: int) -> bool:
        first, second = map(pictures, rows)
        if isinstance(first, bytes) or isinstance(second, bytes):
            return first == second
        return len(first) == len(second) and all(map(same_picture, first, second))

    return confirm


def same_picture(first: Image.Image, second: Image.Image) -> bool:
    """But for size, compression, exposure, mirroring, quarter turns and a thin border."""
    if first.size == second.size and first.tobytes() == second.tobytes():
        return True
    small, other = (p.resize((_SIDES[0],) * 2, reducing_gap=3) for p in (first, second))
    levels = _levels(small)
    best = min(_TURNS, key=lambda turn: (levels - _levels(_turned(other, turn))).var())
    second = _turned(second, best)
    for cropped in (False, True):
        if pair := _agreeing(first, second, cropped):
            # A second shot has noise of its own. It is never an exact mirror image or crop.
            return not ((cropped or best is not None) and _have_their_own_noise(*pair))
    return False


def _pictures(given: AnyImage) -> list[Image.Image] | bytes:
    """In RGB and no larger than is compared: on white and, if it is transparent, on black too.

    A file of several pages or frames gives a digest of its bytes instead.
    """
    if isinstance(given, np.ndarray):
        picture = from_pixels(given).convert("RGBA")
    else:
        with opened(given) as image:
            # The further pictures of an MPO are a camera's previews.
            several = getattr(image, "is_animated", False) and image.format != "MPO"
            if several and image is not given:
                with as_file(given) as file:
                    return hashlib.sha256(file.read()).digest()
            if image is not given:
                image.draft(None, (_SIDES[-1],) * 2)
            levels = sixteen_bits(image)
            picture = (image if levels is None else _by_own_range(levels)).convert("RGBA")
    grounds = ("white", "black") if np.asarray(picture.getchannel("A")).min() < 255 else ("white",)
    picture.thumbnail((_SIDES[-1],) * 2)
    return [on_ground(picture, ground).convert("RGB") for ground in grounds]


def _by_own_range(levels: np.ndarray) -> Image.Image:
    """Of 16 bits. By the full range, all dim pictures would be the same black."""
    colours, alpha = np.split(np.atleast_3d(levels), [3], axis=2)
    shares = (colours - colours.min()) / np.float32(max(1, np.ptp(colours)))
    planes = np.dstack([(255 * shares).round(), alpha >> 8]).astype(np.uint8)
    return Image.fromarray(planes.reshape(levels.shape))


def _turned(picture: Image.Image, turn: Image.Transpose | None) -> Image.Image:
    return picture if turn is None else picture.transpose(turn)


def _levels(picture: Image.Image) -> np.ndarray:
    return np.asarray(picture, np.float32)


def _agreeing(first: Image.Image, second: Image.Image, cropped: bool) -> list[np.ndarray]:
    """Their levels where they overlap, if these agree at all sizes up to the smaller picture's."""
    common = np.minimum(first.size, second.size)
    # How much more of the scene `first` has at its left, top, right and bottom.
    margins = np.zeros(4)
    for side in sorted({min(side, int(common.max())) for side in _SIDES}):
        size = np.maximum(1, np.round(common * side / common.max())).astype(int)
        for _ in range(3 * cropped * (size.min() > 8)):
            margins += _correction(*_overlap(first, second, margins, size))
            if np.abs(margins).max() > _MOST_CROPPED:
                return []
        if not _alike_everywhere(*(pair := _overlap(first, second, margins, size))):
            return []
    # One must hold all of the other. Otherwise the camera or the thing has moved.
    return pair if min(margins.max(), -margins.min()) * common.max() < 0.3 else []


def _overlap(
    first: Image.Image, second: Image.Image, margins: np.ndarray, size: np.ndarray
) -> list[np.ndarray]:
    parts = []
    for picture, cut in ((first, margins.clip(0)), (second, (-margins).clip(0))):
        box = (cut * (1, 1, -1, -1) + (0, 0, 1, 1)) * np.tile(picture.size, 2)
        parts.append(_levels(picture.resize(size.tolist(), box=tuple(box.tolist()))))
    return parts


def _correction(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The change of margins that best explains the difference: a step of Gauss and Newton."""
    first, second = (uniform_filter(levels @ _LUMA, 3) for levels in (first, second))
    height, width = first.shape
    down, across = np.gradient((first + second) / 2, 1 / height, 1 / width)
    y, x = np.ogrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]
    effects = [across * (1 - x), down * (1 - y), -across * x, -down * y, first, np.ones_like(first)]
    step = 1 + first.size // 20_000
    columns = np.stack([effect.ravel()[::step] for effect in effects], axis=1)
    return np.linalg.lstsq(columns, (second - first).ravel()[::step])[0][:4]


def _residual(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """What is left once the darker has been brightened, by a factor or by a step."""
    dark, bright = sorted((first, second), key=np.mean)
    # Where the brighter is white, the other may be anything.
    usable = bright < 250 if bright.min() < 250 else True
    before, after = (float(levels.mean(where=usable)) for levels in (dark, bright))
    after = min(after, _MOST_GAIN * before + 4)
    brightened = dark * (after / max(before, 1)), dark + (after - before)
    return min((bright - levels.clip(0, 255) for levels in brightened), key=np.linalg.norm)


def _noise(plane: np.ndarray) -> float:
    return float(np.median(np.abs(plane - uniform_filter(plane, 3))[::2, ::2]))


def _have_their_own_noise(first: np.ndarray, second: np.ndarray) -> bool:
    """Independent noise adds up in a difference, and shared noise cancels."""
    own = [_noise(levels @ _LUMA) for levels in (first, second)]
    return min(own) > 0.5 and _noise((first - second) @ _LUMA) > 1.15 * max(own)


def _alike_everywhere(first: np.ndarray, second: np.ndarray) -> bool:
    """Noise is spread evenly, and compression errs beside edges. Any other difference is real."""
    residual = _residual(first, second)
    if (residual @ _LUMA).std() > 1 + _OF_CONTRAST * min(first.std(), second.std()):
        return False
    for weights, width, floor, of_edges in _PLANES:
        plane = residual @ weights
        excess = np.abs(uniform_filter(plane, width)) - floor - _OF_NOISE * _noise(plane) / width
        if excess.max() > 0:
            edges = (morphological_gradient(p @ weights, 2 * width + 1) for p in (first, second))
            if (excess > of_edges * np.minimum(*edges)).any():
                return False
    return True
