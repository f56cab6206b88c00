"""Fetches the official files of SVHN and CIFAR, with tensorflow-datasets' URLs and checksums."""

import functools
import logging
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from multiverse_jax.data.cache import cached_folder
from multiverse_jax.errors import UserError

TFDS_NAMES = {"svhn": "svhn_cropped", "cifar10": "cifar10", "cifar100": "cifar100"}
_CONNECT_SECONDS = 15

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
    import requests
    import tensorflow_datasets as tfds

    infos = url_infos(name)
    urls = {url.rpartition("/")[2]: url for url in infos}
    scratch = folder / "scratch"
    manager = tfds.download.DownloadManager(
        download_dir=scratch, url_infos=infos, force_checksums_validation=True
    )
    logger.info("Downloading %s (%.0f MB).", urls[file], infos[urls[file]].size / 1e6)
    try:
        # Without a network TFDS would retry for minutes, and it sets no time limit.
        with requests.get(urls[file], stream=True, timeout=_CONNECT_SECONDS):
            pass
        Path(manager.download(urls[file])).rename(folder / file)
    except tfds.download.download_manager.NonMatchingChecksumError as error:
        raise _failed(file, "what arrived has the wrong checksum", urls, needed) from error
    except tfds.download.DownloadError as error:
        raise _failed(file, "the server refused", urls, needed) from error
    except requests.RequestException as error:
        raise _failed(file, "the connection failed", urls, needed) from error
    shutil.rmtree(scratch)


def _failed(file: str, reason: str, urls: dict[str, str], needed: Sequence[str]) -> UserError:
    return UserError(
        f"Cannot download {file}: {reason}. Try again, or put "
        f"{' and '.join(urls[name] for name in needed)} in a folder and pass "
        "--config.data.path=FOLDER."
    )
