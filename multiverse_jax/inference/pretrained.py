"""ResNet-18 weights in the layout of timm and torchvision, read as a `Model` without PyTorch."""

import logging
from collections.abc import Mapping
from pathlib import Path

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from multiverse_jax.config import checked_config
from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import Model
from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.models.classifier import build_model, variable_shapes
from multiverse_jax.models.resnet import BLOCKS

logger = logging.getLogger(__name__)

IMAGENET = Preprocessing(224, 224, 3, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_WEIGHTS_FILE = "model.safetensors"


def download(repository: str) -> Path:
    """The weights of a repository on the Hugging Face hub, from its cache if they are there."""
    remedy = f"Or give its {_WEIGHTS_FILE} as --config.finetune.model=FILE."
    try:
        import huggingface_hub
    except ImportError:
        raise UserError(
            f"Downloading {repository} needs the pretrained extra "
            f"(pip install huggingface_hub). {remedy}"
        ) from None
    try:
        cached = huggingface_hub.try_to_load_from_cache(repository, _WEIGHTS_FILE)
        if isinstance(cached, str):
            return Path(cached)
        logger.info("Downloading %s from the Hugging Face hub.", repository)
        return Path(huggingface_hub.hf_hub_download(repository, _WEIGHTS_FILE))
    except Exception as error:  # The hub's client lets its HTTP library's errors through.
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"Cannot download {repository}: {reason}\nTry again. {remedy}") from error


def holds_resnet(path: Path) -> bool:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return "layer1.0.conv1.weight" in set(file.keys())
    except (safetensors.SafetensorError, OSError):
        return False


def read_resnet(path: Path) -> Model:
    config = checked_config({"model.name": "resnet18"})
    try:
        tensors = safetensors.numpy.load_file(path)
        classes = len(tensors["fc.bias"])
        if "layer1.2.conv1.weight" in tensors:
            raise ValueError("it has more blocks")
        shapes = variable_shapes(build_model(config, classes), IMAGENET.image_shape)
        variables = jax.tree.map(
            lambda array, like: array.astype(np.float32).reshape(like.shape),
            traverse_util.unflatten_dict(_renamed(tensors), sep="/"),
            shapes,
        )
    except (KeyError, ValueError, TypeError, safetensors.SafetensorError) as error:
        raise UserError(f"{path} does not hold a ResNet-18 in timm's layout ({error}).") from error
    return Model(config, variables, tuple(map(str, range(classes))), IMAGENET)


def _renamed(tensors: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    layers = {"stem": ("conv1", "bn1")}
    for block, (_, stride) in BLOCKS.items():
        theirs = f"layer{block[-2]}.{int(block[-1]) - 1}"
        layers |= {f"{block}_conv{n}": (f"{theirs}.conv{n}", f"{theirs}.bn{n}") for n in (1, 2)}
        if stride > 1:
            layers[f"{block}_shortcut"] = f"{theirs}.downsample.0", f"{theirs}.downsample.1"
    arrays = {"params/head/kernel": tensors["fc.weight"].T, "params/head/bias": tensors["fc.bias"]}
    for name, (conv, norm) in layers.items():
        variance = tensors[f"{norm}.running_var"].astype(np.float32)
        arrays |= {
            f"params/trunk/{name}/kernel": tensors[f"{conv}.weight"].transpose(2, 3, 1, 0),
            f"params/trunk/{name}/bias": np.zeros_like(variance),
            f"params/trunk/{name}_norm/scale": tensors[f"{norm}.weight"],
            f"params/trunk/{name}_norm/bias": tensors[f"{norm}.bias"],
            f"batch_stats/trunk/{name}_norm/mean": tensors[f"{norm}.running_mean"],
            f"batch_stats/trunk/{name}_norm/std": np.sqrt(variance + BatchNorm.epsilon),
        }
    return arrays
