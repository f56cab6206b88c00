"""Random changes to standardised images, as pure functions that run inside the train step.

Zero is the mean, and fills whatever is uncovered. A CPU gathers the pixels that it needs. That is
slow on a TPU, so accelerators get the same pictures from matrix products.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from multiverse_jax.errors import UserError

Array = TypeVar("Array", jax.Array, np.ndarray)

# The widest that a crop or an erased box is, for its height, and the other way round.
_CROP_ASPECT, _BOX_ASPECT = 4 / 3, 3.0
_BOX_AREA = 0.02, 0.25
# For each image, while `_weighed` works on some of its rows.
_MOST_PARTIAL_SUMS = 2**18
_ORIENTATIONS = [
    f"{mirrored}{f' turned {degrees}' if degrees else ''}"
    for mirrored in ("", " mirrored")
    for degrees in (0, 90, 180, 270)
]


def augment(images: jax.Array, keys: jax.Array, flip: bool, shift: int) -> jax.Array:
    """Mirrors half of the standardised `images` and moves each by up to `shift` pixels each way.

    Pixels that move in are zero, which is the mean. `keys` has one key for each image.
    """

    def transform(image: jax.Array, key: jax.Array) -> jax.Array:
        flip_key, shift_key = jax.random.split(key)
        if flip:
            image = jnp.where(jax.random.bernoulli(flip_key), image[:, ::-1], image)
        if not shift:
            return image
        top, left = jax.random.randint(shift_key, (2,), 0, 2 * shift + 1)
        if jax.default_backend() != "cpu":
            rows, columns = (jnp.arange(side) - shift for side in image.shape[:2])
            return _on_grid(image, rows + top, columns + left)
        padded = jnp.pad(image, ((shift, shift), (shift, shift), (0, 0)))
        return jax.lax.dynamic_slice(padded, (top, left, jnp.zeros_like(top)), image.shape)

    return jax.vmap(transform)(images, keys)


def resample(
    image: jax.Array,
    aspect: jax.Array,
    key: jax.Array,
    size: tuple[int, int],
    least_area: float,
    degrees: float,
    flip: bool = False,
) -> jax.Array:
    """A random part of one picture, turned by up to `degrees`, at `size` (height, width).

    Args:
        image: The whole picture (H, W, C), which may have been stretched to that shape.
        aspect: The picture's true width over its height.
        key: Decides the part.
        size: Of the result.
        least_area: The smallest part, as a share of the largest that has the result's shape.
            At 0 that largest part is always taken, from the centre.
        degrees: The largest angle, either way.
        flip: Whether half of the results are mirrored.
    """
    area, stretch, across, down, turn, mirror = jax.random.uniform(key, (6,), minval=-1)
    # Lengths are in heights of the picture, from its centre.
    height = jnp.minimum(1, aspect * size[0] / size[1])
    width, (x, y) = height * size[1] / size[0], jnp.zeros(2)
    if least_area:
        side = jnp.sqrt(least_area + (1 - least_area) * (area + 1) / 2)
        wider = _CROP_ASPECT ** (stretch / 2)
        width, height = (
            jnp.minimum(width * side * wider, aspect),
            jnp.minimum(height * side / wider, 1),
        )
        x, y = across * (aspect - width) / 2, down * (1 - height) / 2
    v, u = jnp.meshgrid(*((jnp.arange(n) + 0.5) / n - 0.5 for n in size), indexing="ij")
    width = jnp.copysign(width, mirror) if flip else width
    angle, u, v = turn * math.radians(degrees), u * width, v * height
    x, y = x + u * jnp.cos(angle) - v * jnp.sin(angle), y + u * jnp.sin(angle) + v * jnp.cos(angle)
    rows, columns = (y + 0.5) * image.shape[0] - 0.5, (x / aspect + 0.5) * image.shape[1] - 0.5
    inside = (jnp.abs(y) <= 0.5) & (jnp.abs(x) <= aspect / 2)
    return jnp.where(inside[..., None], bilinear(image, rows, columns, upright=not degrees), 0)


def bilinear(
    image: jax.Array, rows: jax.Array, columns: jax.Array, upright: bool = False
) -> jax.Array:
    """One image at the places that two arrays (h, w) give. Its edge is repeated beyond it.

    `upright` says that the places lie on a grid that is neither turned nor bent.
    """
    height, width, _ = image.shape
    rows, columns = jnp.clip(rows, 0, height - 1), jnp.clip(columns, 0, width - 1)
    if upright and jax.default_backend() != "cpu":
        return _on_grid(image, rows[:, 0], columns[0])
    # A GPU is built to gather, and the products would be many times the work.
    return (_weighed if jax.default_backend() == "tpu" else _gathered)(image, rows, columns)


def _on_grid(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """The image where these rows cross these columns, by two matrix products."""
    down, across = _shares(rows, image, axis=0), _shares(columns, image, axis=1)
    return jnp.einsum("yh,hwc,xw->yxc", down, image, across, precision="highest")


def _weighed(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """A matrix product interpolates every column at each place's row, and a sum picks from them."""

    def line(places: tuple[jax.Array, jax.Array]) -> jax.Array:
        down, across = _shares(places[0], image, axis=0), _shares(places[1], image, axis=1)
        return (jnp.einsum("xh,hwc->cxw", down, image, precision="highest") * across[None]).sum(2).T

    sums_in_a_line = rows.shape[1] * math.prod(image.shape[1:])
    most = max(1, _MOST_PARTIAL_SUMS // sums_in_a_line)
    return jax.lax.map(line, (rows, columns), batch_size=min(most, len(rows)))


def _shares(places: jax.Array, image: jax.Array, axis: int) -> jax.Array:
    """(places, pixels): the weight of each pixel along an axis in a linear interpolation."""
    distances = jnp.abs(places[:, None] - jnp.arange(image.shape[axis])[None])
    return jnp.maximum(1 - distances, 0).astype(image.dtype)


def _gathered(image: jax.Array, rows: jax.Array, columns: jax.Array) -> jax.Array:
    """Not `map_coordinates`, which would work out every position anew for each channel."""
    height, width, channels = image.shape
    top, left = rows.astype(jnp.int32), columns.astype(jnp.int32)
    bottom, right = jnp.minimum(top + 1, height - 1), jnp.minimum(left + 1, width - 1)
    down, across = (rows - top)[..., None], (columns - left)[..., None]

    def line(row: jax.Array) -> jax.Array:
        pixels = jnp.asarray(image).reshape(-1, channels)
        first, second = (
            pixels.at[row * width + column].get(mode="promise_in_bounds")
            for column in (left, right)
        )
        return first + across * (second - first)

    return (1 - down) * line(top) + down * line(bottom)


def recolour(image: jax.Array, key: jax.Array, strength: float) -> jax.Array:
    """Scales one image's saturation and contrast by 1 ± `strength` at most, and moves its
    brightness by up to that many standard deviations.
    """
    return recoloured(image, strength * jax.random.uniform(key, (3,), minval=-1))


def recoloured(image: Array, amounts: Array) -> Array:
    """One standardised image, with these changes of its saturation, contrast and brightness."""
    saturation, contrast, brightness = amounts
    image = image + saturation * (image - image.mean(axis=-1, keepdims=True))
    return image + contrast * (image - image.mean()) + brightness


def erase(image: jax.Array, key: jax.Array, probability: float) -> jax.Array:
    """With that probability, blanks a box of 2 to 25% of one image."""
    chance, area, stretch, down, across = jax.random.uniform(key, (5,))
    side = jnp.sqrt(_BOX_AREA[0] + area * (_BOX_AREA[1] - _BOX_AREA[0]))
    wider = _BOX_ASPECT ** (stretch - 0.5)

    def covered(count: int, length: jax.Array, place: jax.Array) -> jax.Array:
        offsets = (jnp.arange(count) + 0.5) / count - place * (1 - length)
        return (offsets >= 0) & (offsets < length)

    rows = covered(image.shape[0], side / wider, down)
    columns = covered(image.shape[1], side * wider, across)
    return jnp.where(
        (chance < probability) & rows[:, None, None] & columns[None, :, None], 0, image
    )


def mix(values: jax.Array, partners: jax.Array, keys: jax.Array, alpha: float) -> jax.Array:
    """Mixup (Zhang et al. 2018), with a share from Beta(α, α) for each example.

    The same keys give the same shares for images and for their soft labels.
    """
    shares = jax.vmap(lambda key: jax.random.beta(key, alpha, alpha))(keys)
    return jax.vmap(lambda x, other, share: x + jnp.minimum(share, 1 - share) * (other - x))(
        values, partners, shares
    )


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
    coefficients = strength * jax.random.uniform(key, (terms.shape[-1], 2), minval=-1)
    moves = jnp.matmul(terms, coefficients, precision="highest")
    rows, columns = (y + moves[..., 0] + 1) / 2, (x + moves[..., 1] + 1) / 2
    return bilinear(image, rows * (height - 1), columns * (width - 1))
