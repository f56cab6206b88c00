"""The one test of whether pictures are related: copies, or shots of one thing.

A picture's *look* is the layout of its light and dark details, whatever its size, colour and
exposure. Two looks are 0 apart if they are equal and about 1 if they have nothing in common, in
whichever way of mirroring, turning or slightly moving them brings them nearest.
"""

import dataclasses
import functools
import hashlib
import math
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image
from scipy.cluster.hierarchy import linkage
from scipy.ndimage import rotate
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform
from tqdm.auto import tqdm

from multiverse_jax.data.images import (
    AnyImage,
    Problems,
    UnreadableImageError,
    from_pixels,
    on_ground,
    opened,
    sixteen_bits,
)

# Shots of one thing are at most this far apart, and unrelated photos nearly always over 0.55.
NEAR = 0.35
# Resizing and compression leave about this much.
_COPY = 0.02
# Relatives stand apart: the next picture is this much further off, or this many times as far.
_GAP, _TIMES = 0.1, 4
# One thing is seldom shot more often than this, except in a recording.
MOST_SHOTS = 12
_SIDE, _WAVES = 32, 12
# A hand or a crop moves a picture: down and across, in a thumbnail's pixels, and in scale.
_MOVES = (0, 1.75, 1), (1.75, 0, 1), (1.75, 1.75, 1), (1.75, -1.75, 1), (0, 0, 0.9)
# Augmentation tilts one, by about these degrees.
_TILTS = 10, 20
# A moved look counts a little less, so that a true copy stands apart from look-alikes.
_MOVED = 0.95
# Smaller pictures have so few pixels that unrelated ones agree by chance.
_LEAST_SIDE = 16
# Up to this many looks are all compared with each other. More are shared out among cells.
_CELL, _CELLS_EACH = 1500, 3
_CHUNK, _THREADS, _LARGE_PIXELS = 512, 8, 4_000_000

# A thumbnail, a hash of the pixels and whether there are enough of those; or else the problem.
_Glance = tuple[np.ndarray, bytes, bool] | str
# Which two rows are linked, and how far apart they are.
_Links = tuple[np.ndarray, np.ndarray]


