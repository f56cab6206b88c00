"""Fetches the official files of SVHN and CIFAR, with tensorflow-datasets' URLs and checksums."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from multiverse_jax.data.cache import cached_folder
from multiverse_jax.errors import UserError

TFDS_NAMES = {"svhn": "svhn_cropped", "cifar10": "cifar10", "cifar100": "cifar100"}

logger = logging.getLogger(__name__)


def download(name: str, files: Sequence[str], root: Path) -> dict[str, Path]:
    """Where each file is in the cache. Those that are not there whole are fetched."""
    paths = {}
    for file in files:
        folder = root / "downloads" / file
        cached_folder(folder, functools.partial(_fetch, name, file, files))
        paths[file] = folder / file
    return paths


def url_infos(name: str) -> dict[str, Any]:
    """Size and checksum by URL. They ship with tensorflow-datasets."""
    import tensorflow_datasets as tfds

    return tfds.builder_cls(TFDS_NAMES[name]).url_infos


def _fetch(name: str, file: str, needed: Sequence[str], folder: Path) -> None:
    from multiverse_jax.data.sources.transfer import TransferError, transfer

    infos = url_infos(name)
    urls = {url.rpartition("/")[2]: url for url in infos}
    info = infos[urls[file]]
    # Beside the cache entry, whose lock guards it, so that it outlives a failure.
    begun = folder.with_name(f"{file}.begun")
    logger.info("Downloading %s (%.0f MB).", urls[file], info.size / 1e6)
    try:
        transfer(urls[file], begun, int(info.size), info.checksum)
    except TransferError as error:
        raise UserError(
            f"Cannot download {file}: {error}. Run the same command again, or put "
            f"{' and '.join(urls[name] for name in needed)} in a folder and pass "
            "--config.data.path=FOLDER."
        ) from error
    begun.replace(folder / file)
