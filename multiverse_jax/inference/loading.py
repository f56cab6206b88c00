"""Opening whatever MODEL can stand for. Weights in timm's layout are read without PyTorch."""

import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from multiverse_jax import migrations, zoo
from multiverse_jax.config import checked_config
from multiverse_jax.data.learnt import Learnt, Marks
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.errors import UserError, explain_os_errors
from multiverse_jax.inference.model import Model, read_model
from multiverse_jax.models.classifier import build_model, variable_shapes
from multiverse_jax.models.mobilenet import MobileNet
from multiverse_jax.models.names import require_class
from multiverse_jax.models.timm_layouts import LAYOUTS, Layout
from multiverse_jax.rules import HUB_PREFIX
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import AnyPath, read_json, user_path

logger = logging.getLogger(__name__)


IMAGENET = Preprocessing(224, 224, 3, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_WEIGHTS_FILE = "model.safetensors"
_DESCRIPTION_FILE = "config.json"


def open_model(name: AnyPath, trunk: type | str | None = None) -> Model:
    """A run folder, a model file, a zoo name, or timm's weights as a file or `hf:REPOSITORY`."""
    if not isinstance(name, str | os.PathLike):
        raise UserError(
            f"The model comes first, and must be a Model, a path or a zoo name, not "
            f"{type(name).__name__}."
        )
    if (text := os.fspath(name)).startswith(HUB_PREFIX):
        return read_pretrained(download(text.removeprefix(HUB_PREFIX)))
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
    if holds_pytorch_weights(file):
        return read_pretrained(file)
    model = read_model(file, trunk)
    require_class(model.config.model.name)
    return in_folder(model, folder) if folder else model


def in_folder(model: Model, folder: RunFolder) -> Model:
    """The model that was read from this run folder, with what else that knows of it."""
    learnt = model.learnt
    if not learnt.marks:
        hashes = migrations.train_hashes(folder.evaluation_file)
        learnt = Learnt.marked(model.preprocessing, Marks(hashes))
    return dataclasses.replace(model, folder=folder.path.absolute(), learnt=learnt)


def download(repository: str) -> Path:
    """The weights of a repository on the Hugging Face hub, with their description beside them."""
    if not (weights := _hub_file(repository, _WEIGHTS_FILE)):
        raise UserError(f"{repository} has no {_WEIGHTS_FILE}. Name a repository that has one.")
    # timm caches the weights alone. Their folder is named after their commit.
    _hub_file(repository, _DESCRIPTION_FILE, revision=weights.parent.name)
    return weights


def _hub_file(repository: str, name: str, revision: str | None = None) -> Path | None:
    """None if the repository has no such file. What the hub's cache knows needs no network."""
    remedy = f"Or give its {_WEIGHTS_FILE} as --config.finetune.model=FILE."
    try:
        import huggingface_hub.errors
    except ImportError:
        raise UserError(
            f"Downloading {repository} needs the pretrained extra "
            f"(pip install huggingface_hub). {remedy}"
        ) from None
    errors = huggingface_hub.errors
    try:
        found = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
        if found is None:
            logger.info("Downloading %s of %s from the Hugging Face hub.", name, repository)
            found = huggingface_hub.hf_hub_download(repository, name, revision=revision)
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        # One kind of "not found" only says that the hub could not be asked.
        unasked = isinstance(error, errors.LocalEntryNotFoundError)
        if isinstance(error, errors.EntryNotFoundError) and not unasked:
            return None
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"Cannot download {name} of {repository}: {reason}\nTry again. {remedy}"
        ) from error
    return Path(found) if isinstance(found, str) else None


def holds_pytorch_weights(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return any(name.endswith(".weight") for name in list(file.keys()))
    except (safetensors.SafetensorError, OSError):
        return False


def read_pretrained(path: Path) -> Model:
    """The whole network, with its own classes under their numbers."""
    description = _description(path)
    try:
        tensors = safetensors.numpy.load_file(path)
        layout = next((layout for layout in LAYOUTS if layout.marker in tensors), None)
        if not layout:
            raise ValueError("its layers have other names")
        preprocessing = _preprocessing(layout, description)
        config, classes = checked_config(layout.settings), len(tensors[f"{layout.head}.bias"])
        shapes = variable_shapes(build_model(config, classes), preprocessing.image_shape)
        variables = layout.variables(tensors, shapes)
    except (KeyError, ValueError, TypeError, safetensors.SafetensorError) as error:
        held = repr(description["architecture"]) if description else "another network"
        reason = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise UserError(
            f"{path} holds {held}, which cannot be imported ({reason}). Give weights in timm's "
            f"layout of one of {', '.join(layout.title for layout in LAYOUTS)}."
        ) from error
    if layout.architecture and not description:
        logger.warning(
            "%s has no %s of timm's beside it, so it gets ImageNet's usual size and statistics.",
            path,
            _DESCRIPTION_FILE,
        )
    return Model(config, variables, tuple(map(str, range(classes))), preprocessing)


def without_top(model: Model) -> Model:
    """A base for fine-tuning: a MobileNet loses its widest layer, and so the use of its head."""
    if not isinstance(model.classifier.trunk, MobileNet):
        return model
    variables = {
        kind: {**tree, "trunk": {n: v for n, v in tree["trunk"].items() if not n.startswith("top")}}
        for kind, tree in model.variables.items()
    }
    config = checked_config(model.config, {"model.top": False})
    return dataclasses.replace(model, config=config, variables=variables)


def _description(path: Path) -> dict[str, Any]:
    """What timm wrote beside the weights. It is empty if they came alone."""
    file = path.with_name(_DESCRIPTION_FILE)
    found = read_json(file) if file.exists() else {}
    return found if "architecture" in found else {}


def _preprocessing(layout: Layout, description: dict[str, Any]) -> Preprocessing:
    if not (layout.architecture and description):
        return IMAGENET
    if description["architecture"] != layout.architecture:
        raise ValueError(f"it is not {layout.architecture}")
    trained = description["pretrained_cfg"]
    channels, height, width = trained["input_size"]
    return Preprocessing(
        height, width, channels, mean=tuple(trained["mean"]), std=tuple(trained["std"])
    )
