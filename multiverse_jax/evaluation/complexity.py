"""The Rademacher bounds of Littwin and Wolf (Section IV).

Each bound is a factor times the complexity of one unit of the layer below, and these functions
return the factor. Layers are listed from the input up.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import as_finite


@dataclasses.dataclass(frozen=True)
class LayerSize:
    """What the bounds know of a layer: d, c and k.

    Attributes:
        fan_in: d, the length of a column. A convolution's column is one filter, flattened.
        norm: c, the largest norm of a column in any copy.
        copies: k.
    """

    fan_in: int
    norm: float
    copies: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.copies <= self.fan_in:
            raise UserError(
                f"{self.copies} orthogonal copies cannot exist at a fan-in of {self.fan_in}. "
                "Use at least 1 copy and no more than the fan-in."
            )
        if not 0 <= self.norm < math.inf:
            raise UserError(f"The column norm is {self.norm}. Pass a finite one of 0 or more.")

    @classmethod
    def of(cls, kernel: ArrayLike) -> "LayerSize":
        """Measures a kernel (k, ..., outputs).

        >>> LayerSize.of(np.ones((2, 3, 3, 4, 8)))
        LayerSize(fan_in=36, norm=6.0, copies=2)
        """
        columns = _columns(kernel)
        return cls(columns.shape[1], float(np.linalg.norm(columns, axis=1).max()), len(columns))

    @classmethod
    def of_average(cls, kernel: ArrayLike) -> "LayerSize":
        """Measures the ordinary layer whose weights are the mean of the copies."""
        return cls.of(_columns(kernel).mean(axis=0, keepdims=True))


@dataclasses.dataclass(frozen=True)
class MeasuredBound:
    """The result of `bound_from_kernels`.

    The two factors are equal if the copies are orthogonal and equally long. `averaged` exceeds
    `multiverse` only if the copies are not orthogonal, and `multiverse` is then no bound.

    Attributes:
        multiverse: The factor at the copies' own norms, with 1/√k for each layer that has copies.
        averaged: The factor of the ordinary network with averaged weights, at its own norms.
        layers: How many layers, counted down from the head, the factors cover.
    """

    multiverse: float
    averaged: float
    layers: int


def ordinary_factor(head: LayerSize) -> float:
    """Eq. 14: √d c, for one classifier, or k that need not be orthogonal."""
    return math.sqrt(head.fan_in) * head.norm


def head_factor(head: LayerSize) -> float:
    """Theorem 1: √d c / √k, for k orthogonal classifiers.

    >>> head = LayerSize(fan_in=100, norm=2.0, copies=4)
    >>> head_factor(head), ordinary_factor(head)
    (10.0, 20.0)
    """
    return ordinary_factor(head) / math.sqrt(head.copies)


def hidden_layer_factor(layers: Sequence[LayerSize]) -> float:
    """Theorem 2: 2ⁿ ∏ √d c / √k, over the n layers from the one with copies to the head.

    As printed it has one more 2 than Theorems 1 and 3, so for the head alone it is twice Theorem 1.
    """
    if any(layer.copies > 1 for layer in layers[1:]):
        raise UserError("Theorem 2 has copies in the lowest layer only. Use `multilayer_factor`.")
    return 2 * multilayer_factor(layers)


def multilayer_factor(layers: Sequence[LayerSize]) -> float:
    """Theorem 3: 2ᵖ⁻¹ ∏ √d c / √k, over the top p layers. Each may have its own k, even 1.

    >>> multilayer_factor([LayerSize(16, 1.0, copies=4), LayerSize(9, 2.0, copies=4)])
    12.0
    """
    if not layers:
        raise UserError("A bound needs at least one layer. List them from the input up.")
    return math.prod(2 * head_factor(layer) for layer in layers) / 2


def bound_from_kernels(kernels: Sequence[ArrayLike]) -> MeasuredBound:
    """Theorem 3 at measured norms, from the lowest layer with copies up, or for the head alone.

    Biases, pooling and normalisation are outside the theorem and are left out.

    Args:
        kernels: From the input up, each (k, ..., outputs). List a tied kernel once for each time
            that it is applied, and an untied stack layer by layer.

    >>> merged = np.array([[[3.0], [0], [0], [0]]] * 4)  # Four equal copies: no gain is real.
    >>> bound_from_kernels([np.ones((1, 7, 4)), merged])
    MeasuredBound(multiverse=3.0, averaged=6.0, layers=1)
    """
    sizes = [LayerSize.of(kernel) for kernel in kernels]
    lowest = next((index for index, size in enumerate(sizes) if size.copies > 1), -1)
    return MeasuredBound(
        multiverse=multilayer_factor(sizes[lowest:]),
        averaged=multilayer_factor([LayerSize.of_average(kernel) for kernel in kernels[lowest:]]),
        layers=len(sizes[lowest:]),
    )


def _columns(kernel: ArrayLike) -> np.ndarray:
    array = as_finite(kernel, "weights").astype(np.float64)
    if array.ndim < 3 or not array.size:
        raise UserError(
            f"A kernel has shape {array.shape}. Pass (copies, ..., outputs), with a first axis of "
            "1 for an ordinary layer."
        )
    return array.reshape(len(array), -1, array.shape[-1])
