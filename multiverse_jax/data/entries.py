"""From a source to its entry in the cache: the key, and the split and decode that fill it."""

import dataclasses
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.data import sizes
from multiverse_jax.data.cache import cache_root
from multiverse_jax.data.dataset import Places
from multiverse_jax.data.decoding import Decoded, decode_into, decode_once
from multiverse_jax.data.pairs import read_pairs
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.sources.source import Part, Source
from multiverse_jax.data.splitting import split_for_evaluation, split_for_training
from multiverse_jax.data.target import target_of_classes, target_of_pairs
from multiverse_jax.storage import user_path

# The fields that choose and shape the training images, and so the ones that key their entry.
_TRAINING_FIELDS = (
    *("name", "skip_damaged", "validation_fraction", "test_fraction", "train_limit"),
    *("target_classes", "tuning_classes", "image_size", "channels", "crop", "fit", "pixel_range"),
)


def training_entry(source: Source, config: ConfigDict) -> Decoded:
    settings = {field: config[field] for field in _TRAINING_FIELDS}
    if config.largest_size and not config.image_size and "train" in source.listing.parts:
        # A run records the size that was chosen, and must find this entry again by it.
        shapes = sizes.stored_shapes(source.listing.parts["train"].images)
        settings["image_size"] = sizes.choose_side(shapes, config)

    def decode(folder: Path) -> dict[str, Any]:
        listing = split_for_training(source, config)
        images = listing.parts["train"].images
        shapes = sizes.stored_shapes(images)
        geometry = sizes.choose_geometry(shapes, config)
        remedy = "Mend or remove them, or leave them out with --config.data.skip_damaged=True."
        facts = decode_into(folder, listing, geometry, "" if config.skip_damaged else remedy)
        losses = *sizes.cropping_warnings(shapes, geometry), *sizes.range_warnings(images, geometry)
        return facts | {
            "source_classes": source.listing.class_names,
            "stored_splits": list(source.listing.parts),
            "has_paths": any(_paths(part) for part in source.listing.parts.values()),
            "stored_sizes": sizes.describe_sizes(shapes),
            "losses": losses,
        }

    return _entry(source, config, ("training", settings), decode)


def places_in(data: Decoded, source: Source) -> dict[str, Places]:
    """For each split of a training entry. A source without files is not read again for this."""
    stored = {s: s if s in data.facts["stored_splits"] else "train" for s in data.splits}
    parts = source.listing.parts if data.facts["has_paths"] else {}
    paths = {name: _paths(part) for name, part in parts.items()}
    return {s: Places(name, data.source_rows(s), paths.get(name, ())) for s, name in stored.items()}


def _paths(part: Part) -> list[str]:
    """Empty unless some of the images are files. Only a list can hold those."""
    images = part.images if isinstance(part.images, list) else ()
    paths = [os.fspath(image) if isinstance(image, str | os.PathLike) else "" for image in images]
    return paths if any(paths) else []


def labelled_entry(
    source: Source,
    trained: Geometry,
    class_names: Sequence[str],
    source_classes: Sequence[str],
    config: ConfigDict,
) -> Decoded:
    geometry, names = trained.geometry, (list(class_names), list(source_classes))

    def decode(folder: Path) -> dict[str, Any]:
        return decode_into(folder, split_for_evaluation(source, *names), geometry)

    return _entry(source, config, ("labelled", vars(geometry), names), decode)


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
