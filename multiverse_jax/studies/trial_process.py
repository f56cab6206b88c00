"""One trial as a process of its own, so that all its memory is returned when it ends."""

import os
import subprocess
import sys
from collections.abc import Mapping

from multiverse_jax.errors import explain_os_errors
from multiverse_jax.storage import DISK_REMEDY
from multiverse_jax.sweeps import SweepFolder


class TrialProcess:
    """The `train` command on a trial's config, with its output appended to the trial's log."""

    def __init__(
        self, folder: SweepFolder, name: str, environment: Mapping[str, str] | None = None
    ) -> None:
        log = folder.log_file(name)
        command = [
            *(sys.executable, "-m", "multiverse_jax.cli.trial"),
            f"--config={folder.config_file(name)}",
            f"--workdir={folder.run_folder(name).path}",
        ]
        with explain_os_errors(f"write {log}", DISK_REMEDY):
            log.parent.mkdir(exist_ok=True)
            with log.open("ab") as output:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=output,
                    stderr=output,
                    env={**os.environ, **(environment or {})},
                    # A Ctrl-C reaches it through `ask_to_stop` alone, and so only once.
                    process_group=0,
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
