"""From a config or a path to decoded, split and cached images."""

import copy
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data import survey
from multiverse_jax.data.augmentation import oriented_names
from multiverse_jax.data.cache import cache_root, digest_of
from multiverse_jax.data.dataset import Dataset, Lineage, Pairs, Places, Split, Target
from multiverse_jax.data.decoding import Decoded, decode_into, decode_once
from multiverse_jax.data.findings import find_duplicates
from multiverse_jax.data.grouping import grouping_key, part_paths
from multiverse_jax.data.learnt import Learnt
from multiverse_jax.data.preprocessing import Geometry, Preprocessing
from multiverse_jax.data.sources.arrays import arrays_source
from multiverse_jax.data.sources.locate import locate, locate_training_data
from multiverse_jax.data.sources.source import Part, Source
from multiverse_jax.data.splitting import (
    evaluation_part,
    split_for_evaluation,
    split_for_training,
    splitting_key,
)
from multiverse_jax.data.target import (
    read_pairs,
    refuse_overlap,
    target_of_classes,
    target_of_pairs,
    unlearnt_target,
)
from multiverse_jax.data.views import entry_pictures
from multiverse_jax.errors import UserError
from multiverse_jax.storage import AnyPath, user_path

logger = logging.getLogger(__name__)

# A path, or arrays under the keys of an .npz file.
Data = AnyPath | Mapping[str, Any]
_NOTHING = Learnt()


def training_source(config: ConfigDict, arrays: Mapping[str, Any] | None = None) -> Source:
    """`arrays` has the keys of an .npz file, and takes the place of the data's name and path."""
    if config.pairs and not config.target_path:
        raise UserError("--config.data.pairs needs its images: add --config.data.target_path=DIR.")
    return (
        locate_training_data(config)
        if arrays is None
        else arrays_source(arrays, config.merge_spellings)
    )


def load_dataset(config: ConfigDict, arrays: Mapping[str, Any] | None = None) -> Dataset:
    """The data that a config's data section describes, outside a run and so without `resolve`."""
    source = training_source(config, arrays)
    found = survey.survey_of(source, config)
    return decode_dataset(source, survey.with_input_chosen(config, found.shapes, found.levels))


def decode_dataset(source: Source, config: ConfigDict) -> Dataset:
    """`config` is the data section of a resolved config."""
    # Located first, so that a mistyped path does not wait for the training set to be decoded.
    target_source = locate(config.target_path, config) if config.target_path else None
    data = training_entry(source, config)

    held_out, target, learnt = None, None, data.learnt
    if config.tuning_classes:
        held_out = tuning_entry(source, data.geometry, config)
        target = _as_target(held_out, source, config, "train")
    elif target_source:
        held_out = target_entry(target_source, (), config.pairs, data.geometry, config)
        target = _as_target(held_out, target_source, config)
        refuse_overlap(data.class_names, target)
        target = unlearnt_target(target, learnt)
    elif config.target_classes:
        held_out = target_entry(source, config.target_classes, "", data.geometry, config)
        target = _as_target(held_out, source, config)

    own_copy = source.kind == "arrays" or bool(config.path)
    places = places_in(data, source)
    statistics = {"mean": data.facts["mean"], "std": data.facts["std"]}
    preprocessing = Preprocessing(
        **vars(data.geometry), standardize=config.standardize, **statistics
    )
    if config.whiten:
        preprocessing = preprocessing.whitened(data.splits["train"].images)
    return Dataset(
        train=data.splits["train"],
        validation=data.splits.get("validation"),
        test=data.splits.get("test"),
        target=target,
        class_names=oriented_names(
            data.class_names, config.orientations, data.splits["train"].images.shape[1:]
        ),
        preprocessing=preprocessing,
        digest=digest_of(data.digest, held_out and held_out.digest),
        lineage=Lineage(
            source.fingerprint, data.digest, tuple(data.facts["source_classes"]), own_copy
        ),
        learnt=learnt,
        stored_sizes=data.facts["stored_sizes"],
        warnings=(*data.facts["losses"], *data.facts["cautions"], *find_duplicates(data, places)),
        notes=tuple(data.facts["notes"]),
        places=places,
        # A copy lacks the listing, which holds the images themselves unless they are files.
        source=source if data.facts["has_paths"] else dataclasses.replace(source),
    )


