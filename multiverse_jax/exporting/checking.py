"""Comparing what an export gives with what its model gives."""

import dataclasses
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from multiverse_jax.config import checked_config
from multiverse_jax.data.dataset import Split
from multiverse_jax.data.images import fit_image
from multiverse_jax.data.preprocessing import MIN_DEVIATION, Geometry, Preprocessing
from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.arrays import unit_rows
from multiverse_jax.exporting.program import Results as Results
from multiverse_jax.inference.model import Model

# Runs an export on images.
Runner = Callable[[np.ndarray], Results]

# Rounding differs between libraries by some 1e-6. A wrong export differs by far more.
TOLERANCE = 1e-4
# Past any of these, the loss from int8 is large.
MOST_ERROR_ADDED, MOST_CLASSES_CHANGED, LEAST_COSINE = 0.02, 0.1, 0.95
# So many close calls can tip in any sound export, which among few images would be a large share.
_CLOSE_CALLS = 2


def compare_float(run: Runner, model: Model, file: Path) -> dict[str, Any]:
    images = probe_images(model.preprocessing.image_shape)
    return {"difference": refuse_difference(run(images), results_of(model, images), file)}


def refuse_difference(found: Results, wanted: Results, file: Path) -> float:
    """Returns the difference in the results that are `wanted`, if it is only of rounding."""
    if not (gap := difference(found, wanted)) <= TOLERANCE:
        raise UserError(
            f"The export differs from the model by {gap:.1e}, so {file} was not written."
        )
    return gap


def compare_int8(
    run: Runner, model: Model, compared: np.ndarray | Split, file: Path, allow_loss: bool
) -> dict[str, Any]:
    images = np.asarray(compared.images) if isinstance(compared, Split) else compared
    found, wanted = run(images), results_of(model, images)
    classes, right = (results["probabilities"].argmax(axis=1) for results in (found, wanted))
    figures = {
        "difference": difference(found, wanted),
        "compared_images": len(images),
        "agreement": float(np.mean(classes == right)),
        "embedding_cosine": mean_cosine(found, wanted),
    }

    def exceeds(count: int, share: float) -> bool:
        return count > max(share * len(images), _CLOSE_CALLS)

    losses = []
    if isinstance(compared, Split):
        after, before = (int(np.sum(x != compared.labels)) for x in (classes, right))
        figures |= {"float_error": before / len(images), "int8_error": after / len(images)}
        if exceeds(after - before, MOST_ERROR_ADDED):
            losses.append("the error rises from {float_error:.1%} to {int8_error:.1%}")
    if exceeds(int(np.sum(classes != right)), MOST_CLASSES_CHANGED):
        losses.append("only {agreement:.1%} of the images keep their class")
    if not figures["embedding_cosine"] >= LEAST_COSINE:
        losses.append("the mean cosine with the model's embeddings is {embedding_cosine:.3f}")
    if losses and not allow_loss:
        raise UserError(
            f"In int8 {' and '.join(losses).format(**figures)}, so {file} was not written. "
            "Calibrate on more typical images, export in float, or accept it with --allow-loss "
            "(allow_loss=True)."
        )
    return figures


def compare_on_samples(run: Runner, model: Model, file: Path, allow_loss: bool) -> dict[str, Any]:
    """Photos of none of its classes are all close calls, so only the embeddings are judged."""
    images = sample_photos(model.preprocessing)
    found, wanted = run(images), results_of(model, images)
    if not (cosine := mean_cosine(found, wanted)) >= LEAST_COSINE and not allow_loss:
        raise UserError(
            f"With the ranges that come with the model, the mean cosine with its embeddings is "
            f"{cosine:.3f}, so {file} was not written. Give --calibration=IMAGES (calibration=)."
        )
    gap = difference(found, wanted)
    return {"difference": gap, "compared_images": len(images), "embedding_cosine": cosine}


def unlikeness(images: np.ndarray, preprocessing: Preprocessing) -> str:
    """How images differ much from those whose statistics the model holds, if they do.

    Agreement on such images says nothing of the right ones, whose values may overflow the ranges.

    >>> night = np.uint8([0, 9]).reshape(2, 1, 1, 1)
    >>> unlikeness(night, Preprocessing(1, 1, 1, mean=(0.5,), std=(0.2,)))
    'darker and flatter'
    """
    pixels, std = images / np.float32(255), np.maximum(preprocessing.std, MIN_DEVIATION)
    shift = np.mean((pixels.mean(axis=(0, 1, 2), dtype=np.float64) - preprocessing.mean) / std)
    spread = np.mean(pixels.std(axis=(0, 1, 2), dtype=np.float64) / std)
    ways = {"darker": shift < -1, "brighter": shift > 1}
    ways |= {"flatter": spread < 0.5, "higher in contrast": spread > 2}
    return " and ".join(way for way, holds in ways.items() if holds)


def mean_cosine(found: Results, wanted: Results) -> float:
    products = unit_rows(found["embeddings"]) * unit_rows(wanted["embeddings"])
    return float(products.sum(axis=1).mean())


def results_of(model: Model, images: np.ndarray) -> Results:
    """Of images at the model's size, which is what an export takes."""
    config = checked_config(model.config, {"train.convolution": "reference"})
    batches = dataclasses.replace(model, config=config).batches(images)
    embeddings, log_probabilities = map(np.concatenate, zip(*batches, strict=True))
    return {"probabilities": np.exp(log_probabilities), "embeddings": embeddings}


def sample_photos(geometry: Geometry) -> np.ndarray:
    """Parts of scikit-learn's two photos, to check a model on whose own images are not at hand."""
    from sklearn.datasets import load_sample_images

    side = 128
    corners = itertools.product(range(0, 300, side // 2), range(0, 512, side // 2))
    return np.stack(
        [
            fit_image(Image.fromarray(photo[top : top + side, left : left + side]), geometry)
            for (top, left), photo in itertools.product(corners, load_sample_images().images)
        ]
    )


def difference(found: Results, wanted: Results) -> float:
    """The largest, relative to the size of its kind of result where that is over 1."""
    gaps = [np.abs(found[name] - x).max() / max(1, np.abs(x).max()) for name, x in wanted.items()]
    return float(np.max(gaps))


def probe_images(shape: tuple[int, int, int]) -> np.ndarray:
    """Ramps with some noise, since a network may answer all pure noise alike."""
    random = np.random.default_rng(0)
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape[:2]), indexing="ij")
    down, across = random.uniform(-50, 50, (2, 5, 1, 1, shape[2]))
    ramps = 128 + down * rows[..., None] + across * columns[..., None]
    return (ramps + random.uniform(-25, 25, ramps.shape)).astype(np.uint8)
