"""Image classification sets of tensorflow-datasets (TFDS), prepared here or beforehand."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from multiverse_jax.data.cache import fingerprint, locked, writing_to
from multiverse_jax.data.sources.source import (
    SPLIT_SPELLINGS,
    Listing,
    Part,
    Source,
    check_labels,
)
from multiverse_jax.errors import UserError, listed

TFDS_NAMES = {"svhn": "svhn_cropped", "cifar10": "cifar10", "cifar100": "cifar100"}
_INFO = "dataset_info.json"
_RANDOM_ACCESS_FORMATS = ("array_record", "parquet")

# From a row to its encoded image and its label.
_Example = Callable[[int], tuple[bytes, int]]


def find_prepared(path: Path, root: Path, name: str, *, extra: bool = False) -> Source | None:
    """The newest prepared version at or below `path`. `name` is NAME[/CONFIG][:VERSION] or ""."""
    if not path.is_dir():
        return None
    dataset, _, version = name.partition(":")
    start = path / dataset if dataset and (path / dataset).is_dir() else path
    # NAME/CONFIG/VERSION is as deep as it goes, and the patterns spare a walk over image files.
    patterns = (_INFO, f"*.*.*/{_INFO}", f"*/*.*.*/{_INFO}")
    found = next(filter(None, (sorted(start.glob(pattern)) for pattern in patterns)), [])
    folders = [info.parent for info in found if not info.parent.name.startswith("incomplete")]
    # Other tools write a file of that name too, but never this one beside it.
    folders = [folder for folder in folders if (folder / "features.json").exists()]
    if not folders:
        return None
    folders = [f for f in folders if not version or _info(f).get("version") == version]
    if len({folder.parent for folder in folders}) != 1:
        raise UserError(
            f"{path} holds {'several prepared sets' if folders else f'no version {version}'}. "
            f"Give the folder of one, which has a {_INFO}."
        )
    folder = max(folders, key=lambda f: [int(n) for n in f.name.split(".") if n.isdecimal()])
    stored = _info(folder).get("name")
    if dataset and stored != dataset.partition("/")[0]:
        raise UserError(f"{folder} holds {stored}, not {dataset}. Check --config.data.path=...")
    return _source(folder, root, extra)


def prepare(name: str, root: Path) -> Source:
    """Downloads and prepares a set in the cache, unless that has been done."""
    import tensorflow_datasets as tfds

    if ":" in name and not name.partition(":")[2][:1].isdecimal():
        raise UserError(
            f"tfds:{name} is a community set. Prepare it with tensorflow-datasets, "
            "then pass --config.data.name=custom --config.data.path=FOLDER."
        )
    data_dir = root / "tfds"
    with writing_to(data_dir), locked(data_dir), _explain(f"prepare tfds:{name}"):
        _hide_gpus_from_tensorflow()
        try:
            builder = tfds.builder(name, data_dir=data_dir, file_format="array_record")
        except tfds.core.registered.DatasetNotFoundError as error:
            raise UserError(
                f"tensorflow-datasets has no set called {name!r}. "
                "See https://www.tensorflow.org/datasets/catalog for the names."
            ) from error
        _image_and_label(builder.info)
        # TFDS prints its progress to stdout, which is for results.
        with contextlib.redirect_stdout(sys.stderr):
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            builder.download_and_prepare(download_config=config)
    return _source(Path(builder.data_dir), root, extra=False)


def _hide_gpus_from_tensorflow() -> None:
    """Its first operation would claim nearly all of their memory, and leave none to JAX."""
    # It may be absent, or the user's program may have started it already.
    with contextlib.suppress(ImportError, RuntimeError):
        import tensorflow

        tensorflow.config.set_visible_devices([], "GPU")


def _source(folder: Path, root: Path, extra: bool) -> Source:
    files = sorted(str(file) for file in folder.iterdir() if file.is_file())
    content = f"{fingerprint(files, root)} {extra}"
    return Source("tfds", str(folder), content, lambda: _read(folder, extra))


def _info(folder: Path) -> dict[str, Any]:
    with _explain(f"read {folder / _INFO}"):
        return json.loads((folder / _INFO).read_bytes())


def _read(folder: Path, extra: bool) -> Listing:
    import tensorflow_datasets as tfds

    with _explain(f"read {folder}"):
        builder = tfds.builder_from_directory(folder)
        image, label = _image_and_label(builder.info)
        class_names = tuple(builder.info.features[label].names)
        stored = {SPLIT_SPELLINGS[s]: [s] for s in builder.info.splits if s in SPLIT_SPELLINGS}
        if not stored and len(builder.info.splits) == 1:
            stored = {"train": list(builder.info.splits)}
        if extra:
            stored["train"].append("extra")
        parts = {}
        for split, names in stored.items():
            count, example = _examples(builder, "+".join(names), image, label)
            labels = np.array([example(row)[1] for row in range(count)])
            # Competitions publish their test images with every label at -1.
            if (labels == -1).all():
                continue
            labels = check_labels(labels, count, len(class_names), f"{names[0]} in {folder}")
            parts[split] = Part.whole(_Images(count, example), labels)
    if not parts:
        raise UserError(f"{folder} has no labelled train, validation or test split.")
    unused = sorted(set(builder.info.splits) - {name for split in parts for name in stored[split]})
    warning = f"Left out, as not labelled train, validation or test splits: {listed(unused)}"
    return Listing(parts, class_names, warnings=(warning,) if unused else ())


def _examples(builder: Any, split: str, image: str, label: str) -> tuple[int, _Example]:
    """The number of examples and their reader. Images stay encoded, for the project's decoder."""
    import tensorflow_datasets as tfds
    from tensorflow_datasets.proto import tf_example_pb2

    file_format = builder.info.file_format
    if file_format and file_format.value in _RANDOM_ACCESS_FORMATS:
        # TFDS's own way to parse a record without decoding it needs TensorFlow.
        raw = tfds.decode.DeserializeMethod.RAW_BYTES
        records = builder.as_data_source(split=split, deserialize_method=raw)

        def parse(row: int) -> tuple[bytes, int]:
            fields = tf_example_pb2.Example.FromString(records[row]).features.feature
            return fields[image].bytes_list.value[0], fields[label].int64_list.value[0]

        return len(records), parse
    import tensorflow  # noqa: F401  (TFRecord needs it, and TFDS would fail less clearly)

    _hide_gpus_from_tensorflow()
    stream = builder.as_dataset(split=split, decoders={image: tfds.decode.SkipDecoding()})
    examples = [(example[image], int(example[label])) for example in tfds.as_numpy(stream)]
    return len(examples), examples.__getitem__


