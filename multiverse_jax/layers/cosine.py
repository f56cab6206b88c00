"""A classifier that sees only the direction of its input."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from multiverse_jax.layers.copies import Copy, orthogonal_copies, take_copy


class CosineHead(nn.Module):
    """Logits that are `scale` times the cosine of the input with each class's column.

    It is called as `MultiverseDense` is, and has no bias.
    """

    features: int
    copies: int
    scale: float

    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        return self._logits(x, take_copy(self._kernel(x.shape[-1]), copy))

    def each(self, x: jax.Array) -> jax.Array:
        return jax.vmap(self._logits, in_axes=(None, 0))(x, self._kernel(x.shape[-1]))

    @nn.compact
    def _kernel(self, inputs: int) -> jax.Array:
        # Columns start at about unit length: a shorter one would turn faster at the same rate.
        initializer = nn.initializers.lecun_normal()
        shape = inputs, self.features
        return self.param("kernel", orthogonal_copies, initializer, self.copies, shape)

    @nn.nowrap
    def _logits(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        return self.scale * _unit(x, axis=-1) @ _unit(kernel, axis=0)


def _unit(x: jax.Array, axis: int) -> jax.Array:
    return x * jax.lax.rsqrt(jnp.square(x).sum(axis, keepdims=True) + 1e-12)
