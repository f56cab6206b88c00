"""`sweep`."""

import collections
import functools
import logging
import math
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, overload

from ml_collections import ConfigDict

from multiverse_jax import studies
from multiverse_jax.api.results import Figures, Rows
from multiverse_jax.config import checked_config, load_config
from multiverse_jax.errors import UserError
from multiverse_jax.reporting.page import PAGE_NAME
from multiverse_jax.rules import POSITIVE, one_of, whole
from multiverse_jax.storage import AnyPath
from multiverse_jax.studies.catalogue import findings
from multiverse_jax.studies.report import write_sweep_report
from multiverse_jax.studies.request import StudyRequest
from multiverse_jax.sweeps.estimate import estimate_seconds
from multiverse_jax.sweeps.folder import SweepFolder
from multiverse_jax.sweeps.local import run_locally
from multiverse_jax.sweeps.pooling import best_on_validation
from multiverse_jax.sweeps.report import result_rows
from multiverse_jax.sweeps.request import Request, StoredTrials, Varied, check_varied, product
from multiverse_jax.sweeps.running import Executor, run_sweep
from multiverse_jax.sweeps.slurm import run_on_slurm

logger = logging.getLogger(__name__)


class SweepResult(Rows):
    """The rows of `results.csv`, which cover every trial that the folder has been given.

    Attributes:
        best: The setting with the lowest mean validation error, for each data set.
        claims: The studies' claims, each with its measurements and verdict.
        summary: What the command prints with `--json`.
        failed: The logs of the trials that ended in an error. The same call tries them again.
    """

    def __init__(self, folder: SweepFolder, failed: Sequence[str]) -> None:
        trials = folder.trials()
        super().__init__(result_rows(trials))
        self.best = Rows(
            {"validation_error": setting.mean("validation_error"), **setting.values}
            for setting in best_on_validation(trials)
        )
        self.claims = Rows(
            {"study": finding.name, "label": finding.label, **claim.as_dict()}
            for finding in findings(folder)
            for claim in finding.claims
        )
        self.summary = Figures(
            trials=dict(collections.Counter(trial.status for trial in trials)),
            claims=list(self.claims),
            results=str(folder.results_file),
            report=str(folder.path / PAGE_NAME),
        )
        self.failed = [str(folder.log_file(name)) for name in failed]


@overload
def sweep(
    config: ConfigDict | AnyPath,
    workdir: AnyPath,
    vary: Varied | None = ...,
    *,
    study: str | Sequence[str] = ...,
    scale: str = ...,
    workers: int | None = ...,
    minutes: float | None = ...,
    slurm: Mapping[str, Any] | None = ...,
    dry_run: Literal[False] = ...,
) -> SweepResult: ...
@overload
def sweep(
    config: ConfigDict | AnyPath,
    workdir: AnyPath,
    vary: Varied | None = ...,
    *,
    dry_run: Literal[True],
    **options: Any,
) -> Figures: ...
def sweep(  # type: ignore[misc]
    config: ConfigDict | AnyPath,
    workdir: AnyPath,
    vary: Varied | None = None,
    *,
    study: str | Sequence[str] = (),
    scale: str = "laptop",
    workers: int | None = None,
    minutes: float | None = None,
    slurm: Mapping[str, Any] | None = None,
    dry_run: bool = False,
) -> SweepResult | Figures:
    """Trains every combination of some values, or named studies, and reports on them.

    Repeating it resumes the sweep, and other values extend it.

    Args:
        config: The base of every trial: a config, or what `load_config` takes. It is not changed.
        workdir (DIR): The sweep folder.
        vary (FIELD=A,B): A field and its values. Put a value that has commas in brackets.
        study (NAME,NAME): Studies to run, each at every varied value.
        scale: The sizes in a study.
        workers: Trials at a time, which can share a GPU; by default one for each GPU or core.
        minutes (N): Saves and stops after this long.
        slurm (OPTION=VALUE): Runs on Slurm, with any of submitit's options.
        dry_run: Only counts the trials and estimates their time.

    Note:
        In Python, `vary` and `slurm` are dicts, such as `{"model.layers": [1, 2, 4]}` and
        `{"slurm_partition": "gpu"}`. `slurm={}` takes the defaults.
    """
    deadline = math.inf
    if minutes is not None:
        deadline = time.monotonic() + 60 * POSITIVE.checked("minutes", minutes)
    execute = _executor(workers, deadline, slurm)
    folder = SweepFolder(workdir)
    request = _request(StoredTrials(folder), config, vary or {}, study, scale)
    request.warn_if_all_are_new()
    if dry_run:
        request.add_sequels(folder)
        pending = [request.setups[name] for name in request.pending(folder)]
        return Figures(
            trials=len(request.setups),
            to_run=len(pending),
            seconds=estimate_seconds(pending),
            more_to_follow=request.incomplete,
        )
    run_sweep(folder, request, execute, write_sweep_report)
    left = request.pending(folder)
    if left and time.monotonic() >= deadline:
        logger.info("Time is up, with %d trial(s) left. The same command goes on.", len(left))
        return SweepResult(folder, failed=())
    return SweepResult(folder, failed=left)


def _executor(workers: int | None, deadline: float, slurm: Mapping[str, Any] | None) -> Executor:
    if slurm is None:
        most = 0 if workers is None else whole(1).checked("workers", workers)
        return functools.partial(run_locally, workers=most, deadline=deadline)
    if not isinstance(slurm, Mapping):
        raise UserError(f"slurm must be a dict of submitit's options, or {{}}, not {slurm!r}.")
    if deadline < math.inf:
        raise UserError("minutes is for this machine. On Slurm, set the option timeout_min.")
    return functools.partial(run_on_slurm, options=slurm)


def _request(
    stored: StoredTrials,
    config: ConfigDict | AnyPath,
    varied: Varied,
    study: str | Sequence[str],
    scale: str,
) -> Request:
    check_varied(varied)
    base = checked_config(config if isinstance(config, ConfigDict) else load_config(config))
    if study:
        given = study.split(",") if isinstance(study, str) else study
        names = [one_of(*studies.NAMES).checked("study", str(name).strip()) for name in given]
        of_studies = StudyRequest(stored)
        of_studies.add_studies(base, names, one_of(*studies.SCALES).checked("scale", scale), varied)
        return of_studies
    if not varied:
        raise UserError("Say what to sweep: --vary=model.layers=1,2,4 or --study=NAME.")
    request = Request(stored)
    names = request.add(base, product(varied))
    if repeated := len(names) - len(set(names)):
        logger.warning(
            "%d of the %d combinations repeat another: some values change nothing.",
            repeated,
            len(names),
        )
    return request
