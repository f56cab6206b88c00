"""Starting from another model: its weights, a head fitted first, and a frozen trunk's features."""

import dataclasses
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict
from tqdm.auto import tqdm

from multiverse_jax import migrations
from multiverse_jax.data.cache import cache_root, cached_folder, digest_of
from multiverse_jax.data.dataset import Dataset, Split
from multiverse_jax.errors import UserError, listed
from multiverse_jax.inference.forward import FeaturedSplit, inputs_of, trunk_features
from multiverse_jax.inference.loading import open_model, without_top
from multiverse_jax.inference.model import Model
from multiverse_jax.models.classifier import Variables, build_model
from multiverse_jax.storage import digest_arrays
from multiverse_jax.training.step import TrainState
from multiverse_jax.training.warm_start import overlaid

logger = logging.getLogger(__name__)

_MOST_IMAGES_FOR_A_HEAD = 10_000
# On standardised embeddings, against a loss that is summed over the images.
_WEIGHT_DECAY = 100
# Otherwise a feature that is nearly constant in training would get an enormous weight.
_LEAST_RELATIVE_SPREAD = 0.1


def load_base(config: ConfigDict) -> Model | None:
    """A base with a trunk of the user's gets its class from the config's `model.name`."""
    finetune = config.finetune
    if name := finetune.model or finetune.warm_start:
        base = open_model(name, config.model.name).averaged()
        if finetune.model:
            return without_top(base)
        # Copies must start orthogonal, so they cannot all start as the base's one layer.
        if base.config.model.name == config.model.name and not build_model(config, 1).trunk.copies:
            return base
    lost = finetune.digest and not finetune.warm_start
    if lost or finetune.freeze or finetune.fixed or finetune.keep_statistics:
        remedy = " To start from nothing, add --config.finetune.digest=" if lost else ""
        raise UserError(
            f"Fine-tuning needs a model to start from: --config.finetune.model=MODEL.{remedy}"
        )
    return None


def base_digest(model: Model) -> str:
    """Stands for a model's weights and input in a run's identity, wherever its file is."""
    # A run reads its images by its own setting for colour profiles.
    given = {k: value for k, value in vars(model.preprocessing).items() if k != "colour_profiles"}
    return digest_arrays(_weights(model), digest_of(given))[:16]


def former_base_digest(model: Model) -> str:
    return migrations.base_digest(_weights(model), vars(model.preprocessing))


def _weights(model: Model) -> dict[str, np.ndarray]:
    return traverse_util.flatten_dict(dict(model.variables), sep="/")


def check_fixed(starts: Sequence[str], base: Model) -> None:
    layers = list(base.params.get("trunk", ()))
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


def with_base_weights(state: TrainState, base: Variables, warm: bool = False) -> TrainState:
    """The base's trunk, and its embedding where that has the same shape. The head is new.

    For a `warm` start, the state's own shapes count.
    """
    base = overlaid(state.variables, base) if warm else base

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
    head = fitted_head(embeddings, train.labels, len(names), config.train.balanced is True)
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
    images = dataset.lineage.digest, dataset.lineage.unscored
    key = digest_of(images, config.finetune.digest, base.config.model.to_dict())
    folder = cache_root(config.data.cache_dir) / "features" / key
    cached_folder(folder, compute)

    def featured(name: str, split: Split) -> Split:
        features = np.memmap(folder / name, np.float32, "r").reshape(len(split), -1)
        return FeaturedSplit(split.images, split.labels, groups=split.groups, features=features)

    changes: dict[str, Any] = {name: featured(name, split) for name, split in splits.items()}
    return dataclasses.replace(dataset, **changes)


def fitted_head(
    embeddings: np.ndarray, labels: np.ndarray, num_classes: int, balanced: bool
) -> dict[str, np.ndarray]:
    """The weights of a logistic regression, shaped as those of a head with one copy.

    Under a head that knows nothing, the first gradients would spoil the features of a pretrained
    trunk (Kumar et al. 2022).
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    mean, spread = embeddings.mean(axis=0), embeddings.std(axis=0)
    spread = np.maximum(spread, _LEAST_RELATIVE_SPREAD * spread.mean() or 1)
    # Smaller inputs need larger weights, so this sets the decay, whose argument is being renamed.
    spread = spread * _WEIGHT_DECAY**0.5
    regression = LogisticRegression(tol=1e-5, class_weight="balanced" if balanced else None)
    with warnings.catch_warnings():
        # It is only a start. With few images a class, scikit-learn also suspects a regression.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        regression.fit((embeddings - mean) / spread, labels)
    kernel, bias = np.zeros((len(mean), num_classes), np.float32), np.zeros(num_classes, np.float32)
    # Of two classes, only the second gets weights.
    columns = regression.classes_[-len(regression.coef_) :]
    kernel[:, columns] = (regression.coef_ / spread).T
    bias[columns] = regression.intercept_ - mean @ kernel[:, columns]
    return {"kernel": kernel[None], "bias": bias[None]}
