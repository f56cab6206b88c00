"""CIFAR-10 and CIFAR-100 (Krizhevsky 2009): the binary or Python version, packed or unpacked."""

import contextlib
import dataclasses
import io
import itertools
import pickle
import tarfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from multiverse_jax.data.archives import DAMAGE, TAR_SUFFIXES
from multiverse_jax.data.cache import digest_of, fingerprint
from multiverse_jax.data.sources.source import Listing, Part, Source, check_labels
from multiverse_jax.errors import UserError

ARCHIVES = {"cifar10": "cifar-10-binary.tar.gz", "cifar100": "cifar-100-binary.tar.gz"}
_PIXELS = 3 * 32 * 32
_REMEDY = "Download the binary version again from https://www.cs.toronto.edu/~kriz/cifar.html."


@dataclasses.dataclass(frozen=True)
class _Layout:
    kind: str
    train: tuple[str, ...]
    test: str
    names: str
    label_bytes: int = 0  # 0 for the Python version

    @property
    def files(self) -> tuple[str, ...]:
        return *self.train, self.test, self.names


_BATCHES = tuple(f"data_batch_{number}" for number in range(1, 6))
_LAYOUTS = (
    _Layout(
        "cifar10", tuple(f"{b}.bin" for b in _BATCHES), "test_batch.bin", "batches.meta.txt", 1
    ),
    _Layout("cifar100", ("train.bin",), "test.bin", "fine_label_names.txt", 2),
    _Layout("cifar10", _BATCHES, "test_batch", "batches.meta"),
    _Layout("cifar100", ("train",), "test", "meta"),
)
_KNOWN_FILES = frozenset(name for layout in _LAYOUTS for name in layout.files)


def find_cifar(path: Path, root: Path, kind: str, *, training: bool) -> Source | None:
    """The archive or files at `path` or just below it. `kind` is the set wanted, or empty."""
    if path.is_file() and path.suffix.lower() in TAR_SUFFIXES:
        files = [path]
    elif path.is_file():
        files = _unpacked(path.parent) if path.name in _KNOWN_FILES else []
    else:
        files = _unpacked(path) or _below(path, kind)
    if not files:
        return None
    content = fingerprint([str(file) for file in files], root)
    return Source(
        kind or "cifar",
        str(path),
        digest_of(content, kind, training),
        lambda: _read(files, path, kind, training),
    )


def is_cifar_archive(path: Path) -> bool:
    """By its first members, which in CIFAR's are its own files or a few small notes."""
    if path.is_file() and path.suffix.lower() in TAR_SUFFIXES:
        with contextlib.suppress(*DAMAGE), tarfile.open(path) as archive:
            for member in itertools.islice(archive, 20):
                if member.isfile() and PurePosixPath(member.name).name in _KNOWN_FILES:
                    return True
                if member.size > 1 << 24:
                    break
    return False


def _unpacked(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(_KNOWN_FILES) if (folder / name).is_file()]


def _below(folder: Path, kind: str) -> list[Path]:
    copies = {}
    for name, archive in ARCHIVES.items():
        for path in sorted(folder.glob(archive.replace("binary.tar.gz", "*"))):
            is_archive = path.is_file() and path.suffix in TAR_SUFFIXES
            if name not in copies and (files := [path] if is_archive else _unpacked(path)):
                copies[name] = files
    if kind not in copies and len(copies) > 1:
        raise UserError(f"{folder} holds both CIFAR-10 and CIFAR-100. Give the path of one.")
    return copies.get(kind) or next(iter(copies.values()), [])


