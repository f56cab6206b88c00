"""What MODEL can stand for."""

import dataclasses
import os

from multiverse_jax import zoo
from multiverse_jax.errors import UserError, explain_os_errors
from multiverse_jax.inference import pretrained
from multiverse_jax.inference.model import Model
from multiverse_jax.inference.model_file import read_model
from multiverse_jax.models.names import require_class
from multiverse_jax.rules import HUB_PREFIX
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import AnyPath, user_path


def open_model(name: AnyPath, trunk: type | str | None = None) -> Model:
    """A run folder, a model file, a zoo name, or timm's weights as a file or `hf:REPOSITORY`."""
    if not isinstance(name, str | os.PathLike):
        raise UserError(
            f"The model comes first, and must be a Model, a path or a zoo name, not "
            f"{type(name).__name__}."
        )
    if (text := os.fspath(name)).startswith(HUB_PREFIX):
        return pretrained.read_pretrained(pretrained.download(text.removeprefix(HUB_PREFIX)))
    file = zoo.find(name) or user_path(name)
    remedy = f"Give a run folder, a model file or a zoo name ({', '.join(zoo.cards())})."
    with explain_os_errors(f"read {file}", remedy):
        folder = RunFolder(file) if file.is_dir() else None
        if folder:
            if folder.identity_file.exists() and not folder.model_file.exists():
                raise UserError(f"The run in {file} is not finished. Its command resumes it.")
            if not folder.model_file.exists():
                raise UserError(f"{file} is not a run folder. The model comes first, then images.")
            file = folder.model_file
        file.stat()
    if file.suffix.lower() in (".onnx", ".stablehlo", ".tflite", ".h"):
        raise UserError(f"{file} is for other runtimes. Give a run folder or a .safetensors file.")
    if pretrained.holds_pytorch_weights(file):
        return pretrained.read_pretrained(file)
    model = read_model(file, trunk)
    require_class(model.config.model.name)
    return dataclasses.replace(model, folder=folder.path.absolute() if folder else None)
