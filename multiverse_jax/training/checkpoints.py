"""Snapshots on disk, written by Orbax in the background and checked against a digest when read."""

import concurrent.futures
import dataclasses
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import jax
import numpy as np

from multiverse_jax.errors import UserError
from multiverse_jax.storage import DISK_REMEDY, digest_arrays
from multiverse_jax.training.progress import Progress, Snapshot
from multiverse_jax.training.state import TrainState

logger = logging.getLogger(__name__)


class Checkpoints:
    """A folder for each step. It keeps the latest checkpoint and the good one before it.

    Arrays are stored unsharded, so a run resumes on any number of devices.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder.absolute()  # Orbax fails late on a relative path.
        self._writer = concurrent.futures.ThreadPoolExecutor(1, "checkpoint")
        self._saving: concurrent.futures.Future[None] | None = None
        self._last_good: Path | None = None

    def restore(self, template: TrainState) -> Snapshot | None:
        """The latest sound snapshot, with the structure of `template`, or None."""
        steps = [path for path in self._folder.glob("*") if path.name.isdecimal()]
        for path in sorted(steps, key=lambda path: int(path.name), reverse=True):
            try:
                snapshot = _unpack(_checkpointer().restore(path), template)
            except Exception as error:  # Orbax reports damage as a bare Exception.
                logger.warning(
                    "Checkpoint %s is damaged, so the run falls back to before it.", path
                )
                logger.debug("The cause: %r", error)
            else:
                self._last_good = path
                return snapshot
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
        path = self._folder / str(snapshot.progress.step)
        try:
            # Orbax writes beside the path and then renames. `force` replaces a damaged checkpoint.
            _checkpointer().save(path, _pack(snapshot), force=True)
        except Exception as error:
            self._remove(self._folder.glob(f"{path.name}.*"))
            raise UserError(
                f"Cannot write checkpoint {path}: {_os_reason(error)}. Earlier ones are intact.\n"
                + DISK_REMEDY
            ) from error
        self._remove(set(self._folder.glob("[0-9]*")) - {path, self._last_good})
        self._last_good = path

    @staticmethod
    def _remove(paths: Any) -> None:
        for path in paths:
            shutil.rmtree(path, ignore_errors=True)


def _checkpointer() -> Any:
    import orbax.checkpoint as ocp

    # Only the primary host saves, so Orbax must not wait for the others.
    alone = ocp.options.MultiprocessingOptions(active_processes={0})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _named_leaves(state: Any, best: Any) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path({"state": state, "best": best})
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in leaves}


def _pack(snapshot: Snapshot) -> dict[str, np.ndarray]:
    arrays = _named_leaves(snapshot.state, snapshot.best)
    progress = json.dumps(dataclasses.asdict(snapshot.progress))
    arrays["progress"] = np.frombuffer(progress.encode(), np.uint8)
    return arrays | {"sha256": np.frombuffer(bytes.fromhex(digest_arrays(arrays)), np.uint8)}


def _unpack(arrays: dict[str, np.ndarray], template: TrainState) -> Snapshot:
    if arrays.pop("sha256").tobytes().hex() != digest_arrays(arrays):
        raise ValueError("The content does not match its digest.")
    leaves = []
    for name, like in _named_leaves(template, template.variables).items():
        if (arrays[name].shape, arrays[name].dtype) != (like.shape, like.dtype):
            raise ValueError(f"{name} has another shape or type than this model's.")
        leaves.append(arrays[name])
    tree = jax.tree.structure({"state": template, "best": template.variables}).unflatten(leaves)
    return Snapshot(
        tree["state"], tree["best"], Progress(**json.loads(arrays["progress"].tobytes()))
    )


def _os_reason(error: BaseException) -> str:
    """The system's own words, out of the pages that the storage library wraps them in."""
    text = " ".join(str(error).split())
    for reason in ("No space left on device", "Disk quota exceeded", "File too large"):
        if reason in text:
            return reason
    return text[:200]
