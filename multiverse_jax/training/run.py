"""A whole run, from a config to a finished folder."""

import contextlib
import dataclasses
import glob
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax import zoo
from multiverse_jax.config import checked_config, flatten, load_config
from multiverse_jax.config.recipes import name_of_recipe
from multiverse_jax.config.schema import identity_of
from multiverse_jax.config.settings import wants_own_teacher
from multiverse_jax.data import logbook
from multiverse_jax.data.findings import describe
from multiverse_jax.data.views import Unlabelled
from multiverse_jax.errors import DivergedError, UserError
from multiverse_jax.inference.calibration import FEWEST_IMAGES
from multiverse_jax.inference.loading import in_folder
from multiverse_jax.inference.model import Model, read_model
from multiverse_jax.models.classifier import count_params
from multiverse_jax.rules import AUTO
from multiverse_jax.runs import TEACHER_FOLDER, Identity, RunFolder, used_fields
from multiverse_jax.storage import AnyPath, read_json
from multiverse_jax.training import hosts
from multiverse_jax.training.compiled import CompiledRun, check_feasible, compile_run
from multiverse_jax.training.distilling import load_teacher
from multiverse_jax.training.finetuning import load_base
from multiverse_jax.training.finishing import draw_report, finish
from multiverse_jax.training.loop import fit
from multiverse_jax.training.overtaking import fit_student
from multiverse_jax.training.resolve import log_choices, reopened, with_teacher_weighed
from multiverse_jax.training.setup import Setup, set_up

logger = logging.getLogger(__name__)

_TEACHERS_OWN = tuple(
    f"data.{name}"
    for name in ("image_size", "largest_size", "pixels", "channels", "standardize", "whiten")
)


@dataclasses.dataclass(frozen=True)
class FinishedRun:
    folder: RunFolder
    model: Model
    result: dict[str, Any]


@hosts.compiling_alike()
@logbook.recording()
def run(
    request: ConfigDict, workdir: AnyPath | None, data: Mapping[str, np.ndarray] | None = None
) -> FinishedRun:
    """Starts the run, resumes it, or finds it finished."""
    request = checked_config(
        request, {} if data is None else {"data.name": "custom", "data.path": ""}
    )
    resumes = not workdir and hosts.on_primary(lambda: _is_its_origin(request))
    if request.origin and not resumes:
        alone = set_up(_untaught(request), data)
        if hosts.on_primary(lambda: _has_other_data_than_its_origin(alone)):
            request = reopened(request)
    own_teacher = wants_own_teacher(request)
    if own_teacher:
        request = _with_its_teacher(request, workdir, data)
    setup = set_up(request, data)
    config, identity = setup.config, setup.identity
    if hosts.largest(identity.digest != hosts.on_primary(lambda: identity.digest)):
        raise UserError("The hosts were given different configs or data. Give all the same.")
    workdir = config.origin if resumes else workdir
    folder = RunFolder(workdir or hosts.on_primary(lambda: _default_folder(config, identity)))
    if hosts.on_primary(lambda: _is_finished(folder, identity)):
        logger.info("The run in %s is already finished.", folder.path)
        if hosts.is_primary() and not folder.report_file.exists():
            draw_report(folder)
        return _outcome(folder, config)

    _describe(setup)
    compiled = compile_run(setup)
    # A teacher that was trained first is found again by its config, also after the folder moves.
    stored = checked_config(config, {"distill.teacher": ""}) if own_teacher else config
    try:
        _train_in(folder, identity, stored, compiled)
    except DivergedError:
        if hosts.is_primary():
            draw_report(folder)
        raise
    return _outcome(folder, config)


def _is_its_origin(request: ConfigDict) -> bool:
    """Whether it is a stored run's config, with no override that could make another run."""
    if not request.origin:
        return False
    stored, values = used_fields(RunFolder(request.origin).read_config()), flatten(request)
    return all(values.get(n) == v for n, v in stored.items() if identity_of(n) != "none")


def _has_other_data_than_its_origin(setup: Setup) -> bool:
    return RunFolder(setup.config.origin).read_identity().data_digest != setup.dataset.digest


def _default_folder(config: ConfigDict, identity: Identity) -> Path:
    """The folder that holds this run already, or else a new one under `runs/`."""
    of_this_data = []
    for folder in _stored_runs(config.origin, Path("runs"), config.name):
        with contextlib.suppress(UserError):  # A damaged folder holds no run to go on with.
            stored, data = folder.read_identity(), folder.read_config().data
            if not (differences := identity.differences_from(stored)):
                return folder.path
            if (data.name, data.path) == (config.data.name, config.data.path):
                of_this_data.append((differences, folder.path, folder.way_back(identity, stored)))
    if of_this_data:
        differences, path, way_back = min(of_this_data, key=lambda found: len(found[0]))
        logger.warning("This is a new run. In %s, %s. %s", path, "; ".join(differences), way_back)
    return Path("runs", f"{config.name}-{identity.digest}")


def _stored_runs(first: AnyPath, parent: Path, name: str) -> list[RunFolder]:
    """The runs among `first` and the default folders in `parent` of a config of that name."""
    paths = [first] * bool(first) + sorted(parent.glob(f"{glob.escape(name)}-{'[0-9a-f]' * 8}"))
    return [folder for folder in map(RunFolder, paths) if folder.identity_file.exists()]


def _untaught(student: ConfigDict) -> ConfigDict:
    fields = ("teacher", "teacher_config", "images", "digest")
    return checked_config(student, {f"distill.{field}": "" for field in fields})


