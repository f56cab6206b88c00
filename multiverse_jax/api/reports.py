"""`report`."""

from multiverse_jax.api.results import Figures
from multiverse_jax.errors import UserError
from multiverse_jax.reporting.run_report import write_run_report
from multiverse_jax.runs import TEACHER_FOLDER, RunFolder
from multiverse_jax.storage import AnyPath
from multiverse_jax.studies.report import write_sweep_report
from multiverse_jax.sweeps.folder import SweepFolder


def report(folder: AnyPath, names: bool = True) -> Figures:
    """Writes the page of a run or a sweep, finished or not, and gives its path as `report`.

    Args:
        folder (DIR): A run folder or a sweep folder.
        names: Pages without the names of image files suit sharing.
    """
    sweep, run = SweepFolder(folder), RunFolder(folder)
    if sweep.exists():
        for page in () if names else sweep.path.glob(f"trials/*/{run.report_file.name}"):
            write_run_report(page.parent, names=False)
        return Figures(report=str(write_sweep_report(sweep)))
    if run.identity_file.exists():
        if not names and (teacher := RunFolder(run.path / TEACHER_FOLDER)).report_file.exists():
            write_run_report(teacher.path, names=False)
        return Figures(report=str(write_run_report(run.path, names)))
    raise UserError(
        f"{run.path} holds no run and no sweep. Give the --workdir of `train` or `sweep`."
    )