@dataclasses.dataclass(frozen=True, eq=False)
class Looks:
    """Of some pictures, a row each.

    Attributes:
        vectors: Of length 1, or 0 for a picture that is blank or cannot be read.
        originals: The first row that has the same pixels.
        telling: Whether the picture is large enough for a likeness to mean anything.
        problems: Why rows could not be read.
    """

    vectors: np.ndarray
    originals: np.ndarray
    telling: np.ndarray
    problems: Problems = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, images: Sequence[AnyImage] | np.ndarray) -> "Looks":
        count, first_with = len(images), dict[bytes, int]()
        looks = cls(np.zeros((count, _WAVES**2), "f4"), np.arange(count), np.zeros(count, bool))
        with tqdm(desc="Comparing", total=count, unit=" images", delay=2, leave=False) as bar:
            for start in range(0, count, _CHUNK):
                rows = range(start, min(count, start + _CHUNK))
                small = np.zeros((len(rows), _SIDE, _SIDE), np.float32)
                for row, seen in zip(rows, _glances([images[row] for row in rows]), strict=True):
                    if isinstance(seen, str):
                        looks.problems[row] = seen
                    else:
                        small[row - start], digest, looks.telling[row] = seen
                        looks.originals[row] = first_with.setdefault(digest, row)
                looks.vectors[start : rows.stop] = _vectors(small)
                bar.update(len(rows))
        return looks

    def steps(self, rows: np.ndarray) -> np.ndarray:
        """How far each of `rows` is from the next, as they stand."""
        vectors = self.vectors[rows] * self.telling[rows, None]
        return 1 - np.einsum("ij,ij->i", vectors[:-1], vectors[1:])

    def spread(self, rows: np.ndarray) -> float:
        """How far two of `rows` are apart on average, as they stand."""
        vectors = self.vectors[rows[self.telling[rows]]]
        agreement = np.square(vectors.sum(axis=0)).sum() - np.square(vectors).sum()
        return float(1 - agreement / max(1, len(rows) * (len(rows) - 1)))

    def relatives(self, order: np.ndarray, is_a_kind: Callable[[list[int]], bool]) -> np.ndarray:
        """A number for each row, which pictures share if they are alike and unlike all others.

        Digits, drawings and things on a plain background are alike too, but they shade into each
        other with no gap. `is_a_kind` turns down a set that does stand apart. `order` has all rows,
        with likely relatives close together.
        """
        count = len(self.vectors)
        numbers, owner = np.arange(count), list(range(count))
        members, heights = {row: [row] for row in range(count)}, [0.0] * count

        def settle(root: int, nearest_other: float) -> None:
            rows, height = members[root], heights[root]
            apart = nearest_other >= min(height + _GAP, _TIMES * height + _COPY / 4)
            if len(rows) > 1 and height <= NEAR and apart and not is_a_kind(rows):
                numbers[rows] = root

        pairs, distances = self._links(order, NEAR + _GAP)
        for (first, second), distance in zip(pairs.tolist(), distances.tolist(), strict=True):
            small, large = sorted((owner[first], owner[second]), key=lambda at: len(members[at]))
            if small != large:
                settle(small, distance)
                settle(large, distance)
                for row in members[small]:
                    owner[row] = large
                members[large] += members.pop(small)
                heights[large] = distance
        for root in members:
            settle(root, math.inf)
        # Where few pictures are even roughly alike, the near ones need no gap.
        few = [rows for rows in members.values() if 1 < len(rows) <= MOST_SHOTS]
        apart = [row for rows in few if not is_a_kind(rows) for row in rows]
        numbers[apart] = count + joined(pairs[distances <= NEAR], count)[apart]
        return numbers[self.originals]

    def nearest_earlier(self, furthest: float, most: int) -> np.ndarray:
        """Pairs of a row and an earlier one within `furthest`, the nearest first."""
        rows = np.arange(len(self.vectors))
        repeats = self.originals != rows
        pairs = [np.stack([rows, self.originals], axis=1)[repeats]]
        distances = [np.zeros(repeats.sum())]
        for cell, agreement in _cells(self.vectors, rows[~repeats]):
            agreement[cell[:, None] <= cell] = -1
            near = np.flatnonzero(agreement.max(axis=1, initial=-1) >= 1 - furthest)
            others = np.argsort(-agreement[near], axis=1)[:, :most]
            lengths = 1 - agreement[near[:, None], others]
            ends = np.stack(np.broadcast_arrays(cell[near, None], cell[others]), axis=-1)
            pairs.append(ends[lengths <= furthest])
            distances.append(lengths[lengths <= furthest])
        return np.concatenate(pairs)[np.argsort(np.concatenate(distances), kind="stable")]

    def _links(self, order: np.ndarray, furthest: float) -> _Links:
        """Enough links to join all that are within `furthest` of each other, the shortest first."""
        rows = order[((self.originals == np.arange(len(order))) & self.telling)[order]]
        pairs, distances = [np.zeros((0, 2), int)], [np.zeros(0)]
        for cell, agreement in _cells(self.vectors, rows):
            if len(cell) > 1:
                ends, lengths = _spanning_links(agreement)
                pairs.append(cell[ends[lengths <= furthest]])
                distances.append(lengths[lengths <= furthest])
        shortest = np.argsort(np.concatenate(distances), kind="stable")
        return np.concatenate(pairs)[shortest], np.concatenate(distances)[shortest]


def are_copies(images: np.ndarray, of: np.ndarray) -> np.ndarray:
    """Whether each of the uint8 `images` is a copy or a relative of one in `of`."""
    looks, count, total = Looks.of([*images, *of]), len(images), len(images) + len(of)
    numbers = looks.relatives(np.arange(total), lambda rows: len(rows) > max(MOST_SHOTS, total / 3))
    found = np.isin(numbers[:count], numbers[count:])
    # A copy counts even among so many look-alikes that it does not stand apart.
    for rows in _runs(np.arange(count), _CELL):
        for known in _runs(looks.vectors[count:], _CELL):
            found[rows] |= _agreement(looks.vectors[rows], known).max(axis=1) >= 1 - _COPY
    return found


