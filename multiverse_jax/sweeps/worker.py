"""One trial as a process of its own, so that all its memory is returned when it ends.

`TrialProcess` starts and stops that process, and `main` is what runs in it.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from multiverse_jax import process
from multiverse_jax.console import exit_status
from multiverse_jax.errors import UserError, explain_os_errors
from multiverse_jax.storage import DISK_REMEDY

if TYPE_CHECKING:
    from multiverse_jax.sweeps.folder import SweepFolder


def search_path() -> dict[str, str]:
    """The environment in which another process finds the modules that this one does."""
    return {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}


def check_importable(trunk: str) -> None:
    """Refuses a `model.name` whose class exists in this process alone."""
    module, is_own, name = trunk.partition(":")
    if not is_own:
        return
    package = module.partition(".")[0]
    # Not `importlib.util.find_spec`, which is content with a module that is already loaded.
    found = any(finder.find_spec(package, None) for finder in sys.meta_path)
    if module == "__main__" or "<locals>" in name or not found:
        raise UserError(
            f"Each trial runs in a process of its own, which cannot import {trunk}. Put the class "
            "at the top level of a file such as trunks.py, and import it from there."
        )


def _own_group() -> dict[str, Any]:
    """A Ctrl-C then reaches the trial through `ask_to_stop` alone, and so only once."""
    if hasattr(os, "setpgid"):
        return {"process_group": 0}
    return {"creationflags": getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)}


class TrialProcess:
    """A worker on a trial's config, with its output appended to the trial's log."""

    def __init__(self, folder: "SweepFolder", name: str, environment: Mapping[str, str]) -> None:
        log = folder.log_file(name)
        # Without -P, the working directory would come before the search path that it is given.
        command = [sys.executable, "-P", "-m", __name__]
        command += [str(folder.config_file(name)), str(folder.run_folder(name).path)]
        with explain_os_errors(f"write {log}", DISK_REMEDY):
            log.parent.mkdir(exist_ok=True)
            with log.open("ab") as output:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env={**os.environ, **environment},
                    **_own_group(),
                )

    @property
    def status(self) -> int | None:
        """Its exit status, or None while it runs."""
        return self._process.poll()

    def ask_to_stop(self) -> None:
        """It saves and exits when its input closes, which a killed parent's does too."""
        assert self._process.stdin
        self._process.stdin.close()

    def wait(self) -> int:
        status = self._process.wait()
        self.ask_to_stop()
        return status


def main(config_file: str, workdir: str) -> int:
    if hasattr(signal, "SIGUSR2"):
        # Slurm warns every process of a job with this. The parent acts on it.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    # On Windows, a read that waits on standard input itself blocks the loading of libraries.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    return exit_status(lambda: _train(config_file, workdir, lifeline), whole_process=True)


def _train(config_file: str, workdir: str, lifeline: int) -> None:
    # Imported late, so that a signal during these slow imports is handled.
    from multiverse_jax.config import load_config
    from multiverse_jax.training.run import run

    config = load_config(config_file)
    process.start(cache_dir=config.data.cache_dir)
    # Only now, since `start` sets up the allocator, which must come before any thread.
    threading.Thread(target=_stop_when_closed, args=(lifeline,), daemon=True).start()
    run(config, workdir)


def _stop_when_closed(pipe: int) -> None:
    os.read(pipe, 1)
    # Not `os.kill`, which on Windows ends a process without calling its handler.
    signal.raise_signal(signal.SIGTERM)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
