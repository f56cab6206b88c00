"""Joint Bayesian verification (Chen, Cao, Wang, Wen and Sun, 2012)."""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import as_embeddings, as_pairs, blocks
from multiverse_jax.evaluation.spectra import ClassScatter
from multiverse_jax.evaluation.verification import best_balanced_accuracy


@dataclasses.dataclass(frozen=True, eq=False)
class JointBayesian:
    """The model x = mean + μ + ε, with μ ~ N(0, S_μ) for a class and ε ~ N(0, S_ε) for an image.

    Attributes:
        mean: (D,).
        projection: (D, r), to coordinates in which S_ε is the identity and S_μ is diagonal. It
            drops the directions in which no class varies, where the densities do not exist.
        between: (r,), that diagonal, descending.

    >>> source = [[-5.0], [-4.0], [0.0], [1.0], [4.0], [5.0]]
    >>> model = JointBayesian.fit(source, labels=[0, 0, 1, 1, 2, 2])
    >>> model.scores([[2.0], [2.5], [-3.0]], first=[0, 0], second=[1, 2]) > 0
    array([ True, False])
    """

    mean: np.ndarray
    projection: np.ndarray
    between: np.ndarray

    @classmethod
    def fit(
        cls, embeddings: ArrayLike, labels: ArrayLike, steps: int = 50, tolerance: float = 1e-3
    ) -> "JointBayesian":
        """Maximum likelihood by EM, for classes of any sizes.

        Args:
            embeddings: (N, D), of the source classes.
            labels: (N,).
            steps: The most steps of EM.
            tolerance: EM stops once a step moves no entry of `between` by this share of 1 + itself.
        """
        from scipy.linalg import eigh

        scatter = ClassScatter.of(embeddings, labels)
        means, sizes = scatter.class_means, scatter.sizes[:, None]
        if len(means) < 2 or not means.size:
            raise UserError(
                "Joint Bayesian needs two or more classes, and embeddings that vary within a "
                "class. Fit it on more source classes with several images each."
            )
        total = sizes.sum() * np.eye(means.shape[1]) + means.T @ (sizes * means)
        between, axes = np.linalg.eigh(means.T @ means / len(means))
        for _ in range(steps):
            previous = between.clip(min=0)
            between, axes = eigh(*_em_step(means, sizes, total, previous, axes))
            if np.all(np.abs(between - previous) <= tolerance * (1 + previous)):
                break
        return cls(scatter.mean, scatter.whitening @ axes[:, ::-1], between[::-1].clip(min=0))

    def scores(self, embeddings: ArrayLike, first: ArrayLike, second: ArrayLike) -> np.ndarray:
        """log p(x, y | same) − log p(x, y | different) for rows `first[i]` and `second[i]`."""
        rows, own = self._terms(embeddings)
        left, right = as_pairs(first, second, len(rows))
        scores = own[left] + own[right]
        for block in blocks(len(left), len(self.mean)):
            scores[block] += np.vecdot(rows[left[block]], rows[right[block]])
        return scores

    def all_pairs_accuracy(self, embeddings: ArrayLike, labels: ArrayLike) -> float:
        """As `verification.all_pairs_accuracy`, with these scores in place of the cosine."""
        rows, own = self._terms(embeddings)

        def distances(some: slice, others: slice) -> np.ndarray:
            scores = rows[some] @ rows[others].T + own[some, None] + own[others]
            # Scores have no bounds. This keeps their order, and is finest near even odds.
            return 0.5 - np.arctan(scores / 8) / np.pi

        return best_balanced_accuracy(distances, labels, len(rows))

    def _terms(self, embeddings: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """A vector and a number for each image: a score is their dot product plus both numbers."""
        rows = as_embeddings(embeddings)
        if rows.shape[1] != len(self.mean):
            raise UserError(
                f"The embeddings have {rows.shape[1]} dimensions, but Joint Bayesian was fitted on "
                f"{len(self.mean)}. Embed both sets with one model."
            )
        # In each coordinate x and y have variance 1 + b, and covariance b if same and 0 if not.
        b = self.between
        cross = b / (1 + 2 * b)
        square = cross * b / (2 + 2 * b)
        constant = np.sum(np.log1p(b) - np.log1p(2 * b) / 2)
        x = (rows - self.mean) @ self.projection
        return x * np.sqrt(cross), constant / 2 - x**2 @ square


def _em_step(
    means: np.ndarray, sizes: np.ndarray, total: np.ndarray, between: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The next S_μ and S_ε, given the `axes` that make them diag(`between`) and the identity.

    It writes μ = Vz and fits both V and the covariance of z (parameter expansion). Plain EM has the
    same fixed points, but crawls towards an S_μ of low rank.
    """
    variances = 1 / (1 + sizes * between)  # The posterior of each class's z is diagonal.
    latents = (means @ axes) * (sizes * np.sqrt(between) * variances)
    weighted = sizes * latents
    per_image = latents.T @ weighted + np.diag(np.sum(sizes * variances, axis=0))
    per_class = latents.T @ latents + np.diag(np.sum(variances, axis=0))
    cross = weighted.T @ means
    loadings = np.linalg.solve(per_image, cross).T
    return loadings @ per_class @ loadings.T / len(means), (total - loadings @ cross) / sizes.sum()
