"""The one image decoder. Training and prediction both see pictures through it."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import ExifTags, Image

from multiverse_jax.data.formats import Picture, UnreadableImageError, opened
from multiverse_jax.data.pixels import fit_image
from multiverse_jax.data.preprocessing import Geometry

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
