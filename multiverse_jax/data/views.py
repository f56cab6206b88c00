"""Images at another geometry than a run's own, for augmentation and for a teacher to see."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.cache import cache_root, fingerprint
from multiverse_jax.data.dataset import Places
from multiverse_jax.data.decoding import Decoded, decode_into, decode_once
from multiverse_jax.data.entries import training_entry
from multiverse_jax.data.image_files import expand
from multiverse_jax.data.images import stored_shape
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.sources.arrays import arrays_source
from multiverse_jax.data.sources.locate import locate_training_data
from multiverse_jax.data.sources.source import Listing, Part, Source
from multiverse_jax.errors import explain_os_errors
from multiverse_jax.storage import AnyPath, user_path


def training_views(
    config: ConfigDict, arrays: Mapping[str, Any] | None, geometry: Geometry
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `load_dataset(config, arrays).train`, and each picture's width over height."""
    with _unrepeated():
        source = _source(config, arrays)
        places = Places("train", training_entry(source, config).source_rows("train"))
    return _with_aspects(_stored_views(config, source, places, geometry))


def hashes_at(
    config: ConfigDict, arrays: Mapping[str, Any] | None, places: Places, geometry: Geometry
) -> np.ndarray:
    """The hashes that a split's images would have among the training images of that geometry."""
    with _unrepeated():
        source = _source(config, arrays)
    return _stored_views(config, source, places, geometry).image_hashes("views")


def unlabelled_views(
    path: AnyPath, geometry: Geometry, config: ConfigDict
) -> tuple[np.ndarray, np.ndarray, str]:
    """The readable images in and below a folder, their aspects, and a digest of the files.

    Neither the order nor the digest depends on the geometry, or on where the folder is.
    """
    with explain_os_errors(f"read the images at {path}", "Check the path."):
        user_path(path).stat()
    files = expand([path])
    digest = fingerprint(files, cache_root(config.cache_dir))
    part = Part.whole(files, np.zeros(len(files), np.int32))
    return *_with_aspects(_views(config, digest, lambda: part, geometry, "")), digest


def _source(config: ConfigDict, arrays: Mapping[str, Any] | None) -> Source:
    return locate_training_data(config) if arrays is None else arrays_source(arrays)


def _stored_views(
    config: ConfigDict, source: Source, places: Places, geometry: Geometry
) -> Decoded:
    def part() -> Part:
        images = source.listing.parts[places.stored].images
        return Part(images, places.rows, np.zeros(len(places.rows), np.int32))

    other_part = () if places.stored == "train" else (places.stored,)
    key = source.kind, source.fingerprint, places.rows.tolist(), *other_part
    return _views(config, key, part, geometry, "They could be read at the run's own size.")


def _views(
    config: ConfigDict, key: Any, part: Callable[[], Part], geometry: Geometry, if_damaged: str
) -> Decoded:
    def decode(folder: Path) -> dict[str, Any]:
        chosen = part()
        facts = decode_into(folder, Listing({"views": chosen}, ()), geometry.geometry, if_damaged)
        readable = np.load(folder / "views-rows.npy").tolist()
        shapes = np.array([stored_shape(chosen.images[row]) for row in readable])
        np.save(folder / "aspects.npy", (shapes[:, 1] / shapes[:, 0]).astype(np.float32))
        return facts

    root = cache_root(config.cache_dir)
    return decode_once(root, ("views", key, vars(geometry.geometry)), decode)


def _with_aspects(decoded: Decoded) -> tuple[np.ndarray, np.ndarray]:
    return decoded.splits["views"].images, decoded.array("aspects")


@contextlib.contextmanager
def _unrepeated() -> Iterator[None]:
    """Loading the data set has told how it was read."""
    logger = logging.getLogger("multiverse_jax.data")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
