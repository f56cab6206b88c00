"""The paths that leave the convolution to XLA."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from multiverse_jax.layers.convolution.chunks import transposed
from multiverse_jax.layers.pooling import max_pool

# Zeros before and after the rows, and before and after the columns.
Margins = tuple[tuple[int, int], ...]

# Up to this many, a transposed copy and a plain product beat a product with a transposed side.
FEW_PIXELS = 2048


def reference(
    x: jax.Array,
    kernel: jax.Array,
    pool: int,
    strides: tuple[int, int] = (1, 1),
    margins: Margins | None = None,
) -> jax.Array:
    """`lax.conv` and `reduce_window`: the definition, and the path of GPUs and TPUs."""
    y = jax.lax.conv_general_dilated(
        x, kernel, strides, margins or "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC")
    )
    return y if pool == 1 else nn.max_pool(y, (pool, pool), (pool, pool))


def pointwise(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    """A 1×1 convolution as one product."""
    pixels = x.reshape(-1, x.shape[-1])
    y = (_product if len(pixels) <= FEW_PIXELS else jnp.matmul)(pixels, kernel[0, 0])
    return max_pool(y.reshape(*x.shape[:3], -1), pool, pool)


def _for_kernel(tangent: jax.Array, _: jax.Array, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x @ tangent`, written so that its transpose, the gradient, copies the narrower maps."""
    if len(kernel) <= kernel.shape[1]:
        return jnp.einsum("cp,cm->pm", transposed(x, 1, 0), tangent)
    return transposed(jnp.einsum("mc,pc->mp", transposed(tangent, 1, 0), x), 1, 0)


_product = jax.custom_jvp(lambda x, kernel: x @ kernel)
_product.defjvps(lambda tangent, _result, _x, kernel: tangent @ kernel, _for_kernel)


def direct(x: jax.Array, kernel: jax.Array, pool: int) -> jax.Array:
    """`lax.conv`, then the pooling whose gradient is fast on a CPU."""
    return max_pool(reference(x, kernel, 1), pool, pool)


def by_spectra(x: jax.Array, kernel: np.ndarray) -> jax.Array:
    """An unpadded convolution as a product of Fourier transforms.

    With three maps out, `lax.conv` leaves most of each vector empty, and is seven times slower.
    """
    # The transform is fastest for lengths with small factors.
    size = [side + -side % 8 for side in x.shape[1:3]]
    filters = np.fft.rfft2(kernel.transpose(2, 3, 0, 1), size).conj()
    spectra = jnp.fft.rfft2(x.transpose(0, 3, 1, 2), size)
    y = jnp.fft.irfft2((spectra[:, :, None] * filters[None].astype(spectra.dtype)).sum(1), size)
    height, width = (x.shape[1 + axis] - kernel.shape[axis] + 1 for axis in (0, 1))
    return y[:, :, :height, :width].transpose(0, 2, 3, 1)
