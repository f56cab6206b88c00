"""Chooses the reader for a name or a path."""

from pathlib import Path

from ml_collections import ConfigDict

from multiverse_jax.data.sources.cifar import ARCHIVES, find_cifar
from multiverse_jax.data.sources.digits import digits_origin
from multiverse_jax.data.sources.download import TFDS_NAMES, download
from multiverse_jax.data.sources.folder import folder_origin, split_folders
from multiverse_jax.data.sources.npz import npz_origin
from multiverse_jax.data.sources.source import Origin
from multiverse_jax.data.sources.svhn import find_svhn, svhn_files, svhn_origin
from multiverse_jax.data.sources.table import TABLE_SUFFIXES, table_origin
from multiverse_jax.data.sources.tfds import find_prepared, prepare
from multiverse_jax.errors import UserError, explain_os_errors
from multiverse_jax.storage import user_path


def locate_training_data(config: ConfigDict, root: Path) -> Origin:
    """The data that `config.name` and `config.path` stand for, downloaded if it has to be."""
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
        return locate(config.path, root, training=True)
    path = _existing(config.path)
    with explain_os_errors(f"read {path}", "Check --config.data.path=..."):
        return _own_copy(name, path, config.extra, root)


def locate(given: str | Path, root: Path, *, training: bool = False) -> Origin:
    """Whatever is at a path. Unless `training`, an official set needs only its test files."""
    path = _existing(given)
    with explain_os_errors(f"read {path}", "Check the path and its permissions."):
        if path.is_file() and path.suffix.lower() in TABLE_SUFFIXES:
            return table_origin(path, root)
        origin = (
            find_svhn(path, root, extra=False, training=training)
            or find_cifar(path, root, "", training=training)
            or find_prepared(path, root, "")
            or _find_npz(path, root)
        )
        if origin is None and path.is_file():
            raise UserError(
                f"{path} is not a data set. Give a folder with a folder of images for each "
                "class, a .csv, .tsv or .npz file, official SVHN or CIFAR files, or a prepared "
                "TFDS folder."
            )
        return origin or folder_origin(path, root)


def _fetch(name: str, extra: bool, root: Path) -> Origin:
    if name == "digits":
        return digits_origin()
    if name == "custom":
        raise UserError(
            "Custom data needs --config.data.path=PATH: a folder with a folder of images for each "
            "class, a .csv file of paths and labels, or an .npz file."
        )
    if name == "svhn":
        return svhn_origin(download(name, svhn_files(extra), root), root)
    if name in ARCHIVES:
        (archive,) = download(name, [ARCHIVES[name]], root).values()
        return _own_copy(name, archive, extra, root)
    return prepare(name.removeprefix("tfds:"), root)


def _own_copy(name: str, path: Path, extra: bool, root: Path) -> Origin:
    if name.startswith("tfds:"):
        needed = "a prepared TFDS folder, with its dataset_info.json"
        origin = find_prepared(path, root, name.removeprefix("tfds:"))
    else:
        if name == "svhn":
            needed = " and ".join(svhn_files(extra))
            origin = find_svhn(path, root, extra=extra, training=True)
        else:
            needed = f"{ARCHIVES[name]}, packed or unpacked"
            origin = find_cifar(path, root, name, training=True)
        origin = origin or find_prepared(path, root, TFDS_NAMES[name], extra=extra)
        if origin is None and not extra:
            has_splits = path.is_dir() and split_folders(path)
            origin = folder_origin(path, root) if has_splits else _find_npz(path, root)
    if origin is None:
        raise UserError(
            f"{path} does not hold {name}. --config.data.path takes {needed}; "
            "for other data add --config.data.name=custom."
        )
    return origin


def _find_npz(path: Path, root: Path) -> Origin | None:
    """The file itself, or the only .npz in a folder that has no folders."""
    if path.is_file():
        return npz_origin(path, root) if path.suffix.lower() == ".npz" else None
    files = list(path.glob("*.npz"))
    if len(files) == 1 and not any(child.is_dir() for child in path.iterdir()):
        return npz_origin(files[0], root)
    return None


def _existing(given: str | Path) -> Path:
    path = user_path(given).absolute()
    with explain_os_errors(f"read the data at {path}", "Check the path."):
        path.stat()
    return path
