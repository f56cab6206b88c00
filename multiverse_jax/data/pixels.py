"""Images that are given as arrays."""

import numpy as np
from PIL import Image

from multiverse_jax.data.images import fit_image
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.errors import UserError


def check_pixels(array: np.ndarray, name: str) -> np.ndarray:
    """Returns `array` as (N, H, W, C), and refuses any layout that could be misread."""
    if array.dtype != np.uint8:
        raise UserError(
            f"{name} is {array.dtype}, but images must be uint8 from 0 to 255. Convert with "
            "x.astype('uint8'), or (255 * x).round().astype('uint8') if they run from 0 to 1."
        )
    shape = array.shape
    if array.ndim == 4 and shape[1] in (1, 3, 4) and shape[3] > 4:
        raise UserError(
            f"{name} has shape {shape}, with channels first. Use x.transpose(0, 2, 3, 1)."
        )
    if array.ndim == 3 and (shape[2] in (1, 3, 4) and shape[1] > 4):
        raise UserError(f"{name} has shape {shape}, which is one image. Use x[None] for a batch.")
    if array.ndim == 3:
        array = array[..., None]
    if array.ndim != 4 or array.shape[3] not in (1, 3, 4) or 0 in array.shape[1:]:
        raise UserError(
            f"{name} has shape {shape}. Reshape it to (images, height, width, channels) with 1, "
            "3 or 4 channels, or to (images, height, width) for grey."
        )
    return array


def fit_pixels(images: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Crops, resizes and recolours uint8 (N, H, W, C) exactly as `decode_image` would."""
    if images.shape[1:] == geometry.image_shape and geometry.crop == 1:
        return images
    fitted = np.empty((len(images), *geometry.image_shape), np.uint8)
    for row, pixels in enumerate(images[..., 0] if images.shape[3] == 1 else images):
        fitted[row] = fit_image(Image.fromarray(pixels), geometry)
    return fitted
