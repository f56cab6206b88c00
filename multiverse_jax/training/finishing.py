"""From the chosen weights to a finished run folder."""

import dataclasses
import logging

from multiverse_jax.inference.calibration import FEWEST_IMAGES, calibrated
from multiverse_jax.inference.model import Model, write_model
from multiverse_jax.inference.recognising import with_known_rule
from multiverse_jax.inference.scoring import assess
from multiverse_jax.reporting.run_report import write_run_report
from multiverse_jax.runs import RunFolder
from multiverse_jax.training.compiled import CompiledRun
from multiverse_jax.training.distilling import teacher_figures
from multiverse_jax.training.examples import augmented_sheet
from multiverse_jax.training.progress import Progress
from multiverse_jax.training.provenance import provenance

logger = logging.getLogger(__name__)


def finish(folder: RunFolder, compiled: CompiledRun, model: Model, progress: Progress) -> None:
    logger.info("Scoring the weights of step %s.", f"{progress.best_step:,}")
    config, dataset, further = compiled.config, compiled.dataset, {}
    if config.train.calibrate and dataset.validation and len(dataset.validation) >= FEWEST_IMAGES:
        model, further["temperature"] = calibrated(model, dataset.validation)
    if compiled.teaching:
        further |= teacher_figures(compiled.teaching, dataset)
    figures, arrays = assess(model, dataset)
    if any(config.augment.values()):
        arrays["augmented"] = augmented_sheet(
            compiled.examples, dataset.train.images, compiled.augment, dataset.preprocessing
        )
    model = dataclasses.replace(model, threshold=figures.get("transfer_threshold"))
    write_model(with_known_rule(model, dataset), folder.model_file)
    training = {
        "steps": progress.step,
        "best_step": progress.best_step,
        "seconds": progress.seconds,
        "images_per_second": progress.step * compiled.order.batch_size / progress.seconds,
    }
    folder.finish(figures | further | training | provenance(compiled), arrays)
    draw_report(folder)


def draw_report(folder: RunFolder) -> None:
    """The model and the result are safe by now, and a figure that fails must not hide them."""
    try:
        write_run_report(folder.path)
    except Exception as error:
        logger.warning("The report could not be drawn: %s", error)
