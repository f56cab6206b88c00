"""A config's optimiser and augmentation in PyTorch, in forms that a CUDA graph can capture."""

from collections.abc import Callable
from typing import Any

import torch
from ml_collections import ConfigDict
from torch import Tensor
from torch.nn import functional

from benchmarks.peer import Peer

_NEWTON_SCHULZ, _ITERATIONS = (3.4445, -4.7750, 2.0315), 5


def make_update(train: ConfigDict, peer: Peer) -> Callable[[], None]:
    """Clips the gradients that the peer holds, and takes a step with weight decay on kernels."""
    kernels = [weights for name, weights in peer.weights.items() if "_kernel_" in name]
    others = [weights for name, weights in peer.weights.items() if "_kernel_" not in name]
    # Muon leaves out the kernel over the image, depthwise ones and dense ones.
    for_muon = {w for w in kernels if train.muon_rate and w.ndim == 4 and w.shape[1] > 4}
    groups: list[dict[str, Any]] = [
        {"params": [w for w in kernels if w not in for_muon], "weight_decay": train.weight_decay},
        {"params": others, "weight_decay": 0},
    ]
    optimizer: torch.optim.Optimizer
    if train.optimizer == "adamw":
        betas, capturable = (train.momentum, 0.999), kernels[0].is_cuda
        optimizer = torch.optim.AdamW(
            groups, train.learning_rate, betas, fused=True, capturable=capturable
        )
    else:
        optimizer = torch.optim.SGD(groups, train.learning_rate, train.momentum, fused=True)
    steps = [optimizer.step, *(_muon(train, weights) for weights in for_muon)]

    def update() -> None:
        if train.clip_norm:
            torch.nn.utils.clip_grad_norm_(peer.parameters(), train.clip_norm, foreach=True)
        for step in steps:
            step()

    return update


def _muon(train: ConfigDict, kernel: Tensor) -> Callable[[], None]:
    """As optax has it. PyTorch's own takes only matrices, and works in bfloat16."""
    beta, momentum, faded = train.momentum, torch.zeros_like(kernel), kernel.new_ones(())
    decay = train.learning_rate * train.weight_decay / (1 - beta if train.optimizer == "sgd" else 1)

    @torch.no_grad()
    def step() -> None:
        assert kernel.grad is not None
        momentum.lerp_(kernel.grad, 1 - beta)
        faded.mul_(beta)
        ahead = beta / (1 - beta * faded) * momentum + (1 - beta) / (1 - faded) * kernel.grad
        kernel.mul_(1 - decay).sub_(
            _orthogonal(ahead.flatten(1)).view_as(kernel), alpha=train.muon_rate
        )

    return step


def _orthogonal(x: Tensor) -> Tensor:
    if len(x) > x.shape[1]:
        return _orthogonal(x.T).T.contiguous()
    (a, b, c), x = _NEWTON_SCHULZ, x / (x.norm() + 1e-8)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = a * x + (b * gram + c * gram @ gram) @ x
    return x


def augmented(settings: ConfigDict, images: Tensor) -> Tensor:
    """Each image gets a warp, a flip and a shift of its own, as far as the settings ask."""
    (count, _, height, width), device = images.shape, images.device
    if settings.warp:
        moves = settings.warp * (2 * torch.rand(5, count, 1, 1, device=device) - 1)
        down, across, taller, wider, turn = moves
        y, x = (torch.linspace(-1, 1, side, device=device) for side in (height, width))
        y = y[:, None]
        rows = y + (1 - y * y) * (down + taller * y + turn * x)
        columns = x + (1 - x * x) * (across + wider * x - turn * y)
        grid = torch.stack([columns, rows], -1)
        images = functional.grid_sample(images, grid, padding_mode="border", align_corners=True)
    if settings.flip:
        mirrored = torch.rand(count, 1, 1, 1, device=device) < 0.5
        images = torch.where(mirrored, images.flip(3), images)
    if shift := settings.shift:
        padded = functional.pad(images, [shift] * 4).permute(0, 2, 3, 1)
        windows = padded.unfold(1, height, 1).unfold(2, width, 1)
        top, left = torch.randint(2 * shift + 1, (2, count), device=device)
        images = windows[torch.arange(count, device=device), top, left]
    return images.contiguous(memory_format=torch.channels_last)
