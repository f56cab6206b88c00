"""How a picture becomes the network's input. This travels in the model file."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

# One grey level. A smaller deviation means a flat image or channel, which is not amplified.
MIN_DEVIATION = 1 / 255


@dataclasses.dataclass(frozen=True)
class Geometry:
    """The shape of decoded images, and the central fraction of each side that is kept."""

    height: int
    width: int
    channels: int
    crop: float = 1.0

    @property
    def image_shape(self) -> tuple[int, int, int]:
        return self.height, self.width, self.channels


@dataclasses.dataclass(frozen=True)
class Preprocessing(Geometry):
    """A geometry and a standardisation, by "channel" or by "image".

    `mean` and `std` are the training images' statistics for each channel, on a scale of 0 to 1.

    >>> grey = Preprocessing(1, 2, 1, mean=(0.5,), std=(0.25,))
    >>> grey.apply(np.array([[[[0], [255]]]], np.uint8)).ravel().tolist()
    [-2.0, 2.0]
    """

    standardize: str = "channel"
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        # JSON gives lists back, which cannot be hashed.
        object.__setattr__(self, "mean", tuple(map(float, self.mean)))
        object.__setattr__(self, "std", tuple(map(float, self.std)))
        if self.standardize not in ("channel", "image"):
            raise ValueError(f'standardize must be "channel" or "image", not {self.standardize!r}')

    def apply(self, images: jax.Array | np.ndarray) -> jax.Array:
        """Turns uint8 images (..., H, W, C) into standardised float32."""
        pixels = jnp.asarray(images).astype(jnp.float32) / 255
        if self.standardize == "image":
            mean = pixels.mean(axis=(-3, -2, -1), keepdims=True)
            std = jnp.sqrt(jnp.square(pixels - mean).mean(axis=(-3, -2, -1), keepdims=True))
        else:
            shape = (1,) * (pixels.ndim - 1) + (-1,)
            mean = jnp.asarray(self.mean, jnp.float32).reshape(shape)
            std = jnp.asarray(self.std, jnp.float32).reshape(shape)
        return (pixels - mean) / jnp.maximum(std, MIN_DEVIATION)
