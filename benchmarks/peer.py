"""The same networks and optimiser in PyTorch, channels-last, from this project's weights."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from ml_collections import ConfigDict
from torch.nn import functional

from multiverse_jax.models import nin, scratch

# Layer name to "kernel" and "bias", each with a leading axis of depths.
Arrays = dict[str, dict[str, np.ndarray]]


def by_layer(params: Mapping[str, Any]) -> Arrays:
    """Flax parameters of one copy, with kernels in PyTorch's order of axes."""
    layers = {**params["trunk"], **{name: params[name] for name in params if name != "trunk"}}
    arrays = {}
    for name, layer in layers.items():
        kernel, bias = np.asarray(layer["kernel"]), np.asarray(layer["bias"])
        kernel = kernel.reshape(-1, *kernel.shape[bias.ndim - 1 :])
        order = (0, 2, 1) if kernel.ndim == 3 else (0, 4, 3, 1, 2)
        arrays[name] = {"kernel": kernel.transpose(order), "bias": bias.reshape(len(kernel), -1)}
    return arrays


class Peer(torch.nn.Module):
    """Images (N, C, H, W) to logits."""

    def __init__(self, config: ConfigDict, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.fields = config.model.to_dict()
        self.kernels, self.biases = torch.nn.ParameterDict(), torch.nn.ParameterDict()
        for name, layer in by_layer(params).items():
            for depth, kernel in enumerate(map(torch.tensor, layer["kernel"])):
                layout = torch.channels_last if kernel.ndim == 4 else torch.contiguous_format
                self.kernels[f"{name}_{depth}"] = kernel.contiguous(memory_format=layout)
                self.biases[f"{name}_{depth}"] = torch.tensor(layer["bias"][depth])

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        trunks = {"recursive": self._recursive, "nin": self._nin, "scratch": self._scratch}
        x = trunks[self.fields["name"]](images)
        for name in ("embedding_0", "head_0") if self.fields["embedding"] else ("head_0",):
            x = functional.linear(x, self.kernels[name], self.biases[name])
        return x

    def _conv(self, name: str, x: torch.Tensor, depth: int = 0) -> torch.Tensor:
        kernel, bias = self.kernels[f"{name}_{depth}"], self.biases[f"{name}_{depth}"]
        size = kernel.shape[-1]
        if size % 2 == 0:
            x = functional.pad(x, (0, 1, 0, 1))
        return functional.conv2d(x, kernel, bias, padding=(size - 1) // 2)

    def _recursive(self, x: torch.Tensor) -> torch.Tensor:
        x = functional.max_pool2d(self._conv("stem", x), self.fields["pool_size"]).relu()
        for depth in range(self.fields["layers"]):
            x = self._conv("stack", x, 0 if self.fields["tied"] else depth).relu_()
        x = x.permute(0, 2, 3, 1)
        return (x * x.square().sum(-1, keepdim=True).clamp(min=1e-20).rsqrt()).flatten(1)

    def _nin(self, x: torch.Tensor) -> torch.Tensor:
        for block in nin.BLOCKS:
            for name in block:
                x = self._conv(name, x).relu_()
            if block is not nin.BLOCKS[-1]:
                x = functional.max_pool2d(x, 3, 2)
                x = functional.dropout(x, self.fields["dropout"], self.training)
        return x.mean((2, 3))

    def _scratch(self, x: torch.Tensor) -> torch.Tensor:
        for name, (_, pool) in scratch.LAYERS.items():
            x = self._conv(name, x)
            x = x.relu_() if pool == 1 else functional.max_pool2d(x, pool).relu()
        return functional.dropout(x.mean((2, 3)), self.fields["dropout"], self.training)


def as_tensors(batch: Mapping[str, np.ndarray]) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.tensor(batch["image"]).permute(0, 3, 1, 2), torch.tensor(batch["label"]).long()


def train_step(
    config: ConfigDict, peer: Peer, batch: Mapping[str, np.ndarray], compiled: bool
) -> Callable[[], None]:
    """One step of SGD with momentum, clipping, and weight decay on kernels."""
    train, (images, labels) = config.train, as_tensors(batch)
    groups: list[dict[str, Any]] = [
        {"params": peer.kernels.values(), "weight_decay": train.weight_decay},
        {"params": peer.biases.values()},
    ]
    optimizer = torch.optim.SGD(groups, train.learning_rate, train.momentum, fused=True)

    def loss(images: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return functional.cross_entropy(peer(images), labels)

    objective = torch.compile(loss, dynamic=False, fullgraph=True) if compiled else loss

    def step() -> None:
        optimizer.zero_grad()
        objective(images, labels).backward()
        if train.clip_norm:
            torch.nn.utils.clip_grad_norm_(peer.parameters(), train.clip_norm, foreach=True)
        optimizer.step()

    return step


def inference(peer: Peer, batch: Mapping[str, np.ndarray], compiled: bool) -> Callable[[], object]:
    images, _ = as_tensors(batch)
    forward = torch.compile(peer.eval(), dynamic=False, fullgraph=True) if compiled else peer.eval()
    return torch.no_grad()(lambda: forward(images))


def peak_bytes(run: Callable[[], object]) -> int:
    """The most memory that tensors made during one call hold at a time."""
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        run()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(np.cumsum([0] + [event.nbytes() for event in events]).max())