def joined(pairs: np.ndarray, count: int) -> np.ndarray:
    """A number for each of `count` rows, shared by those that `pairs` join, directly or not."""
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _grey(given: AnyImage, most_pixels: float) -> Image.Image | None:
    """The picture in grey, with all its bits. None if it has over `most_pixels`."""
    if isinstance(given, np.ndarray):
        return from_pixels(given).convert("L")
    with opened(given) as image:
        # A draft would shrink the caller's own image.
        if image is not given:
            image.draft("L", (2 * _SIDE, 2 * _SIDE))
        if image.width * image.height > most_pixels:
            return None
        if (levels := sixteen_bits(image)) is not None:
            return Image.fromarray(np.atleast_3d(levels)[..., :3].mean(axis=2, dtype=np.float32))
        if image.has_transparency_data:
            image = on_ground(image)
        return (image.convert("RGB") if image.mode == "LAB" else image).convert("L")


def _glances(images: list[AnyImage]) -> list[_Glance]:
    seen: list[_Glance] = [""] * len(images)

    def glance(rows: Sequence[int], most_pixels: float) -> list[int]:
        too_large = []
        for row in rows:
            try:
                grey = _grey(images[row], most_pixels)
            except UnreadableImageError as error:
                seen[row] = error.problem
                continue
            if grey is None:
                too_large.append(row)
                continue
            small = grey.resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, reducing_gap=3)
            digest = hashlib.sha256(grey.tobytes()).digest()[:12]
            seen[row] = np.asarray(small), digest, min(grey.size) >= _LEAST_SIDE
        return too_large

    waiting: Sequence[int] = range(len(images))
    # Two threads cannot share an open file, and large pictures take turns to save memory.
    if all(isinstance(image, str | os.PathLike | bytes) for image in images):
        threads = min(os.cpu_count() or 1, _THREADS)
        with ThreadPoolExecutor(threads) as pool:
            left = pool.map(lambda n: glance(waiting[n::threads], _LARGE_PIXELS), range(threads))
            waiting = [row for rows in left for row in rows]
    glance(waiting, math.inf)
    return seen


def _vectors(small: np.ndarray) -> np.ndarray:
    """The strengths of the broadest cosine waves in thumbnails, once their contrast is even."""
    at = np.arange(_SIDE, dtype=np.float32)

    def blurred(pictures: np.ndarray, radius: float) -> np.ndarray:
        bell = np.exp(-0.5 * (np.subtract.outer(at, at) / radius) ** 2)
        bell /= bell.sum(axis=1, keepdims=True)
        return bell @ pictures @ bell.T

    small = small - small[:, :1, :1]
    details = small - blurred(small, 2)
    contrast = np.sqrt(blurred(details**2, 2.5))
    # Without a floor, the noise on a plain background would count as much as an edge.
    details /= contrast + 0.3 * contrast.mean(axis=(1, 2), keepdims=True) + 1e-3
    return _as_vectors(_cosines() @ details @ _cosines().T)


def _cosines(shift: float = 0, scale: float = 1) -> np.ndarray:
    """(waves, pixels), and 0 beyond the picture."""
    at = (np.arange(_SIDE) + 0.5 - _SIDE / 2) * scale / _SIDE + 0.5 + shift / _SIDE
    cosines = np.cos(np.pi * np.outer(np.arange(_WAVES), at)) * ((at > 0) & (at < 1))
    # Borders and horizons, which many pictures share, run straight across.
    cosines[0] *= 0.3
    return cosines.astype(np.float32)


