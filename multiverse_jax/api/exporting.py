"""`export`."""

from multiverse_jax import exporting
from multiverse_jax.api.models import AnyModel, as_model
from multiverse_jax.outputs import checked_output
from multiverse_jax.storage import AnyPath


def export(model: AnyModel, path: AnyPath) -> float:
    """Writes a `.safetensors`, `.onnx` or `.stablehlo` file, with one averaged copy of each layer.

    The file is first run on generated images, and is not kept if it differs from `model`.

    Returns:
        The largest difference found in a probability, or in an embedding relative to its size.
    """
    model = as_model(model)
    return exporting.export(model, checked_output(path, exporting.FORMATS, model.files))
