"""Writing a model for others to use, in the format that the file's extension names."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from multiverse_jax.config import checked_config
from multiverse_jax.errors import UserError
from multiverse_jax.exporting import onnx_file, stablehlo
from multiverse_jax.exporting.program import Results
from multiverse_jax.inference import model_file
from multiverse_jax.inference.model import Model
from multiverse_jax.storage import replacing, user_path

# Rounding differs between libraries by some 1e-6. A wrong export differs by far more.
TOLERANCE = 1e-4


def _run_safetensors(file: Path, images: np.ndarray) -> Results:
    return _results(model_file.read_model(file), images)


# For each extension: how to make the file's content, and how to run such a file on images.
FORMATS: dict[str, tuple[Callable[[Model], bytes], Callable[[Path, np.ndarray], Results]]] = {
    ".safetensors": (model_file.to_bytes, _run_safetensors),
    ".onnx": (onnx_file.to_bytes, onnx_file.run),
    ".stablehlo": (stablehlo.to_bytes, stablehlo.run),
}


def export(model: Model, path: str | os.PathLike[str]) -> float:
    """Writes a `.safetensors`, `.onnx` or `.stablehlo` file, with one averaged copy of each layer.

    The file is first run on generated images, and is not kept if it differs from `model`.

    Returns:
        The largest difference found in a probability, or in an embedding relative to its size.
    """
    file = user_path(path)
    if file.suffix.lower() not in FORMATS:
        raise UserError(f"The name {file.name!r} must end in one of {', '.join(FORMATS)}.")
    make, run = FORMATS[file.suffix.lower()]
    content = make(model.averaged())
    images = _probe_images(model.preprocessing.image_shape)
    with replacing(file) as partial:
        partial.write(content)
        partial.flush()
        difference = _difference(run(Path(partial.name), images), _results(model, images))
        if not difference <= TOLERANCE:
            raise UserError(
                f"The export differs from the model by {difference:.1e}, so {file} was not written."
            )
    return difference


def _results(model: Model, images: np.ndarray) -> Results:
    plain = checked_config(model.config, {"train.convolution": "reference"})
    # An exported program takes images that are cropped already.
    whole = dataclasses.replace(model.preprocessing, crop=1.0)
    model = dataclasses.replace(model, config=plain, preprocessing=whole)
    return {"probabilities": model.predict(images), "embeddings": model.embed(images)}


def _difference(found: Results, wanted: Results) -> float:
    gaps = [np.abs(found[name] - x).max() / max(1, np.abs(x).max()) for name, x in wanted.items()]
    return float(np.max(gaps))


def _probe_images(shape: tuple[int, int, int]) -> np.ndarray:
    """Ramps with some noise, since a network may answer all pure noise alike."""
    random = np.random.default_rng(0)
    rows, columns = np.meshgrid(*(np.linspace(-1, 1, side) for side in shape[:2]), indexing="ij")
    down, across = random.uniform(-50, 50, (2, 5, 1, 1, shape[2]))
    ramps = 128 + down * rows[..., None] + across * columns[..., None]
    return (ramps + random.uniform(-25, 25, ramps.shape)).astype(np.uint8)