def _as_vectors(waves: np.ndarray) -> np.ndarray:
    # The root keeps a few strong waves from deciding alone.
    vectors = np.copysign(np.sqrt(np.abs(waves)), waves).reshape(-1, _WAVES**2)
    vectors[:, 0] = 0
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)


def _views(vectors: np.ndarray) -> Iterator[np.ndarray]:
    """The looks of the pictures when mirrored and turned. A mirror negates every other wave."""
    waves, signs = vectors.reshape(-1, _WAVES, _WAVES), np.resize([1, -1], _WAVES).astype("f4")
    for turned in (waves, waves.swapaxes(1, 2)):
        for mirror in (np.float32(1), signs, signs[:, None], signs * signs[:, None]):
            yield (turned * mirror).reshape(vectors.shape)


def _agreement(vectors: np.ndarray, others: np.ndarray) -> np.ndarray:
    """1 less the distance, from each of `vectors` to each of `others`."""
    best = np.zeros((len(vectors), len(others)), np.float32)
    for view in _views(vectors):
        np.maximum(best, view @ others.T, out=best)
    return best


@functools.cache
def _moves() -> list[np.ndarray]:
    """For each move and tilt, the matrix that takes a picture's waves to the moved picture's."""
    still = np.kron(_cosines(), _cosines())
    moved = [
        np.kron(_cosines(down, scale), _cosines(across, scale)) for down, across, scale in _MOVES
    ]
    squares = np.square(still).sum(axis=1, keepdims=True)
    grids = still.reshape(-1, _SIDE, _SIDE)
    tilted = [rotate(grids, degrees, (1, 2), reshape=False, order=1) for degrees in _TILTS]
    return [w.reshape(still.shape) @ still.T / squares for w in moved + tilted]


def _or_moved(agreement: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """The `agreement` of `vectors` with each other, raised where a small move helps."""
    waves = vectors * np.abs(vectors)
    for move in _moves():
        moved = _MOVED * _as_vectors(waves @ move)
        np.maximum(agreement, moved @ vectors.T, out=agreement)
    # The transpose has the opposite moves.
    return np.maximum(agreement, agreement.T)


def _cells(vectors: np.ndarray, rows: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Sets of `rows` such that near looks mostly share one, each with its looks' agreement."""
    if len(rows) <= _CELL:
        yield rows, _or_moved(_agreement(vectors[rows], vectors[rows]), vectors[rows])
        return
    for cell in _runs(rows, _CELL // 3):
        yield cell, _or_moved(vectors[cell] @ vectors[cell].T, vectors[cell])
    # Each look also joins the few pivots that are nearest to it, turned as suits each best.
    pivots = vectors[rows[np.linspace(0, len(rows) - 1, math.isqrt(len(rows))).astype(int)]]
    choices = []
    for some in _runs(rows, _CELL):
        nearness = _agreement(vectors[some], pivots)
        choices.append(np.argpartition(-nearness, _CELLS_EACH)[:, :_CELLS_EACH].ravel())
    chosen = np.concatenate(choices)
    by_pivot = rows[np.argsort(chosen, kind="stable") // _CELLS_EACH]
    cells = np.split(by_pivot, np.cumsum(np.bincount(chosen)))
    for pivot, members in zip(pivots, cells, strict=False):
        for cell in _runs(members, 2 * _CELL):
            views = np.stack(list(_views(vectors[cell])))
            turned = views[(views @ pivot).argmax(axis=0), np.arange(len(cell))]
            yield cell, turned @ turned.T


def _spanning_links(agreement: np.ndarray) -> _Links:
    """The links with which single linkage joins all rows."""
    merges = linkage((1 - squareform(agreement, checks=False)).clip(0), "single")
    # Any member may stand for a cluster.
    member = list(range(len(agreement)))
    for first in merges[:, 0].astype(int).tolist():
        member.append(member[first])
    return np.array(member)[merges[:, :2].astype(int)], merges[:, 2]


def _runs(array: np.ndarray, most: int) -> list[np.ndarray]:
    return [array[first : first + most] for first in range(0, len(array), most)]
