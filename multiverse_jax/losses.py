"""The losses of Littwin and Wolf, as plain functions of arrays.

A kernel has shape (k, ..., outputs): k copies, each with a column w_j for every output j.
"""

import jax
import jax.numpy as jnp

from multiverse_jax.errors import UserError
from multiverse_jax.layers.multiverse import Copy, take_copy


def multiverse_loss(
    logits: jax.Array,
    labels: jax.Array,
    kernel: jax.Array | None = None,
    penalty: float = 0.0,
    smoothing: float = 0.0,
) -> jax.Array:
    """Eq. 3: cross-entropy averaged over copies and examples, plus λ times the penalty.

    Args:
        logits: (k, N, classes), from `MultiverseDense.each`.
        labels: Integers (N,), the class numbers; or floats (N, classes), each example's
            probabilities, as mixup or a teacher gives them.
        kernel: (k, inputs, classes), the classifier's weights. Needed if `penalty` is not 0.
        penalty: λ.
        smoothing: The share of each target that is spread evenly over all classes.

    >>> round(float(multiverse_loss(jnp.zeros((3, 5, 2)), jnp.zeros(5, int))), 4)  # log 2
    0.6931
    """
    if logits.ndim != 3 or logits.shape[1] != len(labels):
        raise UserError(
            f"The logits must be (k, {len(labels)}, classes), as `MultiverseDense.each` gives "
            f"them, not {logits.shape}."
        )
    loss = _cross_entropy(logits, jnp.asarray(labels)).mean()
    if smoothing:
        loss = (1 - smoothing) * loss - smoothing * jax.nn.log_softmax(logits).mean()
    if kernel is not None:
        return loss + penalty * orthogonality_penalty(kernel)
    if penalty:
        raise UserError("A penalty needs the classifier's kernel.")
    return loss


def orthogonality_penalty(kernel: jax.Array, copy: Copy = None) -> jax.Array:
    """The sum of |w_j^t · w_j^s| over columns j and pairs of copies.

    By default all pairs t < s count (Eq. 3). Given the `copy` that a batch went through, only the
    pairs that include it do (Eq. 6).

    >>> kernel = jnp.array([[[1.0], [0.0]], [[-2.0], [1.0]], [[0.0], [3.0]]])
    >>> float(orthogonality_penalty(kernel)), float(orthogonality_penalty(kernel, copy=0))
    (5.0, 2.0)
    """
    overlaps = _overlaps(_columns(kernel))
    return overlaps.sum() / 2 if copy is None else take_copy(overlaps, copy).sum()


def mean_abs_cosine(kernel: jax.Array) -> jax.Array:
    """The mean |cosine| between copies of a column: 0 when orthogonal, 1 when merged."""
    columns = _columns(kernel)
    copies, _, outputs = columns.shape
    norms = jnp.linalg.norm(columns, axis=1, keepdims=True)
    overlaps = _overlaps(columns / jnp.maximum(norms, 1e-20))
    return overlaps.sum() / max(copies * (copies - 1) * outputs, 1)


def _cross_entropy(logits: jax.Array, labels: jax.Array) -> jax.Array:
    """(k, N). The dtype says what the labels are, and their shape has to agree."""
    # Prediction needs the penalty's module, but should not wait for the optimisers to load.
    import optax

    _, count, classes = logits.shape
    if jnp.issubdtype(labels.dtype, jnp.integer) and labels.shape == (count,):
        numbers = jnp.broadcast_to(labels, logits.shape[:2])
        return optax.softmax_cross_entropy_with_integer_labels(logits, numbers)
    if jnp.issubdtype(labels.dtype, jnp.floating) and labels.shape == (count, classes):
        return optax.softmax_cross_entropy(logits, jnp.broadcast_to(labels, logits.shape))
    raise UserError(
        f"The labels must be class numbers, as integers ({count},), or probabilities, as floats "
        f"({count}, {classes}), not {labels.dtype} {labels.shape}."
    )


def _columns(kernel: jax.Array) -> jax.Array:
    if kernel.ndim < 3:
        raise UserError(f"A kernel needs the shape (copies, ..., outputs), not {kernel.shape}.")
    # Indexing also takes the array out of an NNX parameter.
    return jnp.reshape(kernel[...], (kernel.shape[0], -1, kernel.shape[-1]))


def _overlaps(columns: jax.Array) -> jax.Array:
    """(k, k): Σ_j |w_j^t · w_j^s|, with zeros on the diagonal."""
    products = jnp.einsum("tij,sij->tsj", columns, columns, precision="highest")
    return jnp.abs(products).sum(axis=-1) * (1 - jnp.eye(len(columns), dtype=columns.dtype))