def _with_its_teacher(
    student: ConfigDict, workdir: AnyPath | None, data: Mapping[str, np.ndarray] | None
) -> ConfigDict:
    """Trains one, unless it cannot help, on the student's data and splits at a size of its own.

    It resumes as any run does.
    """
    alone = set_up(_untaught(student), data)
    student = with_teacher_weighed(student, alone.survey)
    if student.distill.spare_teacher and student.distill.check and not student.distill.images:
        return student
    student = checked_config(student, {"distill.spare_teacher": False})
    # Whatever would stop the student is found before the teacher's minutes are spent.
    check_feasible(alone.config, alone.dataset)
    if student.distill.images:
        geometry = alone.dataset.preprocessing.geometry
        Unlabelled.at(student.distill.images, student.data).views(geometry, student.data)
    folder = hosts.on_primary(lambda: _teachers_folder(workdir, alone)) if workdir else None
    shared = {
        name: value
        for name, value in flatten({"data": student.data, "seed": student.seed}).items()
        if name not in _TEACHERS_OWN
    }
    recipe = hosts.on_primary(lambda: _teachers_config(student, alone))
    teacher = load_config(recipe, shared)
    # What speaks against mirroring the images holds for the teacher too. At `auto` it finds that.
    if not alone.config.augment.flip and not student.augment.flip == teacher.augment.flip == AUTO:
        teacher.augment.flip = False
    try:
        load_base(teacher)
    except UserError as error:
        raise UserError(
            f"{error}\nThat is about the teacher. To change its fields, train it by itself with "
            f"--config={recipe}, and give its run as --config.distill.teacher."
        ) from error
    purpose = ", to label the images of distill.images" if student.distill.images else ""
    logger.info("Training the teacher first, by the config %s%s.", recipe, purpose)
    return checked_config(student, {"distill.teacher": run(teacher, folder, data).folder.path})


def _teachers_config(student: ConfigDict, alone: Setup) -> AnyPath:
    """A stored student's teacher keeps its stored config, whatever has become of its recipe."""
    recipe, origin = student.distill.teacher_config, Path(student.origin)
    if not student.origin or RunFolder(origin).read_config().distill.teacher_config != recipe:
        return recipe
    for folder in _stored_runs(origin / TEACHER_FOLDER, origin.parent, name_of_recipe(recipe)):
        with contextlib.suppress(UserError):  # It is unfinished, or of other classes.
            taught = checked_config(student, {"distill.teacher": folder.path})
            teacher = load_teacher(taught, alone.survey.class_names)
            if teacher and student.distill.digest in (teacher.digest, teacher.former_digest):
                return folder.config_file
    return recipe


def _teachers_folder(workdir: AnyPath, alone: Setup) -> Path:
    """Refuses a `workdir` that the student could not use afterwards."""
    student = RunFolder(workdir)
    teacher = RunFolder(student.path / TEACHER_FOLDER)
    if not os.path.exists(student.identity_file):  # noqa: PTH110  (`check` explains OS errors)
        student.check(alone.identity)
    elif not teacher.identity_file.exists():
        raise UserError(
            f"{student.path} holds a run, but no teacher's run in {TEACHER_FOLDER}/. It is "
            "untouched. Name its teacher with --config.distill.teacher, or give another --workdir."
        )
    return teacher.path


def _describe(setup: Setup) -> None:
    config, dataset, teaching = setup.config, setup.dataset, setup.teaching
    describe(dataset, config.train.balanced, config.data.orientations)
    log_choices(config)
    if setup.base:
        how = "frozen" if config.finetune.freeze else "trained further"
        source = config.finetune.model or config.finetune.warm_start
        fields = ", with its fields," if config.finetune.model else ""
        logger.info(
            "The %s trunk%s comes from %s and is %s.", config.model.name, fields, source, how
        )
        width = setup.base.config.model.embedding
        if config.finetune.model and width not in (0, config.model.embedding):
            logger.info("Its embedding is left out; --config.model.embedding=%d keeps it.", width)
        if card := zoo.cards().get(source):
            logger.info("Its terms hold for the new model too: %s", card["terms"])
    elif config.finetune.warm_start:
        logger.info("This trunk starts from nothing, since finetune.warm_start does not suit it.")
    if config.distill.teacher_config and not (teaching or wants_own_teacher(config)):
        logger.info("There is no teacher, since distill.images has no further images to label.")
    if config.train.calibrate and len(dataset.validation or ()) < FEWEST_IMAGES:
        logger.warning(
            "With under %d validation images, probabilities will not be calibrated.", FEWEST_IMAGES
        )
    if teaching and config.distill.images:
        logger.info(
            "The teacher also labels %s images of %s. Left out, as copies of held-out images: %s.",
            f"{len(teaching.extras):,}",
            config.distill.images,
            f"{teaching.left_out:,}",
        )


def _train_in(
    folder: RunFolder, identity: Identity, stored: ConfigDict, compiled: CompiledRun
) -> None:
    with contextlib.ExitStack() as stack:
        hosts.on_primary(lambda: stack.enter_context(folder.claim(identity, stored)))
        logger.info(
            "Training %s parameters for %s steps of %s images on %d %s device(s), in %s.",
            f"{count_params(compiled.template.params, compiled.model.copies):,}",
            f"{compiled.total_steps:,}",
            f"{compiled.order.batch_size:,}",
            compiled.mesh.size,
            compiled.mesh.local_devices[0].device_kind,
            folder.path,
        )
        if compiled.teaching and compiled.config.distill.check:
            compiled, model, progress = fit_student(compiled, folder)
        else:
            model, progress = fit(compiled, folder)
        hosts.on_primary(lambda: finish(folder, compiled, model, progress))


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


def _outcome(folder: RunFolder, config: ConfigDict) -> FinishedRun:
    def read() -> FinishedRun:
        model = in_folder(read_model(folder.model_file, config.model.name), folder)
        return FinishedRun(folder, model, read_json(folder.result_file))

    return hosts.on_primary(read)
