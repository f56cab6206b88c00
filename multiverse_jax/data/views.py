"""Images at another geometry than a run's own, for augmentation and for a teacher to see."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.data.cache import cache_root, fingerprint
from multiverse_jax.data.dataset import Dataset
from multiverse_jax.data.decoding import Decoded, decode_into, decode_once
from multiverse_jax.data.image_files import expand
from multiverse_jax.data.images import stored_shape
from multiverse_jax.data.learnt import Pictures
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.sources.source import Listing, Part
from multiverse_jax.errors import explain_os_errors
from multiverse_jax.storage import AnyPath, user_path

_READ_BEFORE = "They could be read at the run's own size."


def training_views(
    dataset: Dataset, geometry: Geometry, config: ConfigDict
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of `dataset.train`, and each picture's width over height."""
    return _with_aspects(_stored_views(dataset, "train", geometry, config))


def split_pictures(dataset: Dataset, split: str, config: ConfigDict) -> Pictures:
    def at(geometry: Geometry) -> np.ndarray:
        if geometry.geometry == dataset.preprocessing.geometry:
            return getattr(dataset, split).images
        return _stored_views(dataset, split, geometry, config).splits["views"].images

    return at


def entry_pictures(data: Decoded, stored: Callable[[], Part], config: ConfigDict) -> Pictures:
    """For an entry of the cache with one split, whose images are among those of `stored`."""
    ((name, split),) = data.splits.items()

    def part() -> Part:
        return Part(stored().images, data.source_rows(name), split.labels)

    def at(geometry: Geometry) -> np.ndarray:
        if geometry.geometry == data.geometry:
            return split.images
        return _views(config, data.folder.name, part, geometry, _READ_BEFORE).splits["views"].images

    return at


@dataclasses.dataclass(frozen=True)
class Unlabelled:
    """The image files in and below a folder. Their order and digest hold wherever it is."""

    files: Sequence[str]
    digest: str

    @classmethod
    def at(cls, path: AnyPath, config: ConfigDict) -> "Unlabelled":
        with explain_os_errors(f"read the images at {path}", "Check the path."):
            user_path(path).stat()
        files = expand([path], config.cache_dir)
        return cls(files, fingerprint(files, cache_root(config.cache_dir)))

    def views(self, geometry: Geometry, config: ConfigDict) -> tuple[np.ndarray, np.ndarray]:
        """The readable images, and their aspects."""
        part = Part.whole(self.files, np.zeros(len(self.files), np.int32))
        return _with_aspects(_views(config, self.digest, lambda: part, geometry, ""))


def _stored_views(dataset: Dataset, split: str, geometry: Geometry, config: ConfigDict) -> Decoded:
    source, places = dataset.source, dataset.places[split]
    assert source

    def part() -> Part:
        images = source.listing.parts[places.stored].images
        return Part(images, places.rows, np.zeros(len(places.rows), np.int32))

    key = source.kind, source.fingerprint, places.stored, places.rows.tolist()
    return _views(config, key, part, geometry, _READ_BEFORE)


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
