"""The process that trains one trial: on the cores that it is given, while its sweep lives."""

import os
import signal
import sys
import threading

from multiverse_jax import process
from multiverse_jax.console import exit_status

CORES_VARIABLE = "MULTIVERSE_JAX_TRIAL_CORES"


def main(config_file: str, workdir: str) -> int:
    if cores := os.environ.get(CORES_VARIABLE):
        os.sched_setaffinity(0, map(int, cores.split(",")))
    if hasattr(signal, "SIGUSR2"):
        # Slurm warns every process of a job with this. The parent acts on it.
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    # On Windows, a read that waits on standard input itself blocks the loading of libraries.
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    process.keep_freed_memory()
    threading.Thread(target=_stop_when_closed, args=(lifeline,), daemon=True).start()
    return exit_status(lambda: _train(config_file, workdir), whole_process=True)


def _stop_when_closed(pipe: int) -> None:
    os.read(pipe, 1)
    # Not `os.kill`, which on Windows ends a process without calling its handler.
    signal.raise_signal(signal.SIGTERM)


def _train(config_file: str, workdir: str) -> None:
    # Imported late, so that the threads which libraries start keep to this trial's cores.
    from multiverse_jax.config import load_config
    from multiverse_jax.training.run import run

    config = load_config(config_file)
    process.start(cache_dir=config.data.cache_dir)
    run(config, workdir)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
