"""The augmentation that a config describes, as one function of a batch."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from multiverse_jax.data import augmentation
from multiverse_jax.data.survey import PUBLISHED
from multiverse_jax.data.warping import warp
from multiverse_jax.errors import UserError
from multiverse_jax.layers.batch import batch_axis, example_keys
from multiverse_jax.layers.storing import stored
from multiverse_jax.rules import AUTO
from multiverse_jax.training.step import Augment, Batch


def make_augment(
    config: ConfigDict, num_classes: int = 0, size: tuple[int, int] | None = None
) -> Augment:
    """The config's augmentation, as `(key, batch) -> batch` on standardised images.

    Args:
        config: Its `augment` section is read. `flip=auto` mirrors only the CIFAR sets here, and
            `colour=auto` changes nothing, since there are no images to try them on.
        num_classes: Needed for mixup, which makes the labels soft, and for turned classes.
        size: The (height, width) that resized crops get; by default that of the images. A batch's
            "aspect", if it has one, is the true width over the height of each of its images.
    """
    settings, orientations = config.augment, config.data.orientations
    if orientations > 1 and (not num_classes or num_classes % orientations):
        raise UserError("data.orientations multiplies the classes, so give num_classes for all.")
    if settings.mixup and not num_classes:
        raise UserError("augment.mixup makes the labels soft, so give num_classes.")

    def augment(key: jax.Array, batch: Batch) -> Batch:
        images, labels = batch["image"], batch["label"]
        count, height, width, _ = images.shape
        keys = example_keys(key, count)

        def stream(number: int) -> jax.Array:
            return jax.vmap(jax.random.fold_in, in_axes=(0, None))(keys, number)

        def each(change: Callable[..., jax.Array], number: int, amount: float) -> jax.Array:
            return jax.vmap(change, in_axes=(0, 0, None))(images, stream(number), amount)

        flip = PUBLISHED.get(config.data.name, False) if settings.flip == AUTO else settings.flip
        if settings.resized_crop or settings.rotate:
            resample = functools.partial(
                augmentation.resample,
                size=size or (height, width),
                least_area=settings.resized_crop,
                degrees=settings.rotate,
                flip=flip,
            )
            aspects = batch.get("aspect", jnp.full(count, width / height))
            # Streams 0 and 1 are those of the flip and the shift.
            # Mirroring afterwards would make XLA resample each image both ways.
            images, flip = jax.vmap(resample)(images, aspects, stream(2)), False
        if settings.warp:
            images, flip = each(functools.partial(warp, flip=flip), 8, settings.warp), False
        images = augmentation.augment(images, keys, flip, settings.shift)
        if orientations > 1:
            drawn = jax.vmap(lambda key: jax.random.randint(key, (), 0, orientations))(stream(6))
            images = jax.vmap(augmentation.orient)(images, drawn)
            labels = labels + drawn * (num_classes // orientations)
        if settings.distort:
            images = each(augmentation.distort, 7, settings.distort)
        if settings.colour and settings.colour != AUTO:
            if jax.default_backend() == "cpu":
                # XLA would otherwise resample the images again for each mean that this takes.
                images = stored(images)
            images = each(augmentation.recolour, 3, settings.colour)
        if settings.erase:
            images = each(augmentation.erase, 4, settings.erase)
        if settings.mixup:
            if not jnp.issubdtype(labels.dtype, jnp.floating):
                labels = jax.nn.one_hot(labels, num_classes)
            images, labels = (
                augmentation.mix(values, _previous(values), stream(5), settings.mixup)
                for values in (images, labels)
            )
        return {**batch, "image": images, "label": labels}

    return augment


def _previous(values: jax.Array) -> jax.Array:
    """For each example the one before it in the whole batch, on whichever device that is."""
    last = values[-1:]
    if axis := batch_axis():
        count = jax.lax.axis_size(axis)
        last = jax.lax.ppermute(last, axis, [(n, (n + 1) % count) for n in range(count)])
    return jnp.concatenate([last, values[:-1]])
