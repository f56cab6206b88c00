"""Where timm keeps the weights of each trunk that can be imported, and how they become ours."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from flax import traverse_util

from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.models import mobilenet, resnet

# Our layer, timm's convolution, and the batch norm after it or "".
Layer = tuple[str, str, str]


@dataclasses.dataclass(frozen=True)
class Layout:
    """One architecture's tensors, as timm names them.

    Attributes:
        title: Its name in a message.
        settings: The config of a model with all of its weights.
        layers: Every convolution.
        head: timm's name for the classifier.
        marker: A tensor by which it is told from the other layouts.
        architecture: The name that timm's `config.json` must give, where the tensors leave doubt.
    """

    title: str
    settings: Mapping[str, Any]
    layers: tuple[Layer, ...]
    head: str
    marker: str
    architecture: str = ""

    def variables(self, tensors: Mapping[str, np.ndarray], shapes: Mapping[str, Any]) -> Any:
        """`tensors` in the tree of `shapes`. Raises KeyError or ValueError unless all fit."""
        left = {name: t.astype(np.float32) for name, t in tensors.items() if "batches" not in name}
        arrays = {
            "params/head/kernel": left.pop(f"{self.head}.weight").T,
            "params/head/bias": left.pop(f"{self.head}.bias"),
        }
        for name, conv, norm in self.layers:
            kernel = left.pop(f"{conv}.weight").transpose(2, 3, 1, 0)
            arrays[f"params/trunk/{name}/kernel"] = kernel
            if not norm:
                arrays[f"params/trunk/{name}/bias"] = left.pop(f"{conv}.bias")
                continue
            variance = left.pop(f"{norm}.running_var")
            arrays |= {
                # For the trunks that have a bias even under a batch norm.
                f"params/trunk/{name}/bias": np.zeros_like(variance),
                f"params/trunk/{name}_norm/scale": left.pop(f"{norm}.weight"),
                f"params/trunk/{name}_norm/bias": left.pop(f"{norm}.bias"),
                f"batch_stats/trunk/{name}_norm/mean": left.pop(f"{norm}.running_mean"),
                f"batch_stats/trunk/{name}_norm/std": np.sqrt(variance + BatchNorm.epsilon),
            }
        if left:
            raise ValueError(f"it also has {min(left)}")
        wanted = traverse_util.flatten_dict(shapes, sep="/")
        # Reshaping adds the axis of copies.
        fitted = {name: arrays[name].reshape(like.shape) for name, like in wanted.items()}
        return traverse_util.unflatten_dict(fitted, sep="/")


def _resnet18() -> Iterator[Layer]:
    yield "stem", "conv1", "bn1"
    for name, (_, stride) in resnet.BLOCKS.items():
        theirs = f"layer{name[-2]}.{int(name[-1]) - 1}"
        for number in (1, 2):
            yield f"{name}_conv{number}", f"{theirs}.conv{number}", f"{theirs}.bn{number}"
        if stride > 1:
            yield f"{name}_shortcut", f"{theirs}.downsample.0", f"{theirs}.downsample.1"


def _mobilenet_v3() -> Iterator[Layer]:
    yield "stem", "conv_stem", "bn1"
    for name, block in mobilenet.V3_BLOCKS.items():
        theirs = _block(name)
        parts = {"depthwise": "dw", "project": "pw"}
        if block.expanded:
            parts = {"expand": "pw", "depthwise": "dw", "project": "pwl"}
        for number, (part, conv) in enumerate(parts.items(), start=1):
            yield f"{name}_{part}", f"{theirs}.conv_{conv}", f"{theirs}.bn{number}"
        if block.squeezed:
            yield f"{name}_squeeze", f"{theirs}.se.conv_reduce", ""
            yield f"{name}_excite", f"{theirs}.se.conv_expand", ""
    yield "last", "blocks.5.0.conv", "blocks.5.0.bn1"
    yield "top", "conv_head", ""


def _mobilenet_v4() -> Iterator[Layer]:
    yield "stem", "conv_stem", "bn1"
    for name in ("block00", "block01", "block10", "block11"):
        yield name, f"{_block(name)}.conv", f"{_block(name)}.bn1"
    for name, block in mobilenet.V4_BLOCKS.items():
        parts = {"expand": "pw_exp", "project": "pw_proj"}
        parts |= {"first": "dw_start"} if block.first_size else {}
        parts |= {"depthwise": "dw_mid"} if block.size else {}
        for part, theirs in parts.items():
            yield f"{name}_{part}", f"{_block(name)}.{theirs}.conv", f"{_block(name)}.{theirs}.bn"
    yield "last", "blocks.4.0.conv", "blocks.4.0.bn1"
    yield "top", "conv_head", "norm_head"


def _block(name: str) -> str:
    return f"blocks.{name[-2]}.{name[-1]}"


LAYOUTS = (
    Layout("ResNet-18", {"model.name": "resnet18"}, (*_resnet18(),), "fc", "layer1.0.conv1.weight"),
    Layout(
        "MobileNetV3-small",
        {"model.name": "mobilenetv3_small", "model.top": True},
        (*_mobilenet_v3(),),
        "classifier",
        "blocks.0.0.se.conv_reduce.weight",
        # Its tf_ twin has the same tensors, and pads in another way.
        "mobilenetv3_small_100",
    ),
    Layout(
        "MobileNetV4-conv-small",
        {"model.name": "mobilenetv4_conv_small", "model.top": True},
        (*_mobilenet_v4(),),
        "classifier",
        "blocks.2.0.dw_start.conv.weight",
        "mobilenetv4_conv_small",
    ),
)
