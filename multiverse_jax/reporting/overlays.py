"""A map of where a net looked, laid over a picture."""

import dataclasses

import numpy as np

from multiverse_jax.data.images import AnyImage, decode_image, stored_shape
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.inference.evidence import Evidence

# What black and white become. The picture's own colours would be taken for evidence.
_UNLIT = np.array([(0, 0, 10), (135, 140, 160)])
_LIT = np.array([(170, 45, 0), (255, 205, 40)])
_UNSEEN = np.array([(0, 0, 0), (40, 40, 40)])


def overlay(
    picture: np.ndarray, evidence: Evidence, row: int, geometry: Geometry | None = None
) -> np.ndarray:
    """uint8 (H, W, 3): orange where that row's map speaks for the class, and grey elsewhere.

    `geometry` says how the net was given the picture, unless that is its input already. What
    the net was not shown is nearly black.
    """
    height, width = picture.shape[:2]
    covered, seen = spans(height, width, geometry) if geometry else np.array([(height, width)] * 2)
    # From the picture's centre to that of each pixel.
    down, across = (np.arange(side) + 0.5 - side / 2 for side in (height, width))
    rows = _blending(0.5 + down / covered[0], evidence.down)
    columns = _blending(0.5 + across / covered[1], evidence.across)
    light = (rows @ evidence.maps[row] @ columns.T).clip(min=0)
    # Squared, since neighbouring places see much the same, and the strongest should stand out.
    light = np.square(light / (light.max() or 1))[..., None]
    grey = picture.mean(axis=2, keepdims=True) / 255
    unlit, lit, unseen = (
        black + grey * (white - black) for black, white in (_UNLIT, _LIT, _UNSEEN)
    )
    inside = (abs(down) <= seen[0] / 2)[:, None, None] & (abs(across) <= seen[1] / 2)[:, None]
    return np.where(inside, unlit + light * (lit - unlit), unseen).round().astype(np.uint8)


def spans(height: float, width: float, geometry: Geometry) -> np.ndarray:
    """The sides of the net's input in a picture's pixels, and of the part that is no padding.

    Both are centred on the picture.

    >>> spans(10, 40, Geometry(8, 8, 1, fit="pad")).tolist()
    [[40.0, 40.0], [10.0, 40.0]]
    """
    kept, sides = geometry.crop * np.array([height, width]), np.array(geometry.image_shape[:2])
    scales = kept / sides
    covered = sides * {"crop": scales.min(), "pad": scales.max(), "stretch": scales}[geometry.fit]
    return np.array([covered, np.minimum(covered, kept)])


def _blending(pixels: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Weights (pixels, places) that interpolate between the centres of the places."""
    return np.column_stack([np.interp(pixels, centres, one) for one in np.eye(len(centres))])


def whole_picture(image: AnyImage, geometry: Geometry, least: int, most: int) -> np.ndarray:
    """Upright and in its own proportions, with its longer side within those limits."""
    sides = np.array(stored_shape(image)[:2])
    scaled = sides * np.clip(sides.max(), least, most) / sides.max()
    height, width = scaled.round().clip(min=1).astype(int).tolist()
    whole = {"height": height, "width": width, "channels": 3, "crop": 1.0, "fit": "stretch"}
    return decode_image(image, dataclasses.replace(geometry.geometry, **whole))
