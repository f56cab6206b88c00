"""`report`."""

from multiverse_jax.api.results import Figures
from multiverse_jax.errors import UserError
from multiverse_jax.reporting.run_report import write_run_report
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import AnyPath
from multiverse_jax.studies.report import write_sweep_report
from multiverse_jax.sweeps.folder import SweepFolder


def report(folder: AnyPath) -> Figures:
    """Writes the page of a run or a sweep, finished or not, and gives its path as "report"."""
    sweep, run = SweepFolder(folder), RunFolder(folder)
    if sweep.exists():
        return Figures(report=str(write_sweep_report(sweep)))
    if run.identity_file.exists():
        return Figures(report=str(write_run_report(run.path)))
    raise UserError(
        f"{run.path} holds no run and no sweep. Give the --workdir of `train` or `sweep`."
    )
