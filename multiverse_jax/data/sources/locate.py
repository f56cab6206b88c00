"""Chooses the reader for a name or a path."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.data.archives import unpacked
from multiverse_jax.data.cache import cache_root
from multiverse_jax.data.sources.arrays import arrays_source, npz_source
from multiverse_jax.data.sources.cifar import ARCHIVES, find_cifar, is_cifar_archive
from multiverse_jax.data.sources.digits import digits_source
from multiverse_jax.data.sources.folders import folder_source, has_split_folders
from multiverse_jax.data.sources.source import READING_FIELDS, Hints, Source
from multiverse_jax.data.sources.svhn import find_svhn, svhn_files, svhn_source
from multiverse_jax.data.sources.tables import TABLE_SUFFIXES, table_source
from multiverse_jax.data.sources.tfds import TFDS_NAMES, find_prepared, prepare
from multiverse_jax.errors import UserError, explain_os_errors
from multiverse_jax.storage import AnyPath, user_path


def locate_training_data(config: ConfigDict) -> Source:
    """The data that `config.name` and `config.path` stand for, downloaded if it has to be."""
    source = _training_source(config, cache_root(config.cache_dir))
    hints = _hints(config, binding=True)
    if source.kind != "files" and (hints.for_tables or hints.for_folders or hints.group_column):
        raise UserError(
            f"The config says how to read a folder or a table, and {source.name} is neither. "
            "Remove the fields for columns, image_folder, class_depth and full_class_names."
        )
    return source


def _training_source(config: ConfigDict, root: Path) -> Source:
    name = config.name
    if config.extra and name != "svhn":
        raise UserError("Only SVHN has extra images. Set --config.data.extra=False.")
    if not config.path:
        return _fetch(name, config.extra, root)
    if name == "digits":
        raise UserError(
            "The digits are built in, so --config.data.path would be ignored. "
            "Add --config.data.name=custom (or svhn, cifar10, cifar100) to train on it."
        )
    if name == "custom":
        return locate(config.path, config, training=True)
    path = _readable(config.path, root)
    with explain_os_errors(f"read {path}", "Check --config.data.path=..."):
        return _own_copy(name, path, config.extra, root, _hints(config, binding=True))


def locate(
    given: AnyPath | Mapping[str, Any], config: ConfigDict, *, training: bool = False
) -> Source:
    """Arrays, or what is at a path. Unless `training`, an official set needs only test files."""
    if not isinstance(given, str | os.PathLike):
        return arrays_source(given, config.merge_spellings)
    root = cache_root(config.cache_dir)
    path, hints = _readable(given, root), _hints(config, training)
    with explain_os_errors(f"read {path}", "Check the path and its permissions."):
        if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
            return table_source(path, hints, root)
        source = (
            find_svhn(path, root, extra=False, training=training)
            or find_cifar(path, root, "", training=training)
            or find_prepared(path, root, "")
            or _find_npz(path, root, hints)
        )
        if source is None and path.is_file():
            raise UserError(
                f"{path} is not a data set. Give a folder with a folder of images for each "
                "class, a .zip or .tar.gz of one, a .csv, .tsv or .npz file, official SVHN or "
                "CIFAR files, or a prepared TFDS folder."
            )
        return source or folder_source(path, hints, root)


def _fetch(name: str, extra: bool, root: Path) -> Source:
    if name == "digits":
        return digits_source()
    if name == "custom":
        raise UserError(
            "Custom data needs --config.data.path=PATH: a folder with a folder of images for each "
            "class, a .csv file of paths and labels, or an .npz file."
        )
    # Its HTTP libraries are slow to import, and most commands need none.
    from multiverse_jax.data.sources.download import download

    if name == "svhn":
        return svhn_source(download(name, svhn_files(extra), root), root)
    if name in ARCHIVES:
        (archive,) = download(name, [ARCHIVES[name]], root).values()
        return _own_copy(name, archive, extra, root, Hints())
    return prepare(name.removeprefix("tfds:"), root)


def _own_copy(name: str, path: Path, extra: bool, root: Path, hints: Hints) -> Source:
    if name.startswith("tfds:"):
        needed = "a prepared TFDS folder, with its dataset_info.json"
        source = find_prepared(path, root, name.removeprefix("tfds:"))
    else:
        if name == "svhn":
            needed = " and ".join(svhn_files(extra))
            source = find_svhn(path, root, extra=extra, training=True)
        else:
            needed = f"{ARCHIVES[name]}, packed or unpacked"
            source = find_cifar(path, root, name, training=True)
        source = source or find_prepared(path, root, TFDS_NAMES[name], extra=extra)
        if source is None and not extra:
            has_splits = path.is_dir() and has_split_folders(path)
            source = (
                folder_source(path, hints, root) if has_splits else _find_npz(path, root, hints)
            )
    if source is None:
        raise UserError(
            f"{path} does not hold {name}. --config.data.path takes {needed}; "
            "for other data add --config.data.name=custom."
        )
    return source


def _find_npz(path: Path, root: Path, hints: Hints) -> Source | None:
    """The file itself, or the only .npz in a folder that has no folders."""
    if path.is_file():
        return (
            npz_source(path, root, hints.merge_spellings) if path.suffix.lower() == ".npz" else None
        )
    files = list(path.glob("*.npz"))
    if len(files) == 1 and not any(child.is_dir() for child in path.iterdir()):
        return npz_source(files[0], root, hints.merge_spellings)
    return None


def _hints(config: ConfigDict, binding: bool) -> Hints:
    return Hints(**{name: config[name] for name in READING_FIELDS}, binding=binding)


def _readable(given: AnyPath, root: Path) -> Path:
    """The path, if it exists, or the folder into which it was unpacked."""
    path = user_path(given).absolute()
    with explain_os_errors(f"read the data at {path}", "Check the path."):
        path.stat()
    return path if is_cifar_archive(path) else unpacked(path, root)