def _read(files: list[Path], path: Path, kind: str, training: bool) -> Listing:
    if files[0].name in _KNOWN_FILES:
        content = {file.name: file.read_bytes() for file in files}
    else:
        content = _read_archive(files[0])
    layout = max(_LAYOUTS, key=lambda layout: len(content.keys() & layout.files))
    if not content:
        raise UserError(f"{path} is not a CIFAR archive. Unpack it, and give the folder.")
    if kind and layout.kind != kind:
        raise UserError(f"{path} holds {layout.kind}, not {kind}. Check --config.data.path=...")
    wanted = {"train": layout.train} if training else {}
    wanted["test"] = (layout.test,)
    for name in layout.files if training else (layout.test, layout.names):
        if name not in content:
            raise UserError(f"{path} lacks CIFAR's file {name}. {_REMEDY}")

    class_names = _class_names(content[layout.names], layout, f"{layout.names} in {path}")
    parts = {}
    for split, names in wanted.items():
        batches = [
            _batch(content.pop(n), layout, len(class_names), f"{n} in {path}") for n in names
        ]
        images, labels = zip(*batches, strict=True)
        if not sum(map(len, labels)):
            raise UserError(f"{names[0]} in {path} is empty. {_REMEDY}")
        parts[split] = Part.whole(np.concatenate(images), np.concatenate(labels))
    return Listing(parts, class_names)


def _read_archive(path: Path) -> dict[str, bytes]:
    content = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = PurePosixPath(member.name).name
                if (
                    name in _KNOWN_FILES
                    and member.isfile()
                    and (file := archive.extractfile(member))
                ):
                    content[name] = file.read()
            # gzip checks its CRC only at the very end, where tarfile does not go.
            archive.fileobj.read(-1)
    except DAMAGE as error:
        raise UserError(f"{path} is damaged or not a tar archive. {_REMEDY}") from error
    return content


def _class_names(content: bytes, layout: _Layout, name: str) -> tuple[str, ...]:
    if layout.label_bytes:
        names: Iterable[str | bytes] = content.decode("utf-8-sig", "replace").split()
    else:
        (names,) = _unpickle(content, name, "label_names")
    class_names = tuple(map(_text, names))
    expected = int(layout.kind.removeprefix("cifar"))
    if len(class_names) != expected:
        raise UserError(f"{name} names {len(class_names)} classes, not {expected}. {_REMEDY}")
    return class_names


def _batch(
    content: bytes, layout: _Layout, classes: int, name: str
) -> tuple[np.ndarray, np.ndarray]:
    if layout.label_bytes:
        record = layout.label_bytes + _PIXELS
        if len(content) % record:
            raise UserError(f"{name} ends in the middle of an image. {_REMEDY}")
        records = np.frombuffer(content, np.uint8).reshape(-1, record)
        pixels, labels = records[:, layout.label_bytes :], records[:, layout.label_bytes - 1]
    else:
        pixels, labels = map(np.asarray, _unpickle(content, name, "data", "labels"))
        if pixels.dtype != np.uint8 or pixels.shape[1:] != (_PIXELS,):
            raise UserError(f"{name} does not hold 32×32 colour images. {_REMEDY}")
    images = pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return images, check_labels(labels, len(images), classes, name)


class _ArraysOnly(pickle.Unpickler):
    """Builds NumPy arrays and plain containers, and refuses to call anything else."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if (module, name) not in {
            ("numpy", "ndarray"),
            ("numpy", "dtype"),
            ("numpy._core.multiarray", "_reconstruct"),
            ("numpy._core.numeric", "_frombuffer"),
            ("_codecs", "encode"),
        }:
            raise pickle.UnpicklingError(f"it would run {module}.{name}")
        return super().find_class(module, name)


def _unpickle(content: bytes, name: str, *keys: str) -> list[Any]:
    try:
        stored = _ArraysOnly(io.BytesIO(content), encoding="latin1").load()
        fields = {_text(key).removeprefix("fine_"): value for key, value in stored.items()}
        return [fields[key] for key in keys]
    # A damaged pickle can raise nearly anything.
    except Exception as error:
        raise UserError(f"{name} is damaged or not CIFAR's ({error}). {_REMEDY}") from error


def _text(value: str | bytes) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else value
