"""From a config or a path to decoded, split and cached images."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from numpy.typing import ArrayLike

from multiverse_jax.data.cache import cache_root, digest_of
from multiverse_jax.data.dataset import Dataset, Lineage, Pairs, Split, Target
from multiverse_jax.data.decoded import Decoded, decode_once
from multiverse_jax.data.pairs import read_pairs
from multiverse_jax.data.planning import TRAINING_FIELDS, plan_evaluation, plan_training
from multiverse_jax.data.preprocessing import Geometry, Preprocessing
from multiverse_jax.data.sizes import choose_side
from multiverse_jax.data.sources.arrays import arrays_origin
from multiverse_jax.data.sources.locate import locate, locate_training_data
from multiverse_jax.data.sources.source import Origin
from multiverse_jax.data.survey import find_duplicates
from multiverse_jax.data.target import (
    plan_classes,
    plan_pairs,
    refuse_overlap,
    refuse_trained_images,
)
from multiverse_jax.errors import UserError
from multiverse_jax.storage import user_path

logger = logging.getLogger(__name__)


def load_dataset(config: ConfigDict, arrays: Mapping[str, np.ndarray] | None = None) -> Dataset:
    """The data that `config`, a config's data section, describes.

    `arrays` has the keys of an .npz file, and takes the place of `config.name` and `config.path`.
    """
    if config.pairs and not config.target_path:
        raise UserError("--config.data.pairs needs its images: add --config.data.target_path=DIR.")
    root = cache_root(config.cache_dir)
    origin = locate_training_data(config, root) if arrays is None else arrays_origin(arrays)
    # Located first, so that a mistyped path does not wait for the training set to be decoded.
    target_origin = locate(config.target_path, root) if config.target_path else None
    data = _decode_training(origin, config)

    held_out = target = None
    if config.tuning_classes:
        held_out = _decode_tuning(origin, data.geometry, config)
        target = _as_target(held_out)
    elif target_origin:
        held_out = _decode_target(target_origin, (), config.pairs, data.geometry, config)
        target = _as_target(held_out)
        refuse_overlap(data.class_names, target)
        refuse_trained_images(data.image_hashes("train"), held_out.image_hashes("target"))
    elif config.target_classes:
        held_out = _decode_target(origin, config.target_classes, "", data.geometry, config)
        target = _as_target(held_out)

    own_copy = arrays is not None or bool(config.path)
    shape, crop = data.geometry.image_shape, data.geometry.crop
    return Dataset(
        train=data.splits["train"],
        validation=data.splits.get("validation"),
        test=data.splits.get("test"),
        target=target,
        class_names=data.class_names,
        preprocessing=Preprocessing(*shape, crop, config.standardize, data.mean, data.std),
        digest=digest_of(data.digest, held_out and held_out.digest),
        lineage=Lineage(origin.fingerprint, data.digest, data.source_classes, own_copy),
        train_hashes=data.image_hashes("train"),
        stored_sizes=data.stored_sizes,
        duplicates=find_duplicates(data, origin),
    )


def load_held_out(data_config: ConfigDict, lineage: Lineage) -> tuple[str, Split]:
    """The test split of a model's training data, or else its validation split, and which it is."""
    if lineage.own_copy and not data_config.path:
        raise UserError("This model does not record where its data is. Give --data=PATH.")
    origin = locate_training_data(data_config, cache_root(data_config.cache_dir))
    return _held_out(origin, data_config, lineage)


def load_labelled(
    path: str | Path,
    preprocessing: Geometry,
    class_names: Sequence[str],
    data_config: ConfigDict,
    lineage: Lineage,
    train_hashes: ArrayLike = (),
) -> tuple[str, Split]:
    """The images at `path` that a model can be scored on, and the name of their split.

    Its own training data is split as it was for training. Other data without splits is "all".
    Images whose hashes are in `train_hashes` are left out.
    """
    root = cache_root(data_config.cache_dir)
    origin = locate(path, root)
    if origin.fingerprint == lineage.fingerprint:
        return _held_out(origin, data_config, lineage)
    geometry = Geometry(*preprocessing.image_shape, preprocessing.crop)
    names = list(class_names), list(lineage.class_names)
    key = "labelled", origin.kind, origin.fingerprint, vars(geometry), names
    data = decode_once(root, key, lambda: plan_evaluation(origin, geometry, *names))
    ((name, split),) = data.splits.items()
    seen = np.isin(data.image_hashes(name), np.asarray(train_hashes, np.uint64))
    if seen.all():
        raise UserError(f"The model was trained on all of {origin.name}. Give other images.")
    if seen.any():
        logger.warning("Left out %s image(s) that the model was trained on.", f"{seen.sum():,}")
        split = Split(split.images[~seen], split.labels[~seen])
    return name, split


