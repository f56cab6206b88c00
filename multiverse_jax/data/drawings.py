"""Changes that suit drawings and writing: turned classes, and the wobble of a hand."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from multiverse_jax.data.augmentation import bilinear
from multiverse_jax.errors import UserError

_ORIENTATIONS = [
    f"{mirrored}{f' turned {degrees}' if degrees else ''}"
    for mirrored in ("", " mirrored")
    for degrees in (0, 90, 180, 270)
]


def oriented_names(
    names: Sequence[str], orientations: int, image_shape: Sequence[int]
) -> tuple[str, ...]:
    """The classes as they are, and then once more for each further orientation.

    >>> oriented_names(["b", "k"], 4, (28, 28, 1))[:4]
    ('b', 'k', 'b turned 90', 'k turned 90')
    """
    if orientations > 1 and image_shape[0] != image_shape[1]:
        raise UserError("data.orientations turns the images, so set data.image_size for squares.")
    oriented = tuple(name + ending for ending in _ORIENTATIONS[:orientations] for name in names)
    if len(set(oriented)) < len(oriented):
        raise UserError("Some classes are named as turned ones already. Set data.orientations=1.")
    return oriented


def orient(image: jax.Array, orientation: jax.Array) -> jax.Array:
    """A square image, mirrored from 4 up, and then turned left by that many right angles."""
    image = jnp.where(orientation >= 4, image[:, ::-1], image)
    image = jnp.where(orientation % 4 >= 2, image[::-1, ::-1], image)
    return jnp.where(orientation % 2 == 1, jnp.rot90(image), image)


def distort(image: jax.Array, key: jax.Array, strength: float) -> jax.Array:
    """Moves, stretches, shears and bends one image. Its edge is repeated where it is uncovered.

    Each coordinate, from −1 to 1, gets a random quadratic of both added, with coefficients of up to
    `strength`.
    """
    height, width, _ = image.shape
    y, x = jnp.meshgrid(jnp.linspace(-1, 1, height), jnp.linspace(-1, 1, width), indexing="ij")
    terms = jnp.stack([jnp.ones_like(x) / 2, x, y, x * y, x * x - 1 / 3, y * y - 1 / 3], axis=-1)
    moves = terms @ (strength * jax.random.uniform(key, (terms.shape[-1], 2), minval=-1))
    rows, columns = (y + moves[..., 0] + 1) / 2, (x + moves[..., 1] + 1) / 2
    return bilinear(image, rows * (height - 1), columns * (width - 1))