def load_held_out(data_config: ConfigDict, lineage: Lineage) -> tuple[str, Split, int]:
    """The test split of a model's training data, or else its validation split, as below."""
    if lineage.own_copy and not data_config.path:
        raise UserError("This model does not record where its data is. Give --data=PATH.")
    source = locate_training_data(data_config)
    return _held_out(source, data_config, lineage)


def load_labelled(
    path: Data,
    preprocessing: Geometry,
    class_names: Sequence[str],
    data_config: ConfigDict,
    lineage: Lineage,
    learnt: Learnt = _NOTHING,
) -> tuple[str, Split, int]:
    """The name of the split at `path` that a model can be scored on, its images, and how many
    others the model has `learnt`.

    Its own training data is split as it was for training. Other data without splits is "all".
    """
    source = locate(path, data_config)
    if source.fingerprint == lineage.fingerprint:
        return _held_out(source, data_config, lineage)
    data = labelled_entry(source, preprocessing, class_names, lineage.class_names, data_config)
    ((name, split),) = data.splits.items()
    pictures = entry_pictures(data, lambda: evaluation_part(source), data_config)
    if (seen := split.with_relatives(learnt.among(pictures, len(split)))).all():
        raise UserError(f"The model was trained on all of {source.name}. Give other images.")
    return _without(name, split, seen)


def _without(name: str, split: Split, learnt: np.ndarray) -> tuple[str, Split, int]:
    if not (count := int(learnt.sum())):
        return name, split, 0
    logger.warning("Left out %s learnt image(s), relatives included.", f"{count:,}")
    return name, split.take(~learnt), count


def load_target(
    path: Data,
    pairs_path: str,
    preprocessing: Geometry,
    data_config: ConfigDict,
    lineage: Lineage,
    learnt: Learnt = _NOTHING,
) -> Target:
    """The images at `path` for verification: those of the pairs file, if there is one.

    Of the data that the model was trained on, only its held-out classes are taken.
    """
    source = locate(path, data_config)
    trained_on = source.fingerprint == lineage.fingerprint or (
        source.listing.named and source.listing.class_names == tuple(lineage.class_names)
    )
    if trained_on and not data_config.target_classes:
        raise UserError(
            f"The model was trained on the classes of {source.name}, so this would not measure "
            "transfer. Give other classes, or train with --config.data.target_classes."
        )
    classes = data_config.target_classes if trained_on else ()
    decoded = target_entry(source, classes, pairs_path, preprocessing, data_config)
    target = _as_target(decoded, source, data_config)
    # Its own data's classes were held out whole, and were checked before training.
    return target if trained_on else unlearnt_target(target, learnt)


def _held_out(source: Source, config: ConfigDict, lineage: Lineage) -> tuple[str, Split, int]:
    data = training_entry(source, config)
    if data.digest != lineage.digest:
        raise UserError(
            f"{source.name} has changed since training, so its test split may hold images that "
            "were trained on. Give test images with --data=PATH."
        )
    for name in ("test", "validation"):
        if name in data.splits:
            unscored = np.isin(data.image_hashes(name), np.array(lineage.unscored, np.uint64))
            return _without(name, data.splits[name], unscored)
    raise UserError(f"The model was trained on all of {source.name}. Give others with --data=PATH.")


def _as_target(decoded: Decoded, source: Source, config: ConfigDict, stored: str = "") -> Target:
    """Its images are of the source's split `stored`, or by default of the one that is scored."""
    # A copy lacks the listing, which may hold all the images.
    unread = dataclasses.replace(source)

    def part() -> Part:
        return unread.listing.parts[stored] if stored else evaluation_part(unread)

    split = decoded.splits["target"]
    arrays = map(decoded.array, ("first", "second", "same", "folds"))
    pairs = Pairs(*arrays) if decoded.facts.get("pairs") else None
    pictures = entry_pictures(decoded, part, config)
    return Target(split.images, split.labels, decoded.class_names, pairs, pictures)


