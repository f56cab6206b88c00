"""Checks on the arrays that evaluation takes, and a way through large ones in bounded memory."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from multiverse_jax.errors import UserError

_BLOCK_VALUES = 2**21


def blocks(rows: int, width: int, at_least: int = 1) -> Iterator[slice]:
    """Slices that cover `rows` rows of `width` values, about 16 MB of float64 at a time."""
    step = max(_BLOCK_VALUES // max(width, 1), at_least)
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))


def as_finite(values: ArrayLike, name: str) -> np.ndarray:
    """An array of finite real numbers. NumPy's own floats are not copied: they may be large."""
    try:
        array = np.asarray(values)
        if array.dtype.kind != "f":
            array = array.astype(np.float64, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise UserError(f"The {name} are not an array of real numbers. Pass floats.") from error
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        raise UserError(
            f"The {name} hold NaN or infinity. Check that the model's training did not diverge."
        )
    return array


def as_embeddings(embeddings: ArrayLike) -> np.ndarray:
    """A finite array (N, D) that is not empty."""
    array = as_finite(embeddings, "embeddings")
    if array.ndim != 2 or not array.size:
        raise UserError(
            f"The embeddings have shape {array.shape}. Pass (images, dimensions), both above 0."
        )
    return array


def as_groups(labels: ArrayLike, name: str, length: int | None = None) -> np.ndarray:
    """Labels of any one type as the numbers 0, 1, ..., in sorted order."""
    array = np.asarray(labels)
    if array.ndim != 1 or length not in (None, len(array)):
        expected = "N" if length is None else length
        raise UserError(
            f"The {name} have shape {array.shape}. Pass one for each row: ({expected},)."
        )
    if array.dtype.kind == "f" and np.isnan(array).any():
        raise UserError(f"The {name} hold NaN. Give every row a value.")
    try:
        return np.unique(array, return_inverse=True)[1]
    except TypeError as error:
        raise UserError(f"The {name} mix types. Pass all numbers or all strings.") from error


def as_pairs(first: ArrayLike, second: ArrayLike, images: int) -> tuple[np.ndarray, np.ndarray]:
    """Two equally long vectors of row numbers below `images`."""
    left, right = np.asarray(first), np.asarray(second)
    if left.ndim != 1 or left.shape != right.shape:
        raise UserError(
            f"`first` and `second` have shapes {left.shape} and {right.shape}. "
            "Pass one row number for each pair in both."
        )
    for rows in (left, right):
        if rows.size and (rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= images):
            raise UserError(
                f"A pair names a row that does not exist. Pass integers from 0 to {images - 1}."
            )
    return left.astype(np.intp), right.astype(np.intp)


def require_both_kinds(classes: np.ndarray) -> None:
    """Refuses class numbers among which no same pair or no different pair exists."""
    sizes = np.bincount(classes)
    if len(sizes) < 2:
        raise UserError("No two images are of different classes. Give at least two classes.")
    if sizes.max() < 2:
        raise UserError("No two images are of the same class. Give a class at least two images.")


def unit_rows(rows: np.ndarray) -> np.ndarray:
    """In float64. A row of zeros stays zero."""
    rows = rows.astype(np.float64)
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return np.divide(rows, norms, out=rows, where=norms > 0)
