"""All that is known about what earlier releases stored. Other modules only call it.

Each function takes plain data, as it was read from a file, and gives it as it would be written
today. The values here describe stored runs, so they never change, whatever the defaults become.
"""

import contextlib
import hashlib
import json
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiverse_jax.storage import digest_arrays

# What a stored config means if it lacks the field. Up to release 0.2.0 these were the defaults,
# which a run's identity left out.
_EVERY_RELEASE_STORED = {
    "name": "run",
    "seed": 0,
    "data.name": "digits",
    "data.path": "",
    "data.cache_dir": "",
    "data.extra": False,
    "data.skip_damaged": False,
    "data.validation_fraction": 0.1,
    "data.test_fraction": 0.2,
    "data.train_limit": 0,
    "data.image_size": 0,
    "data.largest_size": 0,
    "data.channels": 0,
    "data.crop": 1.0,
    "data.standardize": "channel",
    "data.target_classes": (),
    "data.tuning_classes": (),
    "data.target_path": "",
    "data.target_crop": 0.0,
    "data.pairs": "",
    "augment.flip": False,
    "augment.shift": 0,
    "model.name": "recursive",
    "head.cosine_scale": 0.0,
    "finetune.model": "",
    "finetune.digest": "",
    "finetune.freeze": False,
    "multiverse.copies": 1,
    "multiverse.penalty": 3e-3,
    "multiverse.at": ("head",),
    "multiverse.scale_head_rate": True,
    "multiverse.divide_decay": "head",
    "train.epochs": 20,
    "train.steps": 0,
    "train.batch_size": 128,
    "train.balanced": False,
    "train.learning_rate": 0.128,
    "train.schedule": "linear",
    "train.warmup_steps": 300,
    "train.momentum": 0.9,
    "train.muon_rate": 0.0,
    "train.label_smoothing": 0.0,
    "train.clip_norm": 1.0,
    "train.weight_decay": 0.0,
    "train.precision": "float32",
    "train.convolution": "auto",
    "train.feed": "auto",
    "train.checkpoint_every": 1000,
    "train.log_every": 50,
}
_ADDED = {
    # In 0.2.0.
    "data.path_column": "",
    "data.label_column": "",
    "data.split_column": "",
    "data.image_folder": "",
    "data.class_depth": 0,
    "data.full_class_names": False,
    "data.fit": "crop",
    "data.pixel_range": (0, 65535),
    "data.whiten": False,
    "data.orientations": 1,
    "augment.resized_crop": 0.0,
    "augment.rotate": 0.0,
    "augment.distort": 0.0,
    "augment.colour": 0.0,
    "augment.erase": 0.0,
    "augment.mixup": 0.0,
    "finetune.fixed": (),
    "finetune.keep_statistics": False,
    "finetune.fit_head": False,
    "distill.teacher": "",
    "distill.teacher_config": "",
    "distill.images": "",
    "distill.digest": "",
    "distill.temperature": 2.0,
    "distill.label_share": 0.5,
    "train.budget": 120_000,
    "train.optimizer": "sgd",
    "train.average": 0.0,
    "train.calibrate": False,
    # In 0.3.0.
    "choices": (),
    "origin": "",
    "data.skip_masks": False,
    "data.merge_spellings": False,
    "data.folder_splits": False,
    "data.grouping": False,
    "data.group_column": "",
    "data.group_pattern": "",
    "data.skip_learnt": False,
    "train.prefer_later": False,
    "data.pixels": 0,
    "data.square": True,
    "data.detect_grey": False,
    "data.colour_profiles": False,
    "augment.warp": 0.0,
    "distill.spare_teacher": False,
    "distill.only_with_images": False,
    "finetune.warm_start": "",
    "match.model": "",
    "match.image_size": "auto",
    "match.weight": 32.0,
    "match.digest": "",
    "chip.flash": 0,
    "chip.ram": 0,
    "train.tied_power": 0.0,
}
_OF_TRUNKS: dict[str, dict[str, Any]] = {
    "recursive": {
        "maps": 32,
        "layers": 4,
        "tied": True,
        "stem_size": 8,
        "pool_size": 4,
        "stem_std": 0.1,
        "stack_init": "identity",
        "embedding": 0,
    },
    "compact": {
        "maps": 96,
        "steps": (1, 3, 3),
        "tied": True,
        "residual": True,
        "normalize": True,
        "embedding": 0,
    },
    "micro": {
        "maps": 64,
        "early_maps": 32,
        "early_steps": 3,
        "steps": (4, 2),
        "tied": True,
        "embedding": 0,
    },
    "strided": {
        "maps": 80,
        "early_maps": 32,
        "early_steps": 1,
        "steps": (2, 3),
        "tied": True,
        "top_maps": 256,
        "embedding": 0,
    },
    "nin": {"dropout": 0.5, "embedding": 100},
    "scratch": {"dropout": 0.3, "embedding": 320},
    "small": {"maps": 32, "normalize": True, "embedding": 100},
    "resnet18": {"embedding": 0},
    "mobilenetv3_small": {"top": False, "embedding": 0},
    "mobilenetv4_conv_small": {"top": False, "embedding": 0},
}
# Model files 1 and 2 left these out of the preprocessing.
_UNSTATED_PREPROCESSING = {"fit": "crop", "pixel_range": (0, 65535), "whitening": ()}
_ADDED_TO_GEOMETRY = {"colour_profiles": False}


def is_stored(values: Mapping[str, Any]) -> bool:
    """Whether these dotted fields are a whole config of some release, and not a few settings."""
    return values.keys() >= _EVERY_RELEASE_STORED.keys()


