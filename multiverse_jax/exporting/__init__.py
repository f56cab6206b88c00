"""Writing a model for others to use, in the format that the file's extension names."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from multiverse_jax.data.dataset import Split
from multiverse_jax.errors import UserError
from multiverse_jax.exporting import checking, costs, onnx, stablehlo, tflite
from multiverse_jax.exporting.program import description, lowered
from multiverse_jax.exporting.result import Export
from multiverse_jax.exporting.tflite.header import c_header, is_own_header
from multiverse_jax.inference import model_file
from multiverse_jax.inference.model import Model
from multiverse_jax.storage import replacing, write_atomically

# The formats that are written from the lowered graph, and can be int8.
_RUNTIMES: dict[str, Any] = {".onnx": onnx, ".tflite": tflite, ".h": tflite}
FORMATS = (".safetensors", ".stablehlo", *_RUNTIMES)


@dataclasses.dataclass(frozen=True)
class Int8:
    """How to quantise. Images are uint8 at the model's size.

    Attributes:
        calibration: The images that set the range of each value.
        compared: The images on which the export is compared with the model, labelled if possible.
        allow_loss: Whether to write an export that is much worse than the model.
    """

    calibration: np.ndarray
    compared: np.ndarray | Split
    allow_loss: bool = False


def check_format(file: Path, int8: bool) -> None:
    """Refuses what cannot be written, before any work is done."""
    if runtime := _RUNTIMES.get(file.suffix.lower()):
        runtime.require_libraries()
    elif int8:
        raise UserError(f"Only {', '.join(_RUNTIMES)} files can be int8, and not {file.name}.")


def may_replace(file: Path) -> bool:
    """A header could be the user's own source code, and weights could be another program's."""
    is_own = {".h": is_own_header, ".safetensors": model_file.holds_model}.get(file.suffix.lower())
    return not is_own or is_own(file)


def export(model: Model, file: Path, int8: Int8 | None = None) -> Export:
    """Writes one averaged copy of each layer, after running it in its runtime against `model`."""
    suffix = file.suffix.lower()
    if suffix not in _RUNTIMES:
        return _export_for_jax(model, file)
    runtime, graph, about = _RUNTIMES[suffix], lowered(model.averaged()), description(model)
    content, memory = runtime.written(graph, about, int8.calibration if int8 else None)

    def run(images: np.ndarray) -> checking.Results:
        return runtime.run(content, images)

    if int8:
        figures = checking.compare_int8(run, model, int8.compared, file, int8.allow_loss)
        figures["calibration_images"] = len(int8.calibration)
    else:
        figures = checking.compare_float(run, model, file)
    figures["model_bytes"] = len(content)
    figures |= {"multiply_adds": costs.multiply_adds(graph), "working_memory": memory}
    write_atomically(file, c_header(file.stem, content, about) if suffix == ".h" else content)
    return Export.of(file, figures)


def _export_for_jax(model: Model, file: Path) -> Export:
    is_model = file.suffix.lower() == ".safetensors"
    content = (model_file if is_model else stablehlo).to_bytes(model.averaged())
    with replacing(file) as partial:
        partial.write(content)
        partial.flush()

        def run(images: np.ndarray) -> checking.Results:
            if is_model:
                written = model_file.read_model(Path(partial.name), model.config.model.name)
                return checking.results_of(written, images)
            return stablehlo.run(content, images)

        figures = checking.compare_float(run, model, file)
    return Export.of(file, figures)
