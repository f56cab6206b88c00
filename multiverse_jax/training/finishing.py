"""From the chosen weights to a finished run folder."""

import dataclasses
import importlib.metadata
import logging
import platform
from typing import Any

import jax

from multiverse_jax.inference.calibration import FEWEST_IMAGES, calibrated
from multiverse_jax.inference.model import Model, write_model
from multiverse_jax.inference.recognising import with_known_rule
from multiverse_jax.inference.scoring import assess
from multiverse_jax.reporting.run_report import write_run_report
from multiverse_jax.reporting.samples import sample_arrays
from multiverse_jax.runs import RunFolder
from multiverse_jax.training.checkpoints import Progress
from multiverse_jax.training.compiled import CompiledRun
from multiverse_jax.training.distilling import learnt_from, teacher_figures
from multiverse_jax.training.feed import augmented_sheet

logger = logging.getLogger(__name__)


def finish(folder: RunFolder, compiled: CompiledRun, model: Model, progress: Progress) -> None:
    logger.info("Scoring the weights of step %s.", f"{progress.best_step:,}")
    config, dataset, further = compiled.config, compiled.dataset, {}
    if config.train.calibrate and dataset.validation and len(dataset.validation) >= FEWEST_IMAGES:
        model, further["temperature"] = calibrated(model, dataset.validation, dataset.train.labels)
    learnt = dataset.learnt
    if compiled.teaching:
        learnt |= learnt_from(compiled.teaching, config.data, dataset)
        further |= teacher_figures(compiled.teaching, dataset)
    figures, arrays = assess(model, dataset)
    try:
        arrays |= sample_arrays(model, dataset, arrays)
    except Exception as error:  # A user's trunk may do anything, and must still get its model.
        logger.warning("The report will lack some pictures: %s", error)
    if any(config.augment.values()):
        arrays["augmented"] = augmented_sheet(
            compiled.examples, dataset.train.images, compiled.augment, dataset.preprocessing
        )
    model = dataclasses.replace(model, threshold=figures.get("transfer_threshold"), learnt=learnt)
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
        # Under a name that the run does not record, or a later report would repeat it.
        logger.getChild("drawing").warning("The report could not be drawn: %s", error)


_LIBRARIES = ("multiverse-jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
# What JAX does with a float32 product unless told otherwise; TF32 needs Ampere or later.
_DEFAULT_PRODUCTS = {"cpu": "float32", "gpu": "tensorfloat32 where supported", "tpu": "bfloat16"}


def provenance(compiled: CompiledRun) -> dict[str, Any]:
    precision = compiled.config.train.precision
    products = jax.config.values["jax_default_matmul_precision"] or _DEFAULT_PRODUCTS.get(
        jax.default_backend(), "default"
    )
    return {
        "precision": precision,
        "product_precision": products if precision == "float32" else precision,
        "device": compiled.mesh.local_devices[0].device_kind,
        "device_count": compiled.mesh.size,
        "host_count": jax.process_count(),
        "image_shape": compiled.dataset.preprocessing.image_shape,
        "data_digest": compiled.dataset.digest,
        "versions": {"python": platform.python_version()}
        | {name: _version(name) for name in _LIBRARIES},
    }


def _version(name: str) -> str | None:
    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:  # A checkout that is run without installing.
        return None
