"""An .npz file. Uncompressed images are mapped, so the file may be larger than memory."""

import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np

from multiverse_jax.data.cache import fingerprint
from multiverse_jax.data.sources.arrays import KEYS, read_arrays
from multiverse_jax.data.sources.source import Origin, Source
from multiverse_jax.errors import UserError

# A zip member's local header, which ends with the lengths of the two fields that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")


def npz_origin(path: Path, root: Path) -> Origin:
    return Origin("arrays", str(path), fingerprint([str(path)], root), lambda: _read(path))


def _read(path: Path) -> Source:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            arrays = {
                key.lower(): _read_member(path, archive, info)
                for key, info in members.items()
                if key.lower() in KEYS
            }
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError) as error:
        raise UserError(
            f"{path} is damaged or not an .npz file ({error}). Save it again with numpy.savez."
        ) from error
    return read_arrays(arrays, str(path))


def _read_member(path: Path, archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> np.ndarray:
    with archive.open(info) as member:
        if np.lib.format.read_magic(member) == (1, 0):
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
        else:
            shape, fortran_order, dtype = np.lib.format.read_array_header_2_0(member)
        if dtype.hasobject:
            raise UserError(
                f"{info.filename} in {path} holds pickled objects, which are unsafe to load. "
                "Save plain arrays: uint8 images of one size, and names as x.astype(str)."
            )
        if info.compress_type != zipfile.ZIP_STORED or len(shape) < 3 or 0 in shape:
            member.seek(0)
            return np.lib.format.read_array(member)
        header_size = member.tell()
        # zipfile checks the member's CRC when it reaches the end, which a map never does.
        while member.read(1 << 22):
            pass
    with path.open("rb") as file:
        file.seek(info.header_offset)
        fields = _LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))
        offset = file.tell() + sum(fields) + header_size
    return np.memmap(path, dtype, "r", offset, shape, "F" if fortran_order else "C")
