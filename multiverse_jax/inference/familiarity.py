"""The rule by which a trained classifier tells images like its own from others."""

import dataclasses

import numpy as np

from multiverse_jax.data.dataset import Dataset, Split
from multiverse_jax.evaluation.strangers import KnownRule, radius_admitting
from multiverse_jax.inference.enrolling import first_of_each
from multiverse_jax.inference.features import FeaturedSplit, Features
from multiverse_jax.inference.model import Model

_SHARE_KNOWN = 0.95
_IMAGES_USED = 2000


def with_known_rule(model: Model, dataset: Dataset) -> Model:
    """Its centres are the training classes' mean embeddings, and its radius takes in 95% of the
    validation images, or else of the training images.
    """
    # A cosine head leaves the length of an embedding untrained.
    unit_length = bool(model.config.head.cosine_scale)
    embeddings, labels = _sample(model, dataset.train)
    if not np.isfinite(embeddings).all():
        return model
    rule = KnownRule.fit(embeddings, labels, unit_length)
    held_out = _sample(model, dataset.validation)[0] if dataset.validation else embeddings
    radius, _ = radius_admitting(rule.distances(held_out), _SHARE_KNOWN)
    return dataclasses.replace(model, known_rule=dataclasses.replace(rule, radius=radius))


def _sample(model: Model, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The embeddings and labels of some images of every class."""
    order = np.random.RandomState(0).permutation(len(split))
    each = max(4, _IMAGES_USED // len(np.unique(split.labels)))
    rows = np.sort(order[first_of_each(split.labels[order], each)])
    parts = np.split(rows, range(_IMAGES_USED, len(rows), _IMAGES_USED))
    inputs = (
        Features(split.features[part]) if isinstance(split, FeaturedSplit) else split.images[part]
        for part in parts
    )
    return np.concatenate(list(map(model.embed_decoded, inputs))), split.labels[rows]
