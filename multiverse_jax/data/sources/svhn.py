"""SVHN's cropped digits (Netzer et al. 2011), from the official .mat files."""

import itertools
import zlib
from pathlib import Path

import numpy as np

from multiverse_jax.data.cache import digest_of, fingerprint
from multiverse_jax.data.sources.source import Listing, Part, Source, check_labels
from multiverse_jax.errors import UserError

_TRAIN, _TEST, _EXTRA = "train_32x32.mat", "test_32x32.mat", "extra_32x32.mat"


def svhn_files(extra: bool) -> list[str]:
    return [_TRAIN, _TEST, _EXTRA] if extra else [_TRAIN, _TEST]


def find_svhn(path: Path, root: Path, *, extra: bool, training: bool) -> Source | None:
    """The files at `path`, which is one of them or their folder. Evaluation needs only one."""
    if path.is_file():
        found = path.suffix.lower() == ".mat"
    else:
        found = any((path / name).is_file() for name in svhn_files(extra=True))
    if not found:
        return None
    folder = path.parent if path.is_file() else path
    if training:
        files = {name: folder / name for name in svhn_files(extra)}
    else:
        files = {_TEST: path if path.is_file() else folder / _TEST}
    if missing := [name for name, file in files.items() if not file.is_file()]:
        raise UserError(
            f"{folder} lacks SVHN's {' and '.join(missing)}. "
            "Add it from http://ufldl.stanford.edu/housenumbers/."
        )
    return svhn_source(files, root)


def svhn_source(files: dict[str, Path], root: Path) -> Source:
    """`files` gives the paths by official name."""
    content = digest_of(list(files), fingerprint([str(file) for file in files.values()], root))
    return Source("svhn", "SVHN", content, lambda: _read(files))


def _read(files: dict[str, Path]) -> Listing:
    parts = {}
    for split, names in {"train": (_TRAIN, _EXTRA), "test": (_TEST,)}.items():
        if blocks := [_read_mat(files[name]) for name in names if name in files]:
            images, labels = zip(*blocks, strict=True)
            # Views of each image, since joining the blocks would take their memory again.
            parts[split] = Part.whole([*itertools.chain(*images)], np.concatenate(labels))
    return Listing(parts, tuple("0123456789"))


def _read_mat(path: Path) -> tuple[np.ndarray, np.ndarray]:
    from scipy.io.matlab import MatReadError, loadmat

    remedy = "Download it again from http://ufldl.stanford.edu/housenumbers/."
    damage = (MatReadError, OSError, ValueError, TypeError, IndexError, zlib.error)
    try:
        content = loadmat(path, variable_names=["X", "y"])
    except (*damage, NotImplementedError) as error:
        raise UserError(f"{path} is damaged or not SVHN's ({error}). {remedy}") from error
    images, labels = content.get("X"), content.get("y")
    if images is None or labels is None:
        raise UserError(f"{path} lacks the arrays X and y of SVHN's cropped digits. {remedy}")
    if images.shape[:3] != (32, 32, 3) or images.dtype != np.uint8 or not images.size:
        raise UserError(
            f"X in {path} is {images.dtype} {images.shape}, not uint8 (32, 32, 3, N). {remedy}"
        )
    # A view, not a copy. MATLAB drops the last axis of a single image.
    images = np.moveaxis(images if images.ndim == 4 else images[..., None], -1, 0)
    # The files write the digit 0 as 10.
    return images, check_labels(labels.ravel(), len(images), 11, str(path)) % 10
