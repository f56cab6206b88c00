"""Running trials as a Slurm job array, through submitit."""

import dataclasses
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from multiverse_jax.errors import UserError
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.sweeps.worker import TrialProcess, search_path

_DEFAULT_OPTIONS = {"timeout_min": 60, "cpus_per_task": 2, "name": "multiverse-jax"}
# How often a job may reach its time limit and be queued again.
_MOST_TIMEOUTS = 100
_SECONDS_FOR_SLURM_TO_ACT = 120


@dataclasses.dataclass
class _Job:
    folder: SweepFolder
    name: str
    environment: Mapping[str, str]
    process: TrialProcess | None = None

    def __call__(self) -> None:
        self.process = TrialProcess(self.folder, self.name, self.environment)
        while self.process.status is None:  # Not `wait`, which `checkpoint` could not re-enter.
            time.sleep(0.2)
        if self.process.status in (128 + signal.SIGTERM, -signal.SIGTERM):
            # Pre-emption stops the trial first. Ending now would count the job as done.
            time.sleep(_SECONDS_FOR_SLURM_TO_ACT)

    def checkpoint(self) -> Any:
        """Submitit calls this on pre-emption and at the time limit, and queues what it returns."""
        import submitit

        if self.process:
            self.process.ask_to_stop()
            self.process.wait()
        return submitit.helpers.DelayedSubmission(_Job(self.folder, self.name, self.environment))


def run_on_slurm(
    folder: SweepFolder, names: Sequence[str], options: Mapping[str, Any], cluster: str = "slurm"
) -> Iterator[str]:
    """`options` are those of submitit's `AutoExecutor`. Leaving early cancels the jobs."""
    try:
        import submitit
    except ImportError:
        raise UserError("--slurm needs the slurm extra: `make install EXTRA=slurm`.") from None

    shared = SweepFolder(folder.path.absolute())
    try:
        executor = submitit.AutoExecutor(
            shared.path / "slurm", cluster, slurm_max_num_timeout=_MOST_TIMEOUTS
        )
        executor.update_parameters(**_DEFAULT_OPTIONS | dict(options))
        submitted = executor.submit_array([_Job(shared, name, search_path()) for name in names])
    except (RuntimeError, NameError, TypeError, ValueError, AssertionError) as error:
        raise UserError(f"Cannot submit to Slurm: {' '.join(str(error).split())[:400]}") from error
    jobs = dict(zip(names, submitted, strict=True))
    try:
        while jobs:
            time.sleep(1)
            for name in [name for name, job in jobs.items() if job.done()]:
                del jobs[name]
                yield name
    finally:
        for job in jobs.values():
            job.cancel(check=False)
