"""Writing files whole or not at all, and noticing when stored arrays have changed."""

import hashlib
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from multiverse_jax.errors import explain_os_errors

DISK_REMEDY = "Free some space or mend the folder's permissions, then run the same command again."


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with explain_os_errors(f"write {path}", DISK_REMEDY):
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def digest_arrays(arrays: Mapping[str, np.ndarray], header: str = "") -> str:
    """SHA-256 over `header` and each array's name, dtype, shape and values."""
    digest = hashlib.sha256(header.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name}:{array.dtype.str}:{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
