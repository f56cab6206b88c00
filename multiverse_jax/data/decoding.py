"""Decoding a listing into the cache: an .npy file a split, written in chunks and then mapped."""

import dataclasses
import hashlib
import logging
import math
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from multiverse_jax.data.cache import CACHE_REMEDY, cached_folder, digest_of
from multiverse_jax.data.dataset import Split
from multiverse_jax.data.images import Problems, decode_images, list_problems, readable_formats
from multiverse_jax.data.learnt import Learnt, Marks, hashes_of, sketches_of
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.sources.source import Listing, Part
from multiverse_jax.errors import UserError

# Raise this whenever the same files and settings would decode or split differently.
_FORMAT = 11
_CHUNK_BYTES = 8 << 20
# Large photos are slow to decode, and the progress bar should move.
_CHUNK_IMAGES = 256

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Decoded:
    """An entry of the cache. `facts` are what `decode_into` returned, and what was added to it."""

    folder: Path
    splits: Mapping[str, Split]
    class_names: tuple[str, ...]
    geometry: Geometry
    digest: str
    facts: Mapping[str, Any]

    def array(self, name: str) -> np.ndarray:
        return np.load(self.folder / f"{name}.npy")

    def image_hashes(self, split: str) -> np.ndarray:
        """64 bits for each image, to find identical ones without reading them."""
        return self.array(f"{split}-hashes")

    @property
    def learnt(self) -> Learnt:
        """What a model learns from the training split."""
        things = self.splits["train"].group_numbers
        marks = Marks(self.image_hashes("train"), self.array("train-sketches"), things)
        return Learnt.marked(self.geometry, marks)

    def source_rows(self, split: str) -> np.ndarray:
        """Where each image is in the part of the source that it came from."""
        return self.array(f"{split}-rows")


def entry_name(key: Any) -> str:
    """For an entry of the cache that depends on how images are split and decoded."""
    return digest_of(_FORMAT, readable_formats(), key)


def decode_once(root: Path, key: Any, decode: Callable[[Path], Mapping[str, Any]]) -> Decoded:
    """Opens the entry for `key`. Only if there is none is `decode` given a folder to fill."""
    folder = root / "decoded" / entry_name(key)
    facts = cached_folder(folder, decode)
    for warning in facts["warnings"]:
        logger.warning("%s.", warning)
    if facts["damaged"]:
        logger.warning("Left out %s", list_problems(facts["damaged"]))
    splits = {name: _stored_split(folder, name) for name in facts["splits"]}
    names, geometry = tuple(facts["class_names"]), Geometry(**facts["geometry"])
    return Decoded(folder, splits, names, geometry, facts["digest"], facts)


def _stored_split(folder: Path, name: str) -> Split:
    images = np.load(folder / f"{name}-images.npy", mmap_mode="r")
    groups = np.load(file) if (file := folder / f"{name}-groups.npy").exists() else None
    return Split(images, np.load(folder / f"{name}-labels.npy"), groups=groups)


def decode_into(
    folder: Path, listing: Listing, geometry: Geometry, if_damaged: str = "", **arrays: np.ndarray
) -> dict[str, Any]:
    """Writes the images and `arrays`. Returns facts, such as the training images' mean and std.

    `if_damaged` is the remedy to name if images cannot be read. Without one they are left out.
    """
    shape = geometry.image_shape
    needed = math.prod(shape) * sum(len(part.rows) for part in listing.parts.values())
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"The decoded images need {needed / 1e9:.1f} GB at {shape[0]}×{shape[1]} pixels "
            f"(--config.data.image_size), and {folder.parent} has {free / 1e9:.1f} GB free. "
            f"{CACHE_REMEDY}"
        )
    histogram = np.zeros((geometry.channels, 256), np.int64)
    damaged: list[str] = []
    for name, split in listing.parts.items():
        counted = histogram if name == "train" else None
        hashes, problems = _write_images(name, split, geometry, folder, counted)
        kept = split.take(np.delete(np.arange(len(split.rows)), list(problems)))
        arrays |= {f"{name}-hashes": hashes, f"{name}-labels": kept.labels.astype(np.int32)}
        np.save(folder / f"{name}-rows.npy", kept.rows)
        if kept.groups is not None:
            np.save(folder / f"{name}-groups.npy", kept.groups[kept.rows])
        damaged += problems.values()
    if damaged and if_damaged:
        raise UserError(f"Cannot read {list_problems(damaged)}\n{if_damaged}")
    splits = [name for name in listing.parts if len(arrays[f"{name}-labels"])]
    if not splits or ("train" in listing.parts and len(np.unique(arrays["train-labels"])) < 2):
        left = "under two classes to train on" if "train" in listing.parts else "none to use"
        cause = f"Cannot read {list_problems(damaged)}\nThat" if damaged else "data.train_limit"
        raise UserError(f"{cause} leaves {left}.")
    if "train" in splits:
        train = np.load(folder / "train-images.npy", mmap_mode="r")
        np.save(folder / "train-sketches.npy", sketches_of(train))
    content = {}
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
        content[name] = hashlib.sha256(array.tobytes()).hexdigest()

    levels = np.arange(256) / 255
    shares = histogram / max(1, histogram[0].sum())
    mean = (shares * levels).sum(axis=1)
    std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(axis=1))
    return {
        "splits": splits,
        "class_names": listing.class_names,
        "geometry": vars(geometry),
        "warnings": listing.warnings,
        "damaged": damaged,
        "mean": mean.tolist(),
        "std": std.tolist(),
        "digest": digest_of(content, shape, listing.class_names),
    }


def _write_images(
    name: str, split: Part, geometry: Geometry, folder: Path, histogram: np.ndarray | None
) -> tuple[np.ndarray, Problems]:
    """Writes the readable images, adds their levels to `histogram`, and returns their hashes."""
    count = len(split.rows)
    step = np.clip(_CHUNK_BYTES // math.prod(geometry.image_shape), 16, _CHUNK_IMAGES)
    header = {"descr": "|u1", "fortran_order": False, "shape": (count, *geometry.image_shape)}
    hashes = bytearray()
    problems: Problems = {}
    # Plain writes: through a memory map, a full disk would kill the process with SIGBUS.
    with (
        (folder / f"{name}-images.npy").open("wb") as file,
        tqdm(desc=f"Decoding {name}", total=count, unit=" images", delay=2, leave=False) as bar,
    ):
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, count, step):
            rows = split.rows[start : start + step].tolist()
            images, failed = decode_images([split.images[row] for row in rows], geometry)
            problems |= {start + row: text for row, text in failed.items()}
            images = np.ascontiguousarray(np.delete(images, list(failed), axis=0))
            file.write(images.tobytes())
            hashes += hashes_of(images).tobytes()
            if histogram is not None:
                for channel, counts in enumerate(histogram):
                    counts += np.bincount(images[..., channel].ravel(), minlength=256)
            bar.update(len(rows))
        # NumPy pads a header so that its length does not depend on the number of rows.
        file.seek(0)
        shape = (count - len(problems), *geometry.image_shape)
        np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
    return np.frombuffer(hashes, "<u8"), problems