def load_target(
    path: str | Path,
    pairs_path: str,
    preprocessing: Geometry,
    data_config: ConfigDict,
    lineage: Lineage,
    train_hashes: ArrayLike = (),
) -> Target:
    """The images at `path` for verification: those of the pairs file, if there is one.

    Of the data that the model was trained on, only its held-out classes are taken.
    """
    origin = locate(path, cache_root(data_config.cache_dir))
    trained_on = origin.fingerprint == lineage.fingerprint or (
        origin.source.named and origin.source.class_names == tuple(lineage.class_names)
    )
    if trained_on and not data_config.target_classes:
        raise UserError(
            f"The model was trained on the classes of {origin.name}, so this would not measure "
            "transfer. Give other classes, or train with --config.data.target_classes."
        )
    classes = data_config.target_classes if trained_on else ()
    decoded = _decode_target(origin, classes, pairs_path, preprocessing, data_config)
    if not trained_on:
        refuse_trained_images(np.asarray(train_hashes, np.uint64), decoded.image_hashes("target"))
    return _as_target(decoded)


def _decode_training(origin: Origin, config: ConfigDict) -> Decoded:
    settings = {field: getattr(config, field) for field in TRAINING_FIELDS}
    if config.largest_size and not config.image_size and "train" in origin.source.parts:
        # A run records the size that was chosen, and must find this entry again by it.
        settings["image_size"] = choose_side(origin.source.parts["train"].images.shapes(), config)
    key = "training", origin.kind, origin.fingerprint, settings
    return decode_once(cache_root(config.cache_dir), key, lambda: plan_training(origin, config))


def _held_out(origin: Origin, config: ConfigDict, lineage: Lineage) -> tuple[str, Split]:
    data = _decode_training(origin, config)
    if data.digest != lineage.digest:
        raise UserError(
            f"{origin.name} has changed since training, so its test split may hold images that "
            "were trained on. Give test images with --data=PATH."
        )
    for name in ("test", "validation"):
        if name in data.splits:
            return name, data.splits[name]
    raise UserError(f"The model was trained on all of {origin.name}. Give others with --data=PATH.")


def _decode_target(
    origin: Origin,
    classes: Sequence[int | str],
    pairs_path: str,
    trained: Geometry,
    config: ConfigDict,
) -> Decoded:
    root = cache_root(config.cache_dir)
    geometry = Geometry(*trained.image_shape, float(config.target_crop or trained.crop))
    key = "target", origin.kind, origin.fingerprint, vars(geometry)
    if not pairs_path:
        return decode_once(root, (key, classes), lambda: plan_classes(origin, geometry, classes))
    file = user_path(pairs_path)
    pairs, folds = read_pairs(file)
    protocol = [(pair.first, pair.second) for pair in pairs], folds.tolist()
    return decode_once(
        root, (key, protocol), lambda: plan_pairs(origin, geometry, pairs, folds, file)
    )


def _decode_tuning(origin: Origin, geometry: Geometry, config: ConfigDict) -> Decoded:
    classes = config.tuning_classes
    key = "tuning", origin.kind, origin.fingerprint, vars(geometry), classes
    return decode_once(
        cache_root(config.cache_dir), key, lambda: plan_classes(origin, geometry, classes, True)
    )


def _as_target(decoded: Decoded) -> Target:
    split = decoded.splits["target"]
    pairs = Pairs(**decoded.arrays) if decoded.arrays else None
    return Target(split.images, split.labels, decoded.class_names, pairs)
