"""The part of their range that 16-bit images use."""

import contextlib
from collections.abc import Iterable

import numpy as np

from multiverse_jax.data.images import AnyImage, UnreadableImageError, opened, sixteen_bits
from multiverse_jax.data.preprocessing import FULL_RANGE

# Without the few dead and hot pixels of a sensor, and the few pictures that were badly exposed.
_OF_PIXELS, _OF_IMAGES = (0.1, 99.9), 2
# What is darker or brighter than usual, such as a small defect, should still stand out.
_HEADROOM = 1 / 8


def used_levels(images: Iterable[AnyImage]) -> tuple[int, int] | None:
    """The usual darkest and brightest level of the 16-bit images, if there are any."""
    ranges = []
    for picture in images:
        if not isinstance(picture, np.ndarray):
            with contextlib.suppress(UnreadableImageError), opened(picture) as image:
                if (levels := sixteen_bits(image)) is not None:
                    colours = levels[..., :3] if image.mode == "RGBA" else levels
                    low, high = np.percentile(colours, _OF_PIXELS)
                    # In a picture that is flat but for a few pixels, those are all there is to see.
                    ranges.append((low, high) if low < high else (colours.min(), colours.max()))
    if not ranges:
        return None
    lows, highs = np.transpose(ranges)
    return (
        int(np.percentile(lows, _OF_IMAGES, method="nearest")),
        int(np.ceil(np.percentile(highs, 100 - _OF_IMAGES, method="nearest"))),
    )


def range_for(levels: tuple[int, int] | None) -> tuple[int, int]:
    """The `pixel_range` for such images. If they use most of the full range, it is that.

    >>> range_for((400, 480)), range_for((0, 4095)), range_for((900, 60_000))
    ((390, 490), (0, 4607), (0, 65535))
    """
    if not levels or 2 * (levels[1] - levels[0]) > FULL_RANGE[1]:
        return FULL_RANGE
    room = max(1, round(_HEADROOM * (levels[1] - levels[0])))
    return max(levels[0] - room, 0), min(levels[1] + room, FULL_RANGE[1])
