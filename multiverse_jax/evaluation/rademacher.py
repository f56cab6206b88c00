"""A Monte Carlo estimate of the Rademacher complexity of a linear head with k copies."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import as_embeddings, as_finite, blocks
from multiverse_jax.evaluation.complexity import LayerSize, head_factor


@dataclasses.dataclass(frozen=True)
class RademacherEstimate:
    """The result of `head_complexity`.

    Attributes:
        estimate: The mean of the supremum over the draws of signs.
        standard_error: Of that mean.
        bound: Theorem 1's factor times the complexity of the embedding's coordinates,
            E maxₙ |Σᵢ ρᵢ xᵢₙ| / N (Eq. 13), on the same draws.
    """

    estimate: float
    standard_error: float
    bound: float


def head_complexity(
    embeddings: ArrayLike, copies: int = 1, norm: float = 1.0, draws: int = 1000, seed: int = 0
) -> RademacherEstimate:
    """Eqs. 7 and 9 on fixed embeddings: E sup Σᵢ ρᵢ Σₜ wᵗ·xᵢ / (kN), with random signs ρ.

    The supremum is over k = `copies` orthogonal vectors no longer than `norm`.

    >>> [round(head_complexity(np.eye(4), copies).estimate, 6) for copies in (1, 4)]
    [0.5, 0.25]
    """
    rows = as_embeddings(embeddings).astype(np.float64)
    images, dimensions = rows.shape
    factor = head_factor(LayerSize(dimensions, norm, copies))
    if draws < 2:
        raise UserError(f"{draws} draws give no standard error. Ask for 2 or more.")
    rng = np.random.default_rng(seed)
    suprema, below = np.empty(draws), np.empty(draws)
    for block in blocks(draws, max(images, dimensions * copies)):
        signs = np.where(rng.random((block.stop - block.start, images)) < 0.5, -1.0, 1.0)
        directions = signs @ rows / images
        heads = norm * best_copies(directions, copies)
        suprema[block] = np.vecdot(heads.mean(axis=-1), directions)
        below[block] = np.abs(directions).max(axis=1)
    return RademacherEstimate(
        estimate=float(suprema.mean()),
        standard_error=float(suprema.std(ddof=1) / np.sqrt(draws)),
        bound=factor * float(below.mean()),
    )


def trained_head_complexity(
    embeddings: ArrayLike, kernel: ArrayLike, draws: int = 1000, seed: int = 0
) -> RademacherEstimate:
    """`head_complexity` of single vectors as long as the longest column of a trained head.

    `kernel` is (k, D, classes). Its copies are averaged, as they are in use, so k enters only
    through what training made of them. Each coordinate of the embedding is first brought to a
    root mean square of 1, and its weights take up the factor, so that moving a scale between the
    embedding and the head changes nothing.

    >>> kernel = np.ones((1, 4, 2))
    >>> [trained_head_complexity(s * np.eye(4), kernel / s).estimate for s in (1, 8)]
    [1.0, 1.0]
    """
    rows = as_embeddings(embeddings).astype(np.float64)
    weights = as_finite(kernel, "weights")
    if weights.ndim != 3 or weights.shape[1] != rows.shape[1]:
        raise UserError(
            f"The kernel has shape {weights.shape}. Pass (copies, {rows.shape[1]}, classes)."
        )
    scales = np.sqrt(np.mean(rows**2, axis=0))
    norm = LayerSize.of_average(weights * scales[:, None]).norm
    return head_complexity(rows / np.where(scales > 0, scales, 1), 1, norm, draws, seed)


def best_copies(directions: np.ndarray, copies: int) -> np.ndarray:
    """(..., D) to (..., D, k): the orthonormal columns that maximise Σₜ wᵗ·v for each direction v.

    The sum is the trace of Wᵀ[v ... v], so this is an orthogonal Procrustes problem, which the
    singular vectors solve. Every term comes out positive, so shorter columns would do no better.
    """
    targets = np.repeat(directions[..., None], copies, axis=-1)
    left, _, right = np.linalg.svd(targets, full_matrices=False)
    return left @ right
