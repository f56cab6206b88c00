"""The size that images are decoded at, from the (height, width, channels) they are stored at."""

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.preprocessing import Geometry

_LARGEST_FOR_MIXED_SIZES = 64


def choose_side(shapes: np.ndarray, config: ConfigDict) -> int:
    """The side of the square to resize to, or 0 to keep a stored shape that is not square."""
    if config.image_size:
        return config.image_size
    sides = _cropped(shapes, config.crop)
    if (sides == sides[0]).all() and sides.max() <= (config.largest_size or np.inf):
        return int(sides[0, 0]) if sides[0, 0] == sides[0, 1] else 0
    return min(int(np.median(sides.min(axis=1))), config.largest_size or _LARGEST_FOR_MIXED_SIZES)


def choose_geometry(shapes: np.ndarray, config: ConfigDict) -> Geometry:
    side = choose_side(shapes, config)
    height, width = (side, side) if side else _cropped(shapes, config.crop)[0].tolist()
    return Geometry(height, width, config.channels or int(shapes[:, 2].max()), float(config.crop))


def describe_sizes(shapes: np.ndarray) -> str:
    """
    >>> describe_sizes(np.array([[30, 40, 3], [8, 8, 1], [600, 400, 3]]))
    '8×8 to 600×400 pixels, median 30×40'
    """
    by_area = shapes[np.argsort(shapes[:, 0] * shapes[:, 1], kind="stable"), :2]
    least, middle, most = ("{}×{}".format(*by_area[i]) for i in (0, len(shapes) // 2, -1))
    return f"{most} pixels" if least == most else f"{least} to {most} pixels, median {middle}"


def _cropped(shapes: np.ndarray, crop: float) -> np.ndarray:
    return np.maximum(1, (shapes[:, :2] * crop).round()).astype(int)
