"""Random flips and shifts, as pure functions that run inside the train step."""

import jax
import jax.numpy as jnp


def augment(images: jax.Array, keys: jax.Array, flip: bool, shift: int) -> jax.Array:
    """Mirrors half of the standardised `images` and moves each by up to `shift` pixels each way.

    Pixels that move in are zero, which is the mean. `keys` has one key for each image.
    """

    def transform(image: jax.Array, key: jax.Array) -> jax.Array:
        flip_key, shift_key = jax.random.split(key)
        if flip:
            image = jnp.where(jax.random.bernoulli(flip_key), image[:, ::-1], image)
        if shift:
            padded = jnp.pad(image, ((shift, shift), (shift, shift), (0, 0)))
            top, left = jax.random.randint(shift_key, (2,), 0, 2 * shift + 1)
            image = jax.lax.dynamic_slice(padded, (top, left, jnp.zeros_like(top)), image.shape)
        return image

    return jax.vmap(transform)(images, keys)
