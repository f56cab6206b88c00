"""How a picture becomes the network's input. This travels in the model file."""

import dataclasses
from types import ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from multiverse_jax.data.whitening import fit_whitening, whiten

# One grey level. A smaller deviation means a flat image or channel, which is not amplified.
MIN_DEVIATION = 1 / 255
FITS = ("crop", "pad", "stretch")
FULL_RANGE = (0, 65535)


def sides_of(image_size: int | str) -> tuple[int, int]:
    """The height and the width that a value of `data.image_size` gives.

    >>> sides_of(32), sides_of("32x20")
    ((32, 32), (32, 20))
    """
    height, _, width = str(image_size).partition("x")
    return int(height), int(width or height)


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The shape of decoded images, and how a picture is brought to it.

    Attributes:
        crop: The central fraction of each side that is kept.
        fit: For a picture of another aspect: "crop" it, "pad" it with black, or "stretch" it.
        pixel_range: The levels of a 16-bit file that become black and white.
        colour_profiles: Whether a picture that has one is converted to sRGB.
    """

    height: int
    width: int
    channels: int
    crop: float = 1.0
    _: dataclasses.KW_ONLY
    fit: str = "crop"
    pixel_range: tuple[int, int] = FULL_RANGE
    colour_profiles: bool = True

    def __post_init__(self) -> None:
        # JSON gives lists back, which cannot be hashed.
        object.__setattr__(self, "pixel_range", tuple(self.pixel_range))
        if self.fit not in FITS:
            raise ValueError(f"fit must be one of {', '.join(FITS)}, not {self.fit!r}")

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels

    @property
    def geometry(self) -> "Geometry":
        """Without what a subclass adds."""
        return Geometry(**{f.name: getattr(self, f.name) for f in dataclasses.fields(Geometry)})


@dataclasses.dataclass(frozen=True)
class Preprocessing(Geometry):
    """A geometry and a standardisation, by "channel" or by "image".

    `mean` and `std` are the training images' statistics for each channel, on a scale of 0 to 1.
    `whitening`, if it is not empty, is a square filter that is applied last. Its weights are
    flattened from (side, side, channels, channels).

    >>> grey = Preprocessing(1, 2, 1, mean=(0.5,), std=(0.25,))
    >>> grey.apply(np.array([[[[0], [255]]]], np.uint8)).ravel().tolist()
    [-2.0, 2.0]
    """

    standardize: str = "channel"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    _: dataclasses.KW_ONLY
    whitening: tuple[float, ...] = dataclasses.field(default=(), repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("mean", "std", "whitening"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        if self.standardize not in ("channel", "image"):
            raise ValueError(f'standardize must be "channel" or "image", not {self.standardize!r}')

    def apply(self, images: jax.Array | np.ndarray) -> jax.Array:
        """Turns uint8 images (..., H, W, C) into standardised float32."""
        standardised = self._standardised(images, jnp)
        return whiten(standardised, self.whitening) if self.whitening else standardised

    def whitened(self, images: np.ndarray) -> "Preprocessing":
        """With the filter that whitens these uint8 images (N, H, W, C)."""
        # By NumPy, so that loading data starts no backend, which would hold a GPU.
        weights = fit_whitening(images, lambda image: self._standardised(image, np))
        return dataclasses.replace(self, whitening=tuple(weights.ravel()))

    def _standardised(self, images: jax.Array | np.ndarray, xp: ModuleType) -> Any:
        pixels = xp.asarray(images).astype(xp.float32) / 255
        if self.standardize == "image":
            mean = pixels.mean(axis=(-3, -2, -1), keepdims=True)
            std = xp.sqrt(xp.square(pixels - mean).mean(axis=(-3, -2, -1), keepdims=True))
        else:
            shape = (1,) * (pixels.ndim - 1) + (-1,)
            mean = xp.asarray(self.mean, xp.float32).reshape(shape)
            std = xp.asarray(self.std, xp.float32).reshape(shape)
        return (pixels - mean) / xp.maximum(std, MIN_DEVIATION)
