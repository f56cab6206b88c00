"""A whole run, from a config to a finished folder."""

import contextlib
import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.data.survey import describe
from multiverse_jax.errors import DivergedError, UserError
from multiverse_jax.inference.assessment import assess
from multiverse_jax.inference.model import Model
from multiverse_jax.inference.model_file import read_model, write_model
from multiverse_jax.models.weights import count_params
from multiverse_jax.reporting.run_report import write_run_report
from multiverse_jax.runs import Identity, RunFolder
from multiverse_jax.storage import AnyPath, read_json
from multiverse_jax.training import hosts
from multiverse_jax.training.compiled import CompiledRun, compile_run
from multiverse_jax.training.loop import fit
from multiverse_jax.training.progress import Progress
from multiverse_jax.training.provenance import provenance
from multiverse_jax.training.setup import set_up

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder
    model: Model
    result: dict[str, Any]


def run(
    config: ConfigDict, workdir: AnyPath | None, data: Mapping[str, np.ndarray] | None = None
) -> FinishedRun:
    """Starts the run, resumes it, or finds it finished."""
    config = checked_config(
        config, {} if data is None else {"data.name": "custom", "data.path": ""}
    )
    setup = set_up(config, data)
    config, dataset = setup.config, setup.dataset
    identity = Identity.of(config, dataset)
    if hosts.largest(identity.digest != hosts.on_primary(lambda: identity.digest)):
        raise UserError("The hosts were given different configs or data. Give all the same.")
    folder = RunFolder(workdir or Path("runs", f"{config.name}-{identity.digest}"))
    if hosts.on_primary(lambda: _is_finished(folder, identity)):
        logger.info("The run in %s is already finished.", folder.path)
        if hosts.is_primary() and not folder.report_file.exists():
            _report(folder)
        return _outcome(folder, config)

    describe(dataset, config.train.balanced)
    if setup.base:
        how = "frozen, so without augmentation" if config.finetune.freeze else "trained further"
        logger.info(
            "The %s trunk, with its fields, comes from %s and is %s.",
            config.model.name,
            config.finetune.model,
            how,
        )
        if (width := setup.base.config.model.embedding) not in (0, config.model.embedding):
            logger.info("Its embedding is left out; --config.model.embedding=%d keeps it.", width)
    compiled = compile_run(setup)
    try:
        _train_in(folder, identity, compiled)
    except DivergedError:
        if hosts.is_primary():
            _report(folder)
        raise
    return _outcome(folder, config)


def _train_in(folder: RunFolder, identity: Identity, compiled: CompiledRun) -> None:
    with contextlib.ExitStack() as stack:
        hosts.on_primary(lambda: stack.enter_context(folder.claim(identity, compiled.config)))
        logger.info(
            "Training %s parameters for %s steps of %s images on %d %s device(s), in %s.",
            f"{count_params(compiled.template.params, compiled.model.copies):,}",
            f"{compiled.total_steps:,}",
            f"{compiled.order.batch_size:,}",
            compiled.mesh.size,
            compiled.mesh.local_devices[0].device_kind,
            folder.path,
        )
        model, progress = fit(compiled, folder)
        hosts.on_primary(lambda: _finish(folder, compiled, model, progress))


def _is_finished(folder: RunFolder, identity: Identity) -> bool:
    folder.check(identity)
    if not folder.result_file.exists():
        return False
    try:
        read_model(folder.model_file), read_json(folder.result_file)
    except UserError as error:
        if not any(folder.checkpoints.glob("*")):
            raise UserError(
                f"The run in {folder.path} is finished, but its model or result is missing or "
                "damaged, and it has no checkpoints. Put the file back, or give another --workdir."
            ) from error
        logger.warning("The model or result is missing or damaged. A checkpoint will restore it.")
        return False
    return True


def _report(folder: RunFolder) -> None:
    """The model and the result are safe by now, and a figure that fails must not hide them."""
    try:
        write_run_report(folder.path)
    except Exception as error:
        logger.warning("The report could not be drawn: %s", error)


def _outcome(folder: RunFolder, config: ConfigDict) -> FinishedRun:
    def read() -> FinishedRun:
        model = read_model(folder.model_file, config.model.name)
        model = dataclasses.replace(model, folder=folder.path.absolute())
        return FinishedRun(folder, model, read_json(folder.result_file))

    return hosts.on_primary(read)


def _finish(folder: RunFolder, compiled: CompiledRun, model: Model, progress: Progress) -> None:
    logger.info("Scoring the weights of step %s.", f"{progress.best_step:,}")
    figures, arrays = assess(model, compiled.dataset)
    model = dataclasses.replace(model, threshold=figures.get("transfer_threshold"))
    write_model(model, folder.model_file)
    training = {
        "steps": progress.step,
        "best_step": progress.best_step,
        "seconds": progress.seconds,
        "images_per_second": progress.step * compiled.order.batch_size / progress.seconds,
    }
    folder.finish(figures | training | provenance(compiled), arrays)
    _report(folder)
