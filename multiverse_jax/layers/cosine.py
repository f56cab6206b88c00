"""A classifier that sees only the direction of its input."""

import flax.linen as nn
import jax

from multiverse_jax.layers.copies import Copy, orthogonal_copies
from multiverse_jax.layers.pooling import unit_length


class CosineHead(nn.Module):
    """Logits that are `scale` times the cosine of the input with each class's column.

    It is called as a `MultiverseDense` of one copy is, and has no bias.
    """

    features: int
    scale: float

    @nn.compact
    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        # Columns start at about unit length: a shorter one would turn faster at the same rate.
        initializer = nn.initializers.lecun_normal()
        shape = x.shape[-1], self.features
        (kernel,) = self.param("kernel", orthogonal_copies, initializer, 1, shape)
        return self.scale * unit_length(x) @ unit_length(kernel.T).T

    def each(self, x: jax.Array) -> jax.Array:
        return self(x)[None]