def training_entry(source: Source, config: ConfigDict) -> Decoded:
    geometry = survey.geometry_of(config)

    def decode(folder: Path) -> dict[str, Any]:
        listing = split_for_training(source, config)
        images = listing.parts["train"].images
        shapes = survey.stored_shapes(images)
        remedy = "Mend or remove them, or leave them out with --config.data.skip_damaged=True."
        facts = decode_into(folder, listing, geometry, "" if config.skip_damaged else remedy)
        return facts | {
            "source_classes": source.listing.class_names,
            "stored_splits": list(source.listing.parts),
            "has_paths": any(part_paths(part) for part in source.listing.parts.values()),
            "stored_sizes": survey.describe_sizes(shapes),
            "losses": survey.losses(images, shapes, geometry),
            "notes": listing.found,
            "cautions": listing.cautions,
        }

    splitting = splitting_key(source, config)
    return _entry(source, config, ("training", vars(geometry), splitting), decode)


def places_in(data: Decoded, source: Source) -> dict[str, Places]:
    """For each split of a training entry. A source without files is not read again for this."""
    stored = {s: s if s in data.facts["stored_splits"] else "train" for s in data.splits}
    parts = source.listing.parts if data.facts["has_paths"] else {}
    paths = {name: part_paths(part) for name, part in parts.items()}
    return {s: Places(name, data.source_rows(s), paths.get(name, ())) for s, name in stored.items()}


def labelled_entry(
    source: Source,
    trained: Geometry,
    class_names: Sequence[str],
    source_classes: Sequence[str],
    config: ConfigDict,
) -> Decoded:
    geometry, names = trained.geometry, (list(class_names), list(source_classes))
    # Groups decide no split here, only the interval, so how the model was trained does not matter.
    config = copy.deepcopy(config)
    config.grouping = True

    def decode(folder: Path) -> dict[str, Any]:
        return decode_into(folder, split_for_evaluation(source, *names, config), geometry)

    key = "labelled", vars(geometry), names, grouping_key(source, config)
    return _entry(source, config, key, decode)


def tuning_entry(source: Source, geometry: Geometry, config: ConfigDict) -> Decoded:
    classes = config.tuning_classes

    def decode(folder: Path) -> dict[str, Any]:
        return decode_into(folder, target_of_classes(source, classes, tuning=True), geometry)

    return _entry(source, config, ("tuning", vars(geometry), classes), decode)


def target_entry(
    source: Source,
    classes: Sequence[int | str],
    pairs_path: str,
    trained: Geometry,
    config: ConfigDict,
) -> Decoded:
    geometry = dataclasses.replace(trained.geometry, crop=float(config.target_crop or trained.crop))

    def decode_classes(folder: Path) -> dict[str, Any]:
        return decode_into(folder, target_of_classes(source, classes), geometry)

    if not pairs_path:
        return _entry(source, config, ("target", vars(geometry), classes), decode_classes)
    pairs, folds = read_pairs(file := user_path(pairs_path))

    def decode_pairs(folder: Path) -> dict[str, Any]:
        listing, arrays = target_of_pairs(source, pairs, file)
        remedy = "Restore them: leaving their pairs out would shift the folds."
        facts = decode_into(folder, listing, geometry, remedy, folds=folds, **arrays)
        return facts | {"pairs": len(pairs)}

    protocol = [(pair.first, pair.second) for pair in pairs], folds.tolist()
    return _entry(source, config, ("pairs", vars(geometry), protocol), decode_pairs)


def _entry(source: Source, config: ConfigDict, key: Any, decode: Callable[[Path], Any]) -> Decoded:
    return decode_once(cache_root(config.cache_dir), (source.kind, source.fingerprint, key), decode)
