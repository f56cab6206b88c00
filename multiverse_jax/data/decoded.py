"""Decoded splits in the cache: one .npy file each, written in chunks and read by memory map."""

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
from multiverse_jax.data.images import Problems, list_problems, readable_formats
from multiverse_jax.data.preprocessing import Geometry
from multiverse_jax.data.sources.source import Images
from multiverse_jax.errors import UserError

# Raise this whenever the same files and settings would decode or split differently.
_FORMAT = 4
_CHUNK_BYTES = 8 << 20
# Large photos are slow to decode, and the progress bar should move.
_CHUNK_IMAGES = 256

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Selection:
    """Some rows of a source's images, with the labels that they are to have."""

    images: Images
    rows: np.ndarray
    labels: np.ndarray

    def take(self, chosen: np.ndarray) -> "Selection":
        return Selection(self.images, self.rows[chosen], self.labels[chosen])


@dataclasses.dataclass(frozen=True)
class DecodePlan:
    """What to decode.

    Attributes:
        arrays: Small extras that are stored alongside.
        if_damaged: The remedy to name if images cannot be read. Without one they are left out.
    """

    splits: Mapping[str, Selection]
    class_names: tuple[str, ...]
    geometry: Geometry
    arrays: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    source_classes: tuple[str, ...] = ()
    stored_sizes: str = ""
    if_damaged: str = ""


@dataclasses.dataclass(frozen=True)
class Decoded:
    """A plan that has been carried out. `mean` and `std` are those of its "train" split."""

    splits: Mapping[str, Split]
    class_names: tuple[str, ...]
    geometry: Geometry
    arrays: Mapping[str, np.ndarray]
    source_classes: tuple[str, ...]
    stored_sizes: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    digest: str
    folder: Path

    def image_hashes(self, split: str) -> np.ndarray:
        """64 bits for each image, to find identical ones without reading them."""
        return np.load(self.folder / f"{split}-hashes.npy")

    def source_rows(self, split: str) -> np.ndarray:
        """Where each image is in the part of the source that it came from."""
        return np.load(self.folder / f"{split}-rows.npy")


def decode_once(root: Path, key: Any, plan: Callable[[], DecodePlan]) -> Decoded:
    """Opens the cache entry for `key`. Only if there is none is `plan` called and decoded."""
    folder = root / "decoded" / digest_of(_FORMAT, readable_formats(), key)
    about = cached_folder(folder, lambda partial: _write(plan(), partial))
    if about["damaged"]:
        logger.warning("Left out %s", list_problems(about["damaged"]))
    splits = {
        name: Split(
            np.load(folder / f"{name}-images.npy", mmap_mode="r"),
            np.load(folder / f"{name}-labels.npy"),
        )
        for name in about["splits"]
    }
    return Decoded(
        splits=splits,
        class_names=tuple(about["class_names"]),
        geometry=Geometry(*about["geometry"]),
        arrays={name: np.load(folder / f"{name}.npy") for name in about["arrays"]},
        source_classes=tuple(about["source_classes"]),
        stored_sizes=about["stored_sizes"],
        mean=tuple(about["mean"]),
        std=tuple(about["std"]),
        digest=about["digest"],
        folder=folder,
    )


def _write(plan: DecodePlan, folder: Path) -> dict[str, Any]:
    shape = plan.geometry.image_shape
    needed = math.prod(shape) * sum(len(split.rows) for split in plan.splits.values())
    if needed > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"The decoded images need {needed / 1e9:.1f} GB at {shape[0]}×{shape[1]} pixels "
            f"(--config.data.image_size), and {folder.parent} has {free / 1e9:.1f} GB free. "
            f"{CACHE_REMEDY}"
        )
    arrays = dict(plan.arrays)
    histogram = np.zeros((plan.geometry.channels, 256), np.int64)
    damaged: list[str] = []
    for name, split in plan.splits.items():
        counted = histogram if name == "train" else None
        hashes, problems = _write_images(name, split, plan.geometry, folder, counted)
        kept = split.take(np.delete(np.arange(len(split.rows)), list(problems)))
        arrays |= {f"{name}-hashes": hashes, f"{name}-labels": kept.labels.astype(np.int32)}
        np.save(folder / f"{name}-rows.npy", kept.rows)
        damaged += problems.values()
    if damaged and plan.if_damaged:
        raise UserError(f"Cannot read {list_problems(damaged)}\n{plan.if_damaged}")
    splits = [name for name in plan.splits if len(arrays[f"{name}-labels"])]
    if not splits or ("train" in plan.splits and len(np.unique(arrays["train-labels"])) < 2):
        left = "under two classes to train on" if "train" in plan.splits else "none to use"
        cause = f"Cannot read {list_problems(damaged)}\nThat" if damaged else "data.train_limit"
        raise UserError(f"{cause} leaves {left}.")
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
        "class_names": plan.class_names,
        "geometry": [*shape, plan.geometry.crop],
        "arrays": list(plan.arrays),
        "source_classes": plan.source_classes,
        "stored_sizes": plan.stored_sizes,
        "damaged": damaged,
        "mean": mean.tolist(),
        "std": std.tolist(),
        "digest": digest_of(content, shape, plan.class_names),
    }


def _write_images(
    name: str, split: Selection, geometry: Geometry, folder: Path, histogram: np.ndarray | None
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
            rows = split.rows[start : start + step]
            images, failed = split.images.read(rows, geometry)
            problems |= {start + row: text for row, text in failed.items()}
            images = np.ascontiguousarray(np.delete(images, list(failed), axis=0))
            file.write(images.tobytes())
            hashes += b"".join(hashlib.sha256(image.data).digest()[:8] for image in images)
            if histogram is not None:
                for channel, counts in enumerate(histogram):
                    counts += np.bincount(images[..., channel].ravel(), minlength=256)
            bar.update(len(rows))
        # NumPy pads a header so that its length does not depend on the number of rows.
        file.seek(0)
        shape = (count - len(problems), *geometry.image_shape)
        np.lib.format.write_array_header_1_0(file, header | {"shape": shape})
    return np.frombuffer(hashes, "<u8"), problems
