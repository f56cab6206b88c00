"""Segmentation masks among photos. Its name ties a mask to a photo, and its pixels confirm it."""

import functools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from tqdm.auto import tqdm

from multiverse_jax.data.cache import cached_folder, digest_of, fingerprint
from multiverse_jax.data.images import UnreadableImageError, decode_images, on_ground, opened
from multiverse_jax.data.preprocessing import Geometry

MASKS = "the masks of the images beside them (--config.data.skip_masks=False keeps them)"
# Raise this whenever the same files would be judged differently.
_FORMAT = 1
_MASK = (
    r"(?:(?:binary|instance|semantic|seg)[ ._-]?)?"
    r"(?:mask|seg|segmentation(?:class|object)?|gt|ground[ _-]?truth|label|anno|annotation"
    r"|trimap|matte)s?"
)
# As in 7_mask, 7_mask_2, mask_7 and "trout GT".
_MASK_WORD = re.compile(rf"(?:[ ._-]+|(?<=\d)){_MASK}(?:[ _-]?\d)?$|^{_MASK}(?:[ ._-]+|(?=\d)|$)")
_PHOTO_WORD = re.compile(r"(?:^|[ ._-]+)(?:(?:jpeg)?image|img)s?$|^(?:image|img)(?:[ ._-]+|(?=\d))")
_JPEG = (".jpg", ".jpeg", ".jfif")
_SIDE, _MOST_REGIONS = 128, 32
# In levels of 255: what JPEG does to black and white, and what a palette does to a thumbnail.
_NOISE, _RESAVED = 16, 48


class _Look(NamedTuple):
    """`black` and `white` are shares of the pixels."""

    aspect: float
    pixels: int
    colours: int
    black: float
    white: float

    @property
    def is_two_tone(self) -> bool:
        return self.black + self.white > 0.9

    @property
    def is_flat(self) -> bool:
        return self.is_two_tone or self.colours <= min(_MOST_REGIONS, self.pixels / 8)


def masks_among(files: Iterable[str], root: Path) -> set[str]:
    """Opens only files whose names pair up, and keeps the answer in the cache at `root`."""
    if not (pairs := _pairs(files)):
        return set()

    def judge(_: Path) -> list[bool]:
        shown = tqdm(pairs, "Looking for masks", delay=2, leave=False)
        return [_is_mask(*pair) for pair in shown]

    content = fingerprint([file for pair in pairs for file in pair[:2]], root)
    key = digest_of(_FORMAT, content, [named for _, _, named in pairs])
    verdicts = cached_folder(root / "masks" / key, judge)
    return {pair[0] for pair, is_mask in zip(pairs, verdicts, strict=True) if is_mask}


def _pairs(files: Iterable[str]) -> list[tuple[str, str, bool]]:
    """A file that may be a mask, its photo, and whether its own name says that it is one."""
    bare_folder = functools.cache(lambda folder: _bare(Path(folder).parts))
    namesakes: dict[tuple[str, ...], list[tuple[int, bool, str]]] = {}
    for file in dict.fromkeys(files):
        folder, _, name = file.rpartition(os.sep)
        (folders, above), (stem, own) = (
            bare_folder(folder),
            _bare([name.rpartition(".")[0] or name]),
        )
        namesakes.setdefault((*folders, os.sep, *stem), []).append((above + own, bool(own), file))
    pairs = []
    for found in namesakes.values():
        fewest = min(found)[0]
        # One photo has a few formats at most.
        photos = [file for words, _, file in found if words == fewest][:4]
        pairs += [(file, photos[0], named) for words, named, file in found if words > fewest]
        lossless = [file for file in photos if not file.lower().endswith(_JPEG)]
        pairs += [(a, b, False) for a in lossless for b in photos if _only_formats_differ(a, b)]
    return pairs


def _bare(names: Sequence[str]) -> tuple[tuple[str, ...], int]:
    """The names without the words for masks and photos, and how many had one for masks.

    >>> _bare(["Trout", "Trout GT", "masks", "img_7_mask"])
    (('trout', 'trout', '7'), 3)
    """
    stripped = [_MASK_WORD.subn("", name.lower()) for name in names]
    bare = (_PHOTO_WORD.sub("", name) for name, _ in stripped)
    return tuple(filter(None, bare)), sum(bool(count) for _, count in stripped)


def _only_formats_differ(first: str, second: str) -> bool:
    return first != second and first.rpartition(".")[0] == second.rpartition(".")[0]


def _is_mask(file: str, photo: str, named: bool) -> bool:
    try:
        own = _look(file)
        if named or not own.is_flat:
            return own.is_flat
        other = _look(photo)
    except UnreadableImageError:
        # Decoding reports it.
        return False
    is_drawing = other.is_two_tone and other.white > other.black
    if is_drawing or other.colours <= own.colours or abs(own.aspect / other.aspect - 1) > 0.02:
        return False
    thumbnails, failed = decode_images([file, photo], Geometry(16, 16, 1))
    return not failed and bool(np.ptp(thumbnails, axis=0).max() > _RESAVED)


def _look(file: str) -> _Look:
    with opened(file) as image:
        aspect = max(image.size) / min(image.size)
        image.draft(None, (4 * _SIDE, 4 * _SIDE))
        width, height = (min(side, _SIDE) for side in image.size)
        sample = image.resize((width, height), Image.Resampling.NEAREST)
    if sample.mode.startswith("I"):
        # Their range is not known, so neither is what is black.
        return _Look(aspect, width * height, len(np.unique(np.asarray(sample))), 0, 0)
    sample = on_ground(sample)
    pixels = np.asarray(sample)[..., :3]
    black, white = pixels.max(axis=-1) < _NOISE, pixels.min(axis=-1) > 255 - _NOISE
    colours = len(sample.getcolors(_SIDE**2) or ())
    return _Look(aspect, width * height, colours, float(black.mean()), float(white.mean()))
