"""Recognising images that are copies of others, even if they were resized or compressed again."""

import numpy as np

_SIDE = 12
# Grey levels, as a root mean square. JPEG and resizing leave 1 or 2; other photos differ by tens.
_ALIKE = 4.0
_CHUNK = 1024


def are_copies(images: np.ndarray, of: np.ndarray) -> np.ndarray:
    """Whether each of the uint8 `images` looks like one in `of`, which have the same shape."""
    known, found = np.concatenate(list(map(_thumbnails, _chunks(of)))), []
    for small in map(_thumbnails, _chunks(images)):
        nearest = np.full(len(small), np.inf)
        for some in _chunks(known):
            squares = (some**2).sum(axis=1) - 2 * small @ some.T
            nearest = np.minimum(nearest, squares.min(axis=1))
        found.append(nearest + (small**2).sum(axis=1) <= _ALIKE**2 * small.shape[1])
    return np.concatenate(found)


def _chunks(array: np.ndarray) -> list[np.ndarray]:
    return [array[first : first + _CHUNK] for first in range(0, len(array), _CHUNK)]


def _thumbnails(images: np.ndarray) -> np.ndarray:
    for axis in (1, 2):
        size = images.shape[axis]
        edges = np.unique(np.linspace(0, size, _SIDE + 1).astype(int))
        sums = np.add.reduceat(images, edges[:-1], axis, np.float32)
        images = np.moveaxis(np.moveaxis(sums, axis, -1) / np.diff(edges).astype("f4"), -1, axis)
    return images.reshape(len(images), -1) - np.float32(128)
