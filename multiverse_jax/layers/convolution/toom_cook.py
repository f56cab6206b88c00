"""The matrices with which a short convolution along one axis needs fewer multiplications.

See Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks" (2016).
"""

from typing import NamedTuple

import numpy as np

# Outputs of one tile. Longer tiles save more products and round worse.
TILE = 4
# Where polynomials are evaluated, besides infinity. Small fractions round least.
POINTS = (0, 1, -1, 1 / 2, -2, 2, -1 / 2)


class Transforms(NamedTuple):
    """y = outputs · ((kernel · w) ⊙ (inputs · x)), with one product for each point and tile."""

    inputs: np.ndarray  # (points × tiles, size)
    kernel: np.ndarray  # (points, taps)
    outputs: np.ndarray  # (size, points × tiles)


def of_one_tile(outputs: int, taps: int) -> Transforms:
    """For that many outputs, from the `outputs + taps - 1` values under them."""
    points = outputs + taps - 1
    # A correlation is the transpose of a product of polynomials, found by interpolation.
    interpolate = np.linalg.inv(_evaluate(points, points)).T
    return Transforms(interpolate, _evaluate(points, taps), _evaluate(points, outputs).T)


def transforms(size: int, taps: int) -> Transforms:
    """For a "same" convolution of `size` values. Padding and tiling are part of the matrices."""
    tile = min(TILE, size)
    points, tiles = tile + taps - 1, -(-size // tile)
    one = of_one_tile(tile, taps)
    inputs = np.zeros((points, tiles, tiles * tile + taps - 1))
    outputs = np.zeros((tiles * tile, points, tiles))
    for index in range(tiles):
        inputs[:, index, index * tile : index * tile + points] = one.inputs
        outputs[index * tile : (index + 1) * tile, :, index] = one.outputs
    margin = (taps - 1) // 2
    return Transforms(
        inputs[..., margin : margin + size].reshape(-1, size),
        one.kernel,
        outputs[:size].reshape(size, -1),
    )


def _evaluate(points: int, coefficients: int) -> np.ndarray:
    """(points, coefficients): evaluates a polynomial. At infinity that is its last coefficient."""
    finite = np.vander(np.array(POINTS[: points - 1], float), coefficients, increasing=True)
    return np.vstack([finite, np.eye(coefficients)[-1]])
