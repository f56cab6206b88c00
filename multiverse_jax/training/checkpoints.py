"""Snapshots on disk, written by Orbax in the background and checked against a digest when read."""

import concurrent.futures
import dataclasses
import errno
import hashlib
import json
import logging
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from multiverse_jax.errors import UserError
from multiverse_jax.models.classifier import Variables
from multiverse_jax.storage import DISK_REMEDY, write_atomically
from multiverse_jax.training.step import TrainState

logger = logging.getLogger(__name__)

_DIGEST_FILE = "sha256"
# Room for Orbax's own files, beside the arrays.
_SPARE_BYTES = 2**18


@dataclasses.dataclass
class Progress:
    """What the loop knows beside the train state: plain numbers, stored as JSON.

    Attributes:
        step: Steps whose metrics have been counted.
        seconds: Time in the loop, over all resumptions, compilation aside.
        best_step: That of the weights to keep; 0 before the first validation.
        best_error: The lowest validation error so far. `best_loss` breaks ties.
        unlogged_steps: Steps since the last line of metrics.
        unlogged_sums: Their metrics, summed.
        trunk_answer: What a user's trunk computed with this step's weights, by which an edit of
            its code is noticed.
    """

    step: int = 0
    seconds: float = 0.0
    best_step: int = 0
    best_error: float = float("inf")
    best_loss: float = float("inf")
    unlogged_steps: int = 0
    unlogged_sums: dict[str, float] = dataclasses.field(default_factory=dict)
    trunk_answer: list[float] = dataclasses.field(default_factory=list)

    def count(self, metrics: dict[str, float]) -> None:
        self.step += 1
        self.unlogged_steps += 1
        for name, value in metrics.items():
            self.unlogged_sums[name] = self.unlogged_sums.get(name, 0.0) + value

    def take_means(self) -> dict[str, float]:
        means = {name: total / self.unlogged_steps for name, total in self.unlogged_sums.items()}
        self.unlogged_steps, self.unlogged_sums = 0, {}
        return means


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A run at one step, in host memory. The best weights so far travel with it."""

    state: TrainState
    best: Variables
    progress: Progress


class Checkpoints:
    """A folder for each step. It keeps the latest checkpoint and the good one before it.

    Arrays are stored unsharded, so a run resumes on any number of devices.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()  # Orbax fails late on a relative path.
        self._orbax = _handler()
        self._writer = concurrent.futures.ThreadPoolExecutor(1, "checkpoint")
        self._saving: concurrent.futures.Future[None] | None = None
        self._last_good: Path | None = None

    def restore(self, template: TrainState) -> Snapshot | None:
        """The latest sound snapshot, with the structure of `template`, or None."""
        steps = [path for path in self._folder.glob("*") if path.name.isdecimal()]
        for path in sorted(steps, key=lambda path: int(path.name), reverse=True):
            # Orbax itself restores a flipped bit without a word.
            digest_file = path / _DIGEST_FILE
            if digest_file.is_file() and digest_file.read_bytes() == _digest(path):
                self._last_good = path
                return _unpack(self._orbax.restore(epath.Path(path)), template, path)
            logger.warning("Checkpoint %s is damaged, so the run falls back to before it.", path)
        return None

    def save(self, snapshot: Snapshot) -> None:
        self.wait()
        self._saving = self._writer.submit(self._write, snapshot)

    def wait(self) -> None:
        """Returns when all is on disk, or raises the reason why it is not."""
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def raise_if_failed(self) -> None:
        if self._saving and self._saving.done():
            self.wait()

    def close(self) -> None:
        self._writer.shutdown()

    def _write(self, snapshot: Snapshot) -> None:
        path, arrays = self._folder / str(snapshot.progress.step), _pack(snapshot)
        partial = path.with_suffix(".partial")
        try:
            _remove(self._folder.glob("*.partial*"))
            # Orbax's writers would each report a full disk with a traceback of their own.
            needed = sum(array.nbytes for array in arrays.values()) + _SPARE_BYTES
            if shutil.disk_usage(self._folder.parent).free < needed:
                raise OSError(os.strerror(errno.ENOSPC))
            partial.mkdir(parents=True)
            self._orbax.save(epath.Path(partial), arrays)
            _lift_only_store(partial)
            write_atomically(partial / _DIGEST_FILE, _digest(partial))
            _remove([path])  # A damaged checkpoint of this step.
            partial.rename(path)
        except (OSError, ValueError) as error:
            _remove(self._folder.glob("*.partial*"))
            raise UserError(
                f"Cannot write checkpoint {path}: {_reason(error)}. Earlier ones are intact.\n"
                + DISK_REMEDY
            ) from error
        _remove(set(self._folder.glob("[0-9]*")) - {path, self._last_good})
        self._last_good = path


