"""Writing a model for others to use, in the format that the file's extension names."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from multiverse_jax.data.dataset import Split
from multiverse_jax.devices import on_the_cpu
from multiverse_jax.errors import UserError
from multiverse_jax.exporting import c, checking, onnx, ranges, stablehlo, tflite
from multiverse_jax.exporting.balancing import few_of
from multiverse_jax.exporting.c import layers, reference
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
FORMATS = (".safetensors", ".stablehlo", *_RUNTIMES, *c.FORMATS)


@dataclasses.dataclass(frozen=True)
class Int8:
    """How to quantise. Images are uint8 at the model's size.

    Attributes:
        calibration: The images that set the range of each value.
        compared: The images on which the export is compared with the model, labelled if possible.
            None if the model's kind of image is not at hand.
        allow_loss: Whether to write an export that is much worse than the model.
        ranges: Those that were stored with the model. They take the place of `calibration`'s.
    """

    calibration: np.ndarray
    compared: np.ndarray | Split | None
    allow_loss: bool = False
    ranges: list[np.ndarray] | None = None


def check_format(model: Model, file: Path, int8: bool) -> None:
    """Refuses what cannot be written, before any work is done."""
    if runtime := _RUNTIMES.get(file.suffix.lower()):
        runtime.require_libraries()
    elif is_c(file):
        c.check_name(file)
        layers.check_operators(lowered(model.averaged()))
    elif int8:
        formats = ", ".join([*_RUNTIMES, *c.FORMATS])
        raise UserError(f"Only {formats} files can be int8, and not {file.name}.")


def is_c(file: Path) -> bool:
    """Plain C is always int8."""
    return file.suffix.lower() in c.FORMATS


def may_replace(file: Path) -> bool:
    """Source code and archives could be the user's own, and weights could be another program's."""
    tests = {".h": is_own_header, ".safetensors": holds_model} | dict.fromkeys(c.FORMATS, c.is_own)
    is_own = tests.get(file.suffix.lower())
    return not is_own or is_own(file)


def export(model: Model, file: Path, int8: Int8 | None = None, mediapipe: bool = False) -> Export:
    """Writes one averaged copy of each layer, after running it in its runtime against `model`."""
    # A TPU's logarithm, among others, is too coarse to judge an export by.
    with on_the_cpu():
        on_host = dataclasses.replace(model, variables=jax.device_get(model.variables))
        return _export(on_host, file, int8, mediapipe)


def _export(model: Model, file: Path, int8: Int8 | None, mediapipe: bool) -> Export:
    suffix = file.suffix.lower()
    if suffix not in _RUNTIMES and not is_c(file):
        return _export_for_jax(model, file)
    graph, about = lowered(model.averaged()), description(model)
    if int8 and int8.ranges:
        graph = ranges.with_ranges(graph, int8.ranges)
    if int8 and is_c(file):
        return _export_c(model, graph, about, file, int8)

    runtime = _RUNTIMES[suffix]
    if int8:
        content, memory, in_float = _in_int8(runtime, graph, about, model, int8)
        run = functools.partial(runtime.run, content)
        figures = _compared(run, model, file, int8) | {"float_layers": in_float}
    else:
        content, memory = runtime.written(graph, about)
        figures = checking.compare_float(functools.partial(runtime.run, content), model, file)
    if mediapipe:
        content = _for_mediapipe(content, model, file)
    figures["model_bytes"] = len(content)
    figures |= {"multiply_adds": multiply_adds(graph), "working_memory": memory}
    write_atomically(file, c_header(file.stem, content, about) if suffix == ".h" else content)
    return Export.of(file, figures)


def _for_mediapipe(content: bytes, model: Model, file: Path) -> bytes:
    from multiverse_jax.exporting.tflite.mediapipe import converted

    result = converted(content, model.class_names)
    images = checking.probe_images(model.preprocessing.image_shape)
    found = tflite.run(result, np.repeat(images, 3 // images.shape[-1], axis=-1))
    wanted = {"probabilities": tflite.run(content, images)["probabilities"]}
    checking.refuse_difference(found, wanted, file)
    return result


def _export_c(model: Model, graph: Graph, about: dict[str, Any], file: Path, int8: Int8) -> Export:
    if not int8.ranges:
        graph = ranges.with_ranges(graph, ranges.measured(graph, int8.calibration))
    network = layers.in_integers(graph)
    figures = _compared(functools.partial(reference.run, network), model, file, int8)
    figures |= {"multiply_adds": multiply_adds(graph), **c.footprint(network, about)}
    for path, content in c.files(network, about, file).items():
        write_atomically(path, content)
    return Export.of(file, figures)


def _compared(run: checking.Runner, model: Model, file: Path, int8: Int8) -> dict[str, Any]:
    if int8.compared is None:
        return checking.compare_on_samples(run, model, file, int8.allow_loss) | {
            "calibration_images": 0
        }
    figures = checking.compare_int8(run, model, int8.compared, file, int8.allow_loss)
    return figures | {"calibration_images": 0 if int8.ranges else len(int8.calibration)}


def _in_int8(
    runtime: Any, graph: Graph, about: dict[str, Any], model: Model, int8: Int8
) -> tuple[bytes, int, int]:
    """The file, its working memory, and how many of its first layers had to stay in float."""
    images = int8.calibration
    if int8.ranges:
        content, memory = runtime.written(graph, about, images)
        return content, memory, 0
    graph, few = ranges.with_range_of_pixels(graph), few_of(images)
    wanted = checking.results_of(model, few)

    def attempt(graph: Graph, in_float: int) -> tuple[float, tuple[bytes, int, int]]:
        content, memory = runtime.written(graph, about, images)
        loss = 1 - checking.mean_cosine(runtime.run(content, few), wanted)
        return loss, (content, memory, in_float)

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