def config(values: Mapping[str, Any]) -> dict[str, Any]:
    """Stored dotted fields, with each missing one at the value that it had when they were stored.

    >>> config({"model.name": "nin"})["model.dropout"]
    0.5
    """
    common: dict[str, Any] = _EVERY_RELEASE_STORED | _ADDED | dict(values)
    # No teacher was checked before 0.3.0. A run that had none is the same with the check.
    taught = any(common[f"distill.{key}"] for key in ("teacher", "teacher_config", "digest"))
    common.setdefault("distill.check", not taught)
    of_trunk = _OF_TRUNKS.get(common["model.name"], {})
    return {f"model.{key}": value for key, value in of_trunk.items()} | common


def with_image_shape(values: Mapping[str, Any], shape: Sequence[int]) -> dict[str, Any]:
    """A nested config with the size and channels that were chosen, and up to 0.2.0 not stored."""
    height, width, channels = shape
    data = values.get("data", {})
    chosen = {"image_size": f"{height}x{width}", "channels": channels}
    return {**values, "data": data | {key: data.get(key) or chosen[key] for key in chosen}}


def run_config(values: Mapping[str, Any], data_summary: str) -> dict[str, Any]:
    """The nested config of the run whose `run.json` has that summary of its data."""
    shape = re.search(r"(\d+)×(\d+)×(\d+)", data_summary)
    return with_image_shape(values, list(map(int, shape.groups()))) if shape else dict(values)


def model_header(header: Mapping[str, Any]) -> dict[str, Any]:
    preprocessing = _UNSTATED_PREPROCESSING | _ADDED_TO_GEOMETRY | header["preprocessing"]
    shape = [preprocessing[key] for key in ("height", "width", "channels")]
    return {
        "learnt": {"geometries": [], "classes": []},
        **header,
        "preprocessing": preprocessing,
        "config": with_image_shape(header["config"], shape),
    }


def enrolment(arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Up to 0.2.0 a model knew five examples of a class at most, so those now stand for all."""
    if "hashes" in arrays:
        return dict(arrays)
    labels = arrays["labels"]
    sums = np.zeros((labels.max() + 1, arrays["examples"].shape[1]), np.float32)
    np.add.at(sums, labels, arrays["examples"])
    return {
        **arrays,
        "hashes": np.arange(len(labels), dtype=np.uint64),
        "sum_lengths": np.linalg.norm(sums, axis=1),
        "stranger_labels": np.full(len(arrays["strangers"]), -1),
    }


def train_hashes(evaluation_file: Path) -> np.ndarray:
    """Up to 0.2.0 a run folder recorded its training images, and its model file did not."""
    with (
        contextlib.suppress(OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile),
        np.load(evaluation_file) as arrays,
    ):
        return arrays["train_hashes"]
    return np.zeros(0, np.uint64)


def are_copies(images: np.ndarray, of: np.ndarray) -> np.ndarray:
    """Which unlabelled images a student without `data.grouping` leaves out, as 0.2.0's did.

    Their 12×12 thumbnails are within 4 levels of one in `of`, as a root mean square.
    """

    def thumbnails(images: np.ndarray) -> Iterator[np.ndarray]:
        for first in range(0, len(images), 1024):
            some = images[first : first + 1024]
            for axis in (1, 2):
                edges = np.unique(np.linspace(0, some.shape[axis], 13).astype(int))
                sums = np.moveaxis(np.add.reduceat(some, edges[:-1], axis, np.float32), axis, -1)
                some = np.moveaxis(sums / np.diff(edges).astype("f4"), -1, axis)
            yield some.reshape(len(some), -1) - np.float32(128)

    known, found = list(thumbnails(of)), []
    for small in thumbnails(images):
        squares = [((some**2).sum(axis=1) - 2 * small @ some.T).min(axis=1) for some in known]
        found.append(np.min(squares, axis=0) + (small**2).sum(axis=1) <= 16 * small.shape[1])
    return np.concatenate(found)


# Up to 0.2.0, models were known by digests of a `repr`. A digest cannot be converted, so these
# compute it again from the model, for comparing with one that was stored. A field that is added to
# the preprocessing or to a trunk changes today's digests, which must then be kept here too, unless
# it is left out of them as `colour_profiles` is.


def base_digest(weights: Mapping[str, np.ndarray], preprocessing: Mapping[str, Any]) -> str:
    return digest_arrays(weights, _preprocessing_repr(preprocessing))[:16]


def teacher_digest(*parts: Any) -> str:
    """Of the teacher's `base_digest`, its model and head sections, its columns and the images."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def embedding_origin(
    weights: Mapping[str, np.ndarray],
    preprocessing: Mapping[str, Any],
    *sections: Mapping[str, Any],
) -> dict[str, str]:
    """`sections` are the config's model section and the path through the copies."""
    texts = [_preprocessing_repr(preprocessing), *(repr(sorted(s.items())) for s in sections)]
    settings = hashlib.sha256(f"({', '.join(texts)})".encode()).hexdigest()
    return {"all": digest_arrays(weights, settings)[:32]}


def stamped_origin(comment: bytes) -> dict[str, str]:
    """That digest, if it is in the archive's comment of a file of embeddings."""
    _, stamp, digest = comment.partition(b"multiverse_jax embedding ")
    return {"all": digest.decode()} if stamp else {}


def _preprocessing_repr(values: Mapping[str, Any]) -> str:
    order = "height width channels crop fit pixel_range standardize mean std whitening".split()  # noqa: SIM905
    stated = [key for key in order if (key, values[key]) not in _UNSTATED_PREPROCESSING.items()]
    return f"Preprocessing({', '.join(f'{key}={values[key]!r}' for key in stated)})"
