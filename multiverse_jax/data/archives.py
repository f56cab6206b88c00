"""Zip and tar files, which are unpacked into the cache and then read like any folder."""

import contextlib
import functools
import logging
import lzma
import os
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from multiverse_jax.data.cache import CACHE_REMEDY, cached_folder, digest_of, fingerprint
from multiverse_jax.errors import UserError, listed, printable

TAR_SUFFIXES = (".tar", ".gz", ".tgz", ".bz2", ".xz")
# What the standard library's readers raise. RuntimeError is for a method that they lack.
DAMAGE = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, OSError, RuntimeError, ValueError),
)
MAX_BYTES = 20_000_000_000
MAX_ENTRIES = 250_000
# A tar file has no index, so this bounds the time in which a small one is found to be too large.
MAX_GROWTH, _ANY_GROWTH_BYTES = 100, 1_000_000_000
_BY_HAND = "Unpack it yourself, and give the folder."

logger = logging.getLogger(__name__)


class _Member(NamedTuple):
    """A file has `open`, a link has the name of its `target`, and a folder has neither."""

    name: str
    size: int = 0
    open: Callable[[], Any] | None = None
    target: str = ""


def is_archive_name(path: Path) -> bool:
    return path.suffix.lower() in (".zip", *TAR_SUFFIXES)


def unpacked(path: Path, root: Path) -> Path:
    """For an archive, a folder of the same name in the cache at `root`. Else `path` itself."""
    if not (is_archive_name(path) and path.is_file()):
        return path
    with _explaining_damage(path):
        # Before the file is hashed, which takes a while.
        _check_limits(path, _stated_entries(path), path.stat().st_size)
    entry = root / "unpacked" / digest_of(fingerprint([str(path)], root), path.name)
    if links := cached_folder(entry, lambda folder: _unpack(path, folder / path.name)):
        logger.warning("Left out, as links to no file in the archive: %s.", listed(links, 3))
    return entry / path.name


def _unpack(path: Path, folder: Path) -> list[str]:
    """Writes only plain files, so that no link can lead outside. Returns the links left out."""
    members_of = _zip_members if path.suffix.lower() == ".zip" else _tar_members
    with _explaining_damage(path), members_of(path) as found:
        members = _within_limits(found, path)
        files = {posixpath.normpath(m.name): m for m in members if m.open}
        links = {m.name: m.target for m in members if m.target}
        links = {name: to for name, to in links.items() if posixpath.normpath(name) not in files}
        copies = {name: files[to] for name, to in links.items() if to in files}
        size = sum(member.size for member in (*members, *copies.values()))
        _check_limits(path, len(members), size)
        if size > (free := shutil.disk_usage(folder.parent).free):
            raise UserError(
                f"{path} unpacks to {size / 1e9:,.1f} GB, and the cache has {free / 1e9:,.1f} GB "
                f"free. {CACHE_REMEDY}"
            )
        folder.mkdir()
        for member in tqdm(members, f"Unpacking {path.name}", unit=" files", delay=2, leave=False):
            if member.open and "__MACOSX/" not in member.name:
                with member.open() as stream, _place(member.name, folder, path).open("xb") as file:
                    shutil.copyfileobj(stream, file)
        for name, original in copies.items():
            shutil.copyfile(_place(original.name, folder, path), _place(name, folder, path))
    return [name for name in links if name not in copies]


def _place(name: str, folder: Path, archive: Path) -> Path:
    inner = Path(os.path.normpath(name.lstrip("/")))
    if inner.anchor or inner.parts[:1] in ((), ("..",)):
        raise UserError(f"{archive} has {name!r}, which leads out of its folder. Pack it again.")
    (folder / inner).parent.mkdir(parents=True, exist_ok=True)
    return folder / inner


@contextlib.contextmanager
def _zip_members(path: Path) -> Iterator[Iterable[_Member]]:
    def member(info: zipfile.ZipInfo) -> _Member:
        # Some of Windows's tools write its own separator.
        name = info.filename.replace("\\", "/")
        if info.flag_bits & 1:
            raise UserError(f"{path} is encrypted. {_BY_HAND}")
        if name.endswith("/"):
            return _Member(name)
        if stat.S_ISLNK(info.external_attr >> 16):
            with archive.open(info) as link:
                return _Member(name, target=_followed(name, os.fsdecode(link.read(4096))))
        return _Member(name, info.file_size, functools.partial(archive.open, info))

    # macOS writes its names in UTF-8 without saying so.
    with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
        yield map(member, archive.infolist())


@contextlib.contextmanager
def _tar_members(path: Path) -> Iterator[Iterable[_Member]]:
    def member(info: tarfile.TarInfo) -> _Member:
        if info.isfile():
            return _Member(info.name, info.size, functools.partial(archive.extractfile, info))
        if info.issym():
            return _Member(info.name, target=_followed(info.name, info.linkname))
        return _Member(info.name, info.size, target=_followed("", info.linkname) * info.islnk())

    with tarfile.open(path, encoding="utf-8") as archive:
        yield map(member, archive)
        # tarfile takes a damaged header for the end, and stops short of gzip's checksum.
        archive.fileobj.seek(archive.offset)
        if set(archive.fileobj.read(1 << 24)) != {0}:
            raise tarfile.ReadError("it is cut short or damaged")


def _followed(link: str, target: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(link), target))


def _within_limits(found: Iterable[_Member], path: Path) -> list[_Member]:
    """Stops at the first member that is too much, before its content is read."""
    members, size, packed = [], 0, path.stat().st_size
    for member in found:
        members.append(member)
        size += member.size
        _check_limits(path, len(members), size)
        if size > max(_ANY_GROWTH_BYTES, MAX_GROWTH * packed):
            raise UserError(f"{path} unpacks to over {MAX_GROWTH} times its size. {_BY_HAND}")
    return members


def _check_limits(path: Path, entries: int, size: int) -> None:
    if entries > MAX_ENTRIES or size > MAX_BYTES:
        most = f"{MAX_BYTES / 1e9:g} GB" if size > MAX_BYTES else f"{MAX_ENTRIES:,} entries"
        raise UserError(f"{path} holds over {most}, the limit for an archive. {_BY_HAND}")


def _stated_entries(path: Path) -> int:
    """The count at the end of a zip file of over 65,535. zipfile would first list them all."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 98))
        end = file.read()
    return int.from_bytes(end[32:40], "little") if end.startswith(b"PK\x06\x06") else 0


@contextlib.contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except UnicodeDecodeError as error:
        raise UserError(f"The names of the files in {path} are not UTF-8. {_BY_HAND}") from error
    except FileExistsError as error:
        name = printable(Path(error.filename).name)
        raise UserError(f"{path} has two files at one path, named {name}. Rename one.") from error
    except DAMAGE as error:
        # tarfile goes on with a line for each compression that it tried.
        reason = str(getattr(error, "strerror", "") or error).partition(":\n")[0]
        raise UserError(
            f"Cannot unpack {path}: {printable(reason or 'it is cut short').rstrip('.')}. If it is "
            "damaged, fetch it again. If not, unpack it yourself, and give the folder."
        ) from error
