"""An .npz file. Uncompressed images are mapped, so the file may be larger than memory."""

import dataclasses
import math
import struct
import zipfile
import zlib
from pathlib import Path

import numpy as np
import psutil

from multiverse_jax.data.cache import fingerprint
from multiverse_jax.data.sources.arrays import read_arrays, usual_keys
from multiverse_jax.data.sources.source import Listing, Source
from multiverse_jax.errors import UserError, listed

# A zip member's local header, which ends with the lengths of the two fields that follow it.
_LOCAL_HEADER = struct.Struct("<26xHH")


def npz_source(path: Path, root: Path) -> Source:
    return Source("arrays", str(path), fingerprint([str(path)], root), lambda: _read(path))


def _read(path: Path) -> Listing:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
            keys = usual_keys(members)
            arrays = {usual: _read_member(path, archive, members[k]) for k, usual in keys.items()}
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError, ValueError) as error:
        raise UserError(
            f"{path} is damaged or not an .npz file ({error}). Save it again with numpy.savez."
        ) from error
    if unused := [key for key in members if key not in keys]:
        warning = f"Left out, as not named like x_train or y_test: the arrays {listed(unused)}"
        if not keys:
            raise UserError(f"There is no x_train in {path}, only {listed(unused)}. Rename them.")
        return dataclasses.replace(read_arrays(arrays, str(path)), warnings=(warning,))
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
        if (size := math.prod(shape) * dtype.itemsize) > info.file_size:
            raise ValueError(f"{info.filename} claims {size:,} bytes, and has {info.file_size:,}")
        if info.compress_type != zipfile.ZIP_STORED or len(shape) < 3 or 0 in shape:
            if size > (free := psutil.virtual_memory().available):
                raise UserError(
                    f"{info.filename} in {path} needs {size / 1e9:,.1f} GB of memory, and "
                    f"{free / 1e9:,.1f} GB are free. Save it with numpy.savez, uncompressed."
                )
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
