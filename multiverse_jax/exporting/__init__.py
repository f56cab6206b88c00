"""Writing a model for others to use, in the format that the file's extension names."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np

from multiverse_jax.data.dataset import Split
from multiverse_jax.errors import UserError
from multiverse_jax.exporting import checking, onnx, stablehlo, tflite
from multiverse_jax.exporting.balancing import few_of
from multiverse_jax.exporting.graph import Graph, multiply_adds
from multiverse_jax.exporting.precision import with_float_start
from multiverse_jax.exporting.program import description, lowered
from multiverse_jax.exporting.result import Export
from multiverse_jax.exporting.tflite.header import c_header, is_own_header
from multiverse_jax.inference.model import Model, holds_model, read_model, to_bytes
from multiverse_jax.storage import replacing, write_atomically

logger = logging.getLogger(__name__)

# One less the mean cosine between the embeddings of an int8 file and its model's.
_TOLERATED_LOSS = 0.02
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
    is_own = {".h": is_own_header, ".safetensors": holds_model}.get(file.suffix.lower())
    return not is_own or is_own(file)


def export(model: Model, file: Path, int8: Int8 | None = None) -> Export:
    """Writes one averaged copy of each layer, after running it in its runtime against `model`."""
    suffix = file.suffix.lower()
    if suffix not in _RUNTIMES:
        return _export_for_jax(model, file)
    runtime, graph, about = _RUNTIMES[suffix], lowered(model.averaged()), description(model)
    if int8:
        content, memory, in_float = _in_int8(runtime, graph, about, model, int8.calibration)
    else:
        content, memory = runtime.written(graph, about)

    def run(images: np.ndarray) -> checking.Results:
        return runtime.run(content, images)

    if int8:
        figures = checking.compare_int8(run, model, int8.compared, file, int8.allow_loss)
        figures |= {"calibration_images": len(int8.calibration), "float_layers": in_float}
    else:
        figures = checking.compare_float(run, model, file)
    figures["model_bytes"] = len(content)
    figures |= {"multiply_adds": multiply_adds(graph), "working_memory": memory}
    write_atomically(file, c_header(file.stem, content, about) if suffix == ".h" else content)
    return Export.of(file, figures)


def _in_int8(
    runtime: Any, graph: Graph, about: dict[str, Any], model: Model, images: np.ndarray
) -> tuple[bytes, int, int]:
    """The file, its working memory, and how many of its first layers had to stay in float."""
    few = few_of(images)
    wanted = checking.results_of(model, few)

    def attempt(graph: Graph, in_float: int) -> tuple[float, tuple[bytes, int, int]]:
        content, memory = runtime.written(graph, about, images)
        return 1 - checking.mean_cosine(runtime.run(content, few), wanted), (
            content,
            memory,
            in_float,
        )

    loss, whole = attempt(graph, 0)
    mixed_graph, count = with_float_start(graph)
    if loss <= _TOLERATED_LOSS or not count:
        return whole
    logger.info("Int8 changes the embeddings much. Trying the first %d layer(s) in float.", count)
    mixed_loss, mixed = attempt(mixed_graph, count)
    # Float costs time and memory, so it has to earn its place.
    return mixed if mixed_loss < loss / 2 else whole


def _export_for_jax(model: Model, file: Path) -> Export:
    is_model = file.suffix.lower() == ".safetensors"
    content = (to_bytes if is_model else stablehlo.to_bytes)(model.averaged())
    with replacing(file) as partial:
        partial.write(content)
        partial.flush()

        def run(images: np.ndarray) -> checking.Results:
            if is_model:
                written = read_model(Path(partial.name), model.config.model.name)
                return checking.results_of(written, images)
            return stablehlo.run(content, images)

        figures = checking.compare_float(run, model, file)
    return Export.of(file, figures)
