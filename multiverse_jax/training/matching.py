"""Targets for an embedding: the principal components of a larger model's, computed once."""

import dataclasses
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from multiverse_jax.data.cache import cache_root, cached_folder, digest_of
from multiverse_jax.data.dataset import Dataset, evenly
from multiverse_jax.data.inputs import as_images
from multiverse_jax.data.preprocessing import sides_of
from multiverse_jax.errors import UserError
from multiverse_jax.inference.loading import open_model
from multiverse_jax.inference.model import Model
from multiverse_jax.rules import AUTO

_IMAGES_AT_ONCE, _MOST_IMAGES_FOR_DIRECTIONS = 512, 20_000


def load_matched(config: ConfigDict) -> Model | None:
    """The model whose embedding is matched, at the size at which it is to see the images."""
    match = config.match
    if not match.model:
        if match.digest:
            raise UserError("This needs the model that it matched: --config.match.model=MODEL.")
        return None
    model = open_model(match.model, config.model.name).averaged()
    if not 0 < config.model.embedding <= model.embedding_size:
        raise UserError(
            f"match.model has an embedding of {model.embedding_size:,}, so model.embedding must be "
            f"from 1 to that, not {config.model.embedding:,}."
        )
    # The run's own pixels are cropped already, and all of them count.
    seen = dataclasses.replace(model.preprocessing, crop=1.0, fit="stretch")
    if match.image_size != AUTO:
        height, width = sides_of(match.image_size)
        seen = dataclasses.replace(seen, height=height, width=width)
        if seen.image_shape != model.preprocessing.image_shape and not model.takes(height, width):
            raise UserError(
                f"match.model cannot take images of {height}×{width}. Set match.image_size=auto."
            )
    return dataclasses.replace(model, preprocessing=seen)


def matching_targets(model: Model, config: ConfigDict, dataset: Dataset) -> np.ndarray:
    """A row for each training image, as wide as the config's embedding."""
    images = dataset.train.images

    def compute(folder: Path) -> None:
        shape = len(images), model.embedding_size
        found = np.lib.format.open_memmap(folder / "embeddings.npy", "w+", np.float32, shape)
        with tqdm(desc="Asking match.model", total=len(images), unit=" images", delay=1) as bar:
            for first in range(0, len(images), _IMAGES_AT_ONCE):
                some = as_images(images[first : first + _IMAGES_AT_ONCE], model.preprocessing)
                found[first : first + len(some)] = model.embed_decoded(some)
                bar.update(len(some))
        found.flush()

    key = digest_of(dataset.lineage.digest, config.match.digest, model.config.model.to_dict())
    cached_folder(folder := cache_root(config.data.cache_dir) / "matched" / key, compute)
    return leading_components(np.load(folder / "embeddings.npy", "r"), config.model.embedding)


def leading_components(embeddings: np.ndarray, count: int) -> np.ndarray:
    """Centred and half whitened, with a mean square of 1.

    Unwhitened, the first few would be all that a small net learns. Whitened, the last and least
    learnable would weigh as much as those.
    """
    sample = embeddings[evenly(len(embeddings), _MOST_IMAGES_FOR_DIRECTIONS)].astype(np.float64)
    mean = sample.mean(axis=0)
    variances, directions = np.linalg.eigh((sample - mean).T @ (sample - mean) / len(sample))
    variances, directions = variances[::-1][:count], directions[:, ::-1][:, :count]
    # A direction's sign is arbitrary, and must not change when a run resumes on another machine.
    directions = directions * np.sign(directions[np.abs(directions).argmax(0), np.arange(count)])
    # Few images leave directions in which they differ only by rounding.
    spreads = np.sqrt(np.maximum(variances, 1e-6 * variances[0] or 1))
    projection = directions / np.sqrt(spreads * spreads.mean())
    return embeddings @ projection.astype(np.float32) - (mean @ projection).astype(np.float32)
