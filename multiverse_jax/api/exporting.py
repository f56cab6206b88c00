"""`export`."""

import logging
from typing import Any

import numpy as np

from multiverse_jax import exporting
from multiverse_jax.api.evaluating import Data, labelled_images
from multiverse_jax.api.models import AnyModel, as_model, training_data
from multiverse_jax.data.dataset import Dataset, Split
from multiverse_jax.data.inputs import as_images, refuse_unreadable
from multiverse_jax.data.learnt import hashes_of
from multiverse_jax.data.loading import load_dataset
from multiverse_jax.errors import UserError
from multiverse_jax.exporting import c, checking, ranges
from multiverse_jax.inference.model import Images, Model
from multiverse_jax.inference.predicting import listed_images
from multiverse_jax.outputs import checked_output
from multiverse_jax.storage import AnyPath

logger = logging.getLogger(__name__)

MOST_CALIBRATED, MOST_COMPARED = 500, 2000
_FEW_CALIBRATED = 20


def export(
    model: AnyModel,
    path: AnyPath,
    *,
    int8: bool = False,
    calibration: Images | None = None,
    data: Data | None = None,
    allow_loss: bool = False,
    mediapipe: bool = False,
) -> exporting.Export:
    """Writes a model for a server, a browser, a phone or a board, after checking that it runs.

    Args:
        model: A `Model`, a run folder, a model file or a zoo name. Its copies are averaged.
        path (FILE): It ends in .onnx, .tflite, .h (for TFLite Micro), .c (plain C), .zip (the same
            C for Arduino), .stablehlo or .safetensors.
        int8: Computes in 8 bits, which the first three formats can. Plain C always does.
        calibration: Typical images that set the ranges of int8; by default the training images,
            or the ranges of a zoo model, which also serve one that was enrolled from it.
        data (PATH): Labelled images on which to measure the loss from int8; by default the run's
            validation images.
        allow_loss: Writes an int8 file even if it is much worse than the model.
        mediapipe: Writes a .tflite file for MediaPipe's ImageClassifier, as on a phone.

    Returns:
        A report, whose `figures` holds all that was measured.
    """
    model = as_model(model)
    file = checked_output(path, exporting.FORMATS, model.files, exporting.may_replace)
    if file.suffix.lower() == ".c":
        checked_output(file.with_suffix(".h"), [".h"], model.files, c.is_own)
    if mediapipe and file.suffix.lower() != ".tflite":
        raise UserError(f"MediaPipe reads only .tflite files, and not {file.name}.")
    int8 = int8 or exporting.is_c(file)
    if not int8 and (calibration is not None or data is not None or allow_loss):
        raise UserError(
            "--calibration, --data and --allow-loss are for int8. Add --int8 (int8=True)."
        )
    exporting.check_format(model, file, int8)
    if not int8:
        return exporting.export(model, file, None, mediapipe)

    own, stored = None, ranges.stored(model) if calibration is None else None
    if stored:
        typical = others = checking.probe_images(model.preprocessing.image_shape)
    elif calibration is None:
        own = _own_data(model)
        typical, others = _apart(own.train.images)
    else:
        typical, others = (_decoded(part, model) for part in _apart(listed_images(calibration)))
        if data is None:
            own = _own_data_if_at_hand(model)
    if not stored and len(typical) < _FEW_CALIBRATED:
        logger.warning("%s image(s) are few to calibrate on. Give 100 or more.", len(typical))

    compared: np.ndarray | Split | None
    if data is not None:
        name, split, _ = labelled_images(model, data)
        name, compared = "labelled" if name == "all" else name, split.spread(MOST_COMPARED)
    elif own and own.validation:
        split, unscored = own.validation.spread(MOST_COMPARED), model.lineage.unscored
        learnt = np.isin(hashes_of(split.images), np.array(unscored, np.uint64))
        name, compared = "validation", split.take(~learnt)
    elif stored:
        name, compared = "sample", None
    else:
        # A few left over would say less than the many that it was calibrated on.
        name, compared = ("other", others) if len(others) >= 100 else ("calibration", typical)
    settings = exporting.Int8(typical, compared, allow_loss, stored)
    result = exporting.export(model, file, settings, mediapipe)
    result.figures["compared_on"] = name
    is_unmeasured = calibration is not None and not isinstance(compared, Split)
    if is_unmeasured and (unlike := checking.unlikeness(typical, model.preprocessing)):
        result.figures["unlike"] = unlike
        logger.warning("The calibration images are unlike the model's own: they are %s.", unlike)
    return result


def _apart(images: Any) -> list[Any]:
    """A sample to calibrate on, and as many others. Only these are ever decoded."""
    if not len(images):
        raise UserError("No images were given.")
    order = np.random.default_rng(0).permutation(len(images))[: 2 * MOST_CALIBRATED]
    parts = map(np.sort, np.split(order, [MOST_CALIBRATED]))
    if isinstance(images, list):
        return [[images[row] for row in rows] for rows in parts]
    return [np.asarray(images)[rows] for rows in parts]


def _decoded(images: Any, model: Model) -> np.ndarray:
    if not len(images):
        return np.zeros((0, *model.preprocessing.image_shape), np.uint8)
    inputs = as_images(images, model.preprocessing)
    pixels = inputs[:]
    refuse_unreadable(inputs)
    return pixels


def _own_data(model: Model) -> Dataset:
    remedy = "Give typical images with --calibration=IMAGES (calibration=)."
    config = training_data(model)
    if model.lineage.own_copy and not config.path:
        raise UserError(f"This model does not record where its training images are. {remedy}")
    try:
        dataset = load_dataset(config)
    except UserError as error:
        raise UserError(f"Cannot open the model's training images. {remedy}\n{error}") from error
    if dataset.lineage.digest != model.lineage.digest:
        raise UserError(f"The model's training images have changed since training. {remedy}")
    return dataset


def _own_data_if_at_hand(model: Model) -> Dataset | None:
    """Only a run's is looked for, so that a zoo model's is not downloaded for one figure."""
    if not model.folder or (model.lineage.own_copy and not training_data(model).path):
        return None
    try:
        return _own_data(model)
    except UserError:
        logger.warning("The run's data has moved or changed, so the error is not measured.")
        return None