class _Images(Sequence[bytes]):
    def __init__(self, count: int, example: _Example) -> None:
        self.length, self.example = count, example

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, row: Any) -> Any:
        return self.example(row)[0]


def _image_and_label(info: Any) -> tuple[str, str]:
    import tensorflow_datasets as tfds

    keys = []
    preferred = [*(info.supervised_keys or ()), "image", "label"]
    for kind in (tfds.features.Image, tfds.features.ClassLabel):
        found = [key for key, feature in info.features.items() if isinstance(feature, kind)]
        choices = [key for key in preferred if key in found] or found
        if not choices:
            raise UserError(
                f"tfds:{info.name} has no {kind.__name__} feature. "
                "Choose an image classification set."
            )
        keys.append(choices[0])
    return keys[0], keys[1]


@contextlib.contextmanager
def _explain(action: str) -> Iterator[None]:
    """TFDS runs each set's own code, which fails in ways of its own."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if isinstance(error, ImportError) and "tensorflow" in str(error).lower():
            raise UserError(
                f"Cannot {action} without TensorFlow. "
                "Install the tensorflow extra: `make install EXTRA=tensorflow`, or "
                "`pip install '.[tensorflow]'` in the checkout."
            ) from error
        reason = " ".join(str(error).split())[:300] or type(error).__name__
        raise UserError(
            f"Cannot {action}: {reason}\n"
            "Try again, or pass an intact prepared copy with --config.data.path=FOLDER."
        ) from error
