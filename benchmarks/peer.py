"""The same networks in PyTorch, channels-last, from this project's weights."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from flax import traverse_util
from ml_collections import ConfigDict
from torch import Tensor
from torch.nn import functional

from multiverse_jax.models import mobilenet, plain
from multiverse_jax.models.trunk import ABOVE_TRUNK

_EPSILON = 1e-5


def by_name(tree: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Flax variables of one copy as LAYER_KIND_DEPTH, with kernels in PyTorch's order of axes."""
    arrays = {}
    for path, value in traverse_util.flatten_dict(dict(tree)).items():
        name, stack = "_".join(path).removeprefix("trunk_"), np.asarray(value)
        order = (0,) if path[-1] != "kernel" else (1, 0) if path[0] in ABOVE_TRUNK else (3, 2, 0, 1)
        for depth, array in enumerate(stack.reshape(-1, *stack.shape[-len(order) :])):
            arrays[f"{name}_{depth}"] = array.transpose(order)
    return arrays


def as_tensors(batch: Mapping[str, np.ndarray], device: str) -> tuple[Tensor, Tensor]:
    images, labels = (torch.tensor(batch[name], device=device) for name in ("image", "label"))
    return images.permute(0, 3, 1, 2), labels.long()


class Peer(torch.nn.Module):
    """Images (N, C, H, W) to logits."""

    def __init__(self, config: ConfigDict, variables: Mapping[str, Any], device: str) -> None:
        super().__init__()
        self.fields, self.weights = config.model.to_dict(), torch.nn.ParameterDict()
        for name, array in by_name(variables["params"]).items():
            layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
            self.weights[name] = torch.tensor(array, device=device).contiguous(memory_format=layout)
        for name, array in by_name(variables["batch_stats"]).items():
            if "_std_" in name:
                name, array = name.replace("_std_", "_variance_"), array**2 - _EPSILON
            self.register_buffer(name, torch.tensor(array, device=device))

    def forward(self, images: Tensor) -> Tensor:
        x = getattr(self, f"_{self.fields['name']}")(images)
        for name in ABOVE_TRUNK if self.fields["embedding"] else ("head",):
            x = functional.linear(x, *(self.weights[f"{name}_{k}_0"] for k in ("kernel", "bias")))
        return x

    def _conv(self, name: str, x: Tensor, depth: int = 0, stride: int = 1) -> Tensor:
        kernel, bias = self.weights[f"{name}_kernel_{depth}"], f"{name}_bias_{depth}"
        size, groups = kernel.shape[-1], x.shape[1] // kernel.shape[1]
        if size % 2 == 0:
            x = functional.pad(x, (0, 1, 0, 1))
        offsets = self.weights[bias] if bias in self.weights else None  # noqa: SIM401
        return functional.conv2d(x, kernel, offsets, stride, (size - 1) // 2, groups=groups)

    def _norm(self, name: str, x: Tensor, depth: int = 0) -> Tensor:
        mean, variance = (getattr(self, f"{name}_norm_{k}_{depth}") for k in ("mean", "variance"))
        scale, bias = (self.weights[f"{name}_norm_{kind}_{depth}"] for kind in ("scale", "bias"))
        return functional.batch_norm(x, mean, variance, scale, bias, self.training, eps=_EPSILON)

    def _normalised(self, name: str, x: Tensor, stride: int = 1) -> Tensor:
        return self._norm(name, self._conv(name, x, stride=stride))

    def _recursive(self, x: Tensor) -> Tensor:
        x = functional.max_pool2d(self._conv("stem", x), self.fields["pool_size"]).relu()
        for depth in range(self.fields["layers"]):
            x = self._conv("stack", x, 0 if self.fields["tied"] else depth).relu_()
        x = x.permute(0, 2, 3, 1)
        return (x * x.square().sum(-1, keepdim=True).clamp(min=1e-20).rsqrt()).flatten(1)

    def _nin(self, x: Tensor) -> Tensor:
        for block in plain.NIN_BLOCKS:
            for name in block:
                x = self._conv(name, x).relu_()
            if block is not plain.NIN_BLOCKS[-1]:
                x = functional.max_pool2d(x, 3, 2)
                x = functional.dropout(x, self.fields["dropout"], self.training)
        return x.mean((2, 3))

    def _scratch(self, x: Tensor) -> Tensor:
        for name, (_, pool) in plain.SCRATCH_LAYERS.items():
            x = self._conv(name, x)
            x = x.relu_() if pool == 1 else functional.max_pool2d(x, pool).relu()
        return functional.dropout(x.mean((2, 3)), self.fields["dropout"], self.training)

    def _halving(self, name: str, x: Tensor) -> Tensor:
        return self._norm(name, functional.max_pool2d(self._conv(name, x), 2)).relu_()

    def _pyramid(self, name: str, x: Tensor, steps: Sequence[int]) -> Tensor:
        """Tied, as the recipes have it."""
        for stage, count in enumerate(steps, start=1):
            x = functional.max_pool2d(x, 2) if stage > 1 else x
            for step in range(count):
                x = (x + self._norm(f"{name}_stage{stage}", self._conv(name, x), step)).relu_()
        return x

    def _compact(self, x: Tensor) -> Tensor:
        return self._pyramid("stack", self._halving("stem", x), self.fields["steps"]).mean((2, 3))

    def _micro(self, x: Tensor) -> Tensor:
        x = self._pyramid("early", self._halving("stem", x), [self.fields["early_steps"]])
        return self._pyramid("stack", self._halving("widen", x), self.fields["steps"]).mean((2, 3))

    def _small(self, x: Tensor) -> Tensor:
        for name, (_, pool) in plain.SMALL_LAYERS.items():
            x = self._conv(name, x)
            x = self._norm(name, functional.max_pool2d(x, pool) if pool > 1 else x).relu_()
        return x.mean((2, 3))

    def _mobilenetv3_small(self, x: Tensor) -> Tensor:
        x = functional.hardswish(self._normalised("stem", x, 2))
        for name, block in mobilenet.V3_BLOCKS.items():
            activate = functional.hardswish if block.hard_swish else torch.relu_
            z = activate(self._normalised(f"{name}_expand", x)) if block.expanded else x
            z = activate(self._normalised(f"{name}_depthwise", z, block.stride))
            if block.squeezed:
                few = self._conv(f"{name}_squeeze", z.mean((2, 3), keepdim=True)).relu_()
                z = z * functional.hardsigmoid(self._conv(f"{name}_excite", few))
            z = self._normalised(f"{name}_project", z)
            x = x + z if block.stride == 1 and block.maps == x.shape[1] else z
        return functional.hardswish(self._normalised("last", x)).mean((2, 3))

    def _mobilenetv4_conv_small(self, x: Tensor) -> Tensor:
        x = self._normalised("stem", x, 2).relu_()
        for stage in range(len(mobilenet.V4_EARLY_STAGES)):
            x = self._normalised(f"block{stage}0", x, 2).relu_()
            x = self._normalised(f"block{stage}1", x).relu_()
        for name, block in mobilenet.V4_BLOCKS.items():
            z = self._normalised(f"{name}_first", x) if block.first_size else x
            z = self._normalised(f"{name}_expand", z).relu_()
            if block.size:
                z = self._normalised(f"{name}_depthwise", z, block.stride).relu_()
            z = self._normalised(f"{name}_project", z)
            x = x + z if block.stride == 1 else z
        return self._normalised("last", x).relu_().mean((2, 3))