def _handler() -> Any:
    """Orbax's reader and writer of arrays, without the locks that mounted drives may lack."""
    import orbax.checkpoint as ocp
    import tensorstore

    class WithLockFiles(ocp.type_handlers.NumpyHandler):
        async def serialize(self, values: Any, infos: Any, args: Any = None) -> Any:
            locking = {"file_io_locking": {"mode": "lockfile"}}
            context = tensorstore.Context(locking, parent=infos[0].ts_context)
            infos = [info.replace(ts_context=context) for info in infos]
            return await super().serialize(values, infos, args)

    return ocp.PyTreeCheckpointHandler(
        # Only the primary host saves, so Orbax must not wait for the others.
        multiprocessing_options=ocp.options.MultiprocessingOptions(active_processes={0}),
        type_handler_registry=ocp.type_handlers.create_type_handler_registry(
            (np.ndarray, WithLockFiles()),
            (jax.Array, ocp.type_handlers.ArrayHandler()),  # Unused, but Orbax warns without it.
        ),
    )


def _lift_only_store(folder: Path) -> None:
    """Orbax would merge the stores of all hosts into the folder, under a lock. There is one."""
    (store,) = folder.glob("ocdbt.process_*")
    for part in list(store.iterdir()):
        part.rename(folder / part.name)
    store.rmdir()


def _digest(folder: Path) -> bytes:
    """Of the files' content. Hidden ones are left out: file browsers add their own."""
    digest = hashlib.sha256()
    for file in sorted(folder.rglob("[!.]*")):
        if file.is_file() and file.name != _DIGEST_FILE:
            digest.update(file.read_bytes())
    return digest.hexdigest().encode()


def _remove(folders: Iterable[Path]) -> None:
    for folder in list(folders):
        shutil.rmtree(folder, ignore_errors=True)


def _named_leaves(state: Any, best: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path({"state": state, "best": best})
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _pack(snapshot: Snapshot) -> dict[str, np.ndarray]:
    progress = json.dumps(dataclasses.asdict(snapshot.progress)).encode()
    arrays = _named_leaves(snapshot.state, snapshot.best)
    return arrays | {"progress": np.frombuffer(progress, np.uint8)}


def _unpack(arrays: dict[str, np.ndarray], template: TrainState, path: Path) -> Snapshot:
    leaves = []
    for name, like in _named_leaves(template, template.variables).items():
        found = arrays.get(name)
        if found is None or (found.shape, found.dtype) != (like.shape, like.dtype):
            raise UserError(f"Checkpoint {path} is not of this model ({name}). Move it away.")
        leaves.append(found)
    structure = jax.tree.structure({"state": template, "best": template.variables})
    tree = jax.tree.unflatten(structure, leaves)
    progress = Progress(**json.loads(arrays["progress"].tobytes()))
    return Snapshot(tree["state"], tree["best"], progress)


def _reason(error: BaseException) -> str:
    """The system's own words, out of the pages that the storage library wraps them in."""
    text = " ".join(str(error).split())
    usual = map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES))
    return next((reason for reason in usual if reason in text), text[:200])
