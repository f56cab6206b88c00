"""Starting from another model's trunk, and computing a frozen trunk's features once."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from multiverse_jax.config import checked_config
from multiverse_jax.config.fields import COMMON_FIELDS, flatten
from multiverse_jax.data.cache import cache_root, cached_folder, digest_of
from multiverse_jax.data.dataset import Dataset, Split
from multiverse_jax.errors import UserError, listed
from multiverse_jax.inference.forward import FeaturedSplit, inputs_of, trunk_features
from multiverse_jax.inference.loading import open_model, without_top
from multiverse_jax.inference.model import Model
from multiverse_jax.models.classifier import Variables
from multiverse_jax.storage import digest_arrays
from multiverse_jax.training.first_head import fitted_head
from multiverse_jax.training.state import TrainState

logger = logging.getLogger(__name__)

_MOST_IMAGES_FOR_A_HEAD = 10_000


def load_base(config: ConfigDict) -> Model | None:
    """A base with a trunk of the user's gets its class from the config's `model.name`."""
    if not config.finetune.model:
        return None
    return without_top(open_model(config.finetune.model, config.model.name).averaged())


def fingerprint_of(model: Model) -> str:
    """Stands for a model's weights and input in a run's identity, wherever its file is."""
    weights = traverse_util.flatten_dict(dict(model.variables), sep="/")
    return digest_arrays(weights, repr(model.preprocessing))[:16]


def adopt_base(config: ConfigDict, base: Model) -> ConfigDict:
    """The config with the base's trunk and input. The embedding and the head stay its own."""
    # A frozen trunk is fixed whole, so the names that a recipe has for its own do not matter.
    if not config.finetune.freeze:
        _check_fixed(config.finetune.fixed, list(base.params.get("trunk", ())))
    preprocessing = base.preprocessing
    adopted = flatten({"model": base.config.model}) | {
        "model.embedding": config.model.embedding,
        "data.image_size": config.data.image_size or max(preprocessing.height, preprocessing.width),
        "data.channels": preprocessing.channels,
        "data.standardize": preprocessing.standardize,
        "data.whiten": bool(preprocessing.whitening),
        "finetune.digest": fingerprint_of(base),
    }
    if config.finetune.freeze:
        adopted |= {
            name: f.default for name, f in COMMON_FIELDS.items() if name.startswith("augment.")
        }
    return checked_config(config, adopted)


def _check_fixed(starts: Sequence[str], layers: Sequence[str]) -> None:
    found = [start for start in starts if any(layer.startswith(start) for layer in layers)]
    if missing := [start for start in starts if start not in found]:
        raise UserError(
            f"finetune.fixed has {missing[0]!r}, but no layer's name starts so. The trunk's layers "
            f"include {listed(layers)}. Name some of those, or keep only the names that fit: "
            f"--config.finetune.fixed={','.join(found)}"
        )


def standardised_like(base: Model, dataset: Dataset) -> Dataset:
    statistics = {name: getattr(base.preprocessing, name) for name in ("mean", "std", "whitening")}
    preprocessing = dataclasses.replace(dataset.preprocessing, **statistics)
    return dataclasses.replace(dataset, preprocessing=preprocessing)


def with_base_weights(state: TrainState, base: Variables) -> TrainState:
    """The base's trunk, and its embedding where that has the same shape. The head is new."""

    def shapes(params: Mapping[str, Any]) -> Any:
        return jax.tree.map(np.shape, params.get("embedding"))

    theirs = base["params"]
    kept = ["trunk"] * ("trunk" in theirs)
    if "embedding" in theirs and shapes(theirs) == shapes(state.params):
        kept.append("embedding")
    state = dataclasses.replace(state, batch_stats=base.get("batch_stats", {}))
    return _starting_with(state, {name: theirs[name] for name in kept})


def with_fitted_head(state: TrainState, config: ConfigDict, dataset: Dataset) -> TrainState:
    """The head that best fits the embeddings which the state gives to the training images."""
    names, train = dataset.class_names, dataset.train.spread(_MOST_IMAGES_FOR_A_HEAD)
    model = Model(config, state.variables, names, dataset.preprocessing, dataset.lineage)
    logger.info("Fitting a head to the features of %s images first.", f"{len(train):,}")
    embeddings = np.concatenate([some for some, _ in model.batches(inputs_of(train))])
    head = fitted_head(embeddings, train.labels, len(names), config.train.balanced)
    return _starting_with(state, {"head": head})


def _starting_with(state: TrainState, params: Mapping[str, Any]) -> TrainState:
    state = dataclasses.replace(state, params={**state.params, **params})
    return dataclasses.replace(state, average=state.average and state.variables)


def with_features(dataset: Dataset, base: Model, config: ConfigDict) -> Dataset:
    """Adds the base trunk's features to each split. The cache keeps them for other runs."""
    splits = {name: getattr(dataset, name) for name in ("train", "validation", "test")}
    splits = {name: split for name, split in splits.items() if split}
    trunk = dataclasses.replace(base, preprocessing=dataset.preprocessing)

    def compute(folder: Path) -> None:
        total = sum(map(len, splits.values()))
        with tqdm(desc="Computing features", total=total, unit=" images", delay=1) as bar:
            for name, split in splits.items():
                with (folder / name).open("wb") as file:
                    for features in trunk.forward(split.images, {}, trunk_features):
                        file.write(features.tobytes())
                        bar.update(len(features))

    # The same weights give other features at another depth.
    key = digest_of(dataset.lineage.digest, config.finetune.digest, base.config.model.to_dict())
    folder = cache_root(config.data.cache_dir) / "features" / key
    cached_folder(folder, compute)

    def featured(name: str, split: Split) -> Split:
        features = np.memmap(folder / name, np.float32, "r").reshape(len(split), -1)
        return FeaturedSplit(split.images, split.labels, features=features)

    changes: dict[str, Any] = {name: featured(name, split) for name, split in splits.items()}
    return dataclasses.replace(dataset, **changes)
