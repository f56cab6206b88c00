"""Fetches the official files of SVHN and CIFAR, with a time limit, retries and resumption.

The URLs and checksums are tensorflow-datasets'. It all happens in the calling thread, so Ctrl-C
ends it.
"""

import functools
import hashlib
import io
import logging
from collections.abc import Sequence
from http import HTTPStatus
from pathlib import Path
from typing import Any, cast

import requests
import smart_open.http
import tenacity
import urllib3
from tqdm import tqdm

from multiverse_jax.data.cache import cached_folder
from multiverse_jax.data.sources.tfds import TFDS_NAMES
from multiverse_jax.errors import UserError

SILENT_SECONDS = 20
ATTEMPTS = 5
# It doubles after each attempt.
FIRST_WAIT_SECONDS = 1
_BLOCK_BYTES = 2**16
_BUSY = HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS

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


class TransferError(Exception):
    """The message is the reason, as a clause."""


class _PassingError(TransferError):
    """Another attempt may succeed."""


def transfer(url: str, path: Path, size: int, sha256: str) -> None:
    """Completes the file at `path`, which may hold the start of it from an earlier call."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_PassingError),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=tenacity.wait_exponential(FIRST_WAIT_SECONDS),
        before_sleep=lambda _: logger.warning("The download was interrupted. Trying again."),
        reraise=True,
    )
    with path.open("ab") as file:
        if file.tell() < size:
            retrying(_attempt, url, file, size)
    with path.open("rb") as arrived:
        found = hashlib.file_digest(arrived, "sha256").hexdigest()
    if found != sha256:
        path.unlink()
        raise TransferError("what arrived has the wrong checksum")


def _attempt(url: str, file: io.BufferedWriter, size: int) -> None:
    try:
        _append_the_rest(url, file, size)
    except requests.HTTPError as error:
        status = cast(requests.Response, error.response).status_code
        passing = status in _BUSY or status >= HTTPStatus.INTERNAL_SERVER_ERROR
        kind = _PassingError if passing else TransferError
        raise kind(f"the server answered {status}") from error
    except (requests.RequestException, urllib3.exceptions.HTTPError, EOFError) as error:
        kept = f" at {100 * file.tell() // size}%, which is kept" if file.tell() else ""
        raise _PassingError(f"the connection failed or fell silent{kept}") from error


def _append_the_rest(url: str, file: io.BufferedWriter, size: int) -> None:
    options = {"timeout": SILENT_SECONDS, "buffer_size": _BLOCK_BYTES}
    with smart_open.open(url, "rb", compression="disable", transport_params=options) as source:
        # Such as the login page of a hotel's network. -1 is a length that is not known.
        offered = cast(smart_open.http.SeekableBufferedInputBase, source).content_length
        if offered not in (size, -1):
            raise TransferError(f"the server offers {offered:,} bytes, not {size:,}")
        try:
            if file.tell():
                source.seek(file.tell())
        except io.UnsupportedOperation:  # This server only sends whole files.
            file.seek(0)
            file.truncate()
            return _append_the_rest(url, file, size)
        with tqdm(
            total=size, initial=file.tell(), unit="B", unit_scale=True, leave=False, disable=None
        ) as progress:
            while file.tell() < size:
                if not (block := source.read(_BLOCK_BYTES)):
                    raise EOFError
                progress.update(file.write(block))
    return None
