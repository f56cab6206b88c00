"""How a sweep runs `train`: on the cores that it is given, and no longer than the sweep lives."""

import os
import signal
import sys
import threading

from multiverse_jax.cli.main import main
from multiverse_jax.studies.local import CORES_VARIABLE


def _stop_when_input_closes() -> None:
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    if cores := os.environ.get(CORES_VARIABLE):
        os.sched_setaffinity(0, map(int, cores.split(",")))
    # Slurm warns every process of a job with this. The parent acts on it.
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    threading.Thread(target=_stop_when_input_closes, daemon=True).start()
    sys.exit(main(["train", *sys.argv[1:]]))
