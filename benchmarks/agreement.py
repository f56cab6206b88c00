"""The check that both frameworks compute the same thing, before either is timed."""

import jax
import jax.numpy as jnp
import numpy as np
from torch.nn import functional

import multiverse_jax as mv
from benchmarks.cases import Case
from benchmarks.peer import Peer, as_tensors, by_layer

LOSS_TOLERANCE = 1e-4
# Rounding flips a few ReLUs and pooling winners, each of which moves the gradient by a step.
GRADIENT_TOLERANCE = 2e-2


def check_agreement(case: Case) -> float:
    """The largest relative difference of any array's gradient, without dropout. Raises if large."""
    model, params, batch = case.model, case.state.params, case.batch()

    def objective(params: dict, images: jax.Array, labels: jax.Array) -> jax.Array:
        logits = jnp.asarray(model.apply({"params": params}, images))
        return mv.multiverse_loss(logits[None], labels)

    loss, gradients = jax.jit(jax.value_and_grad(objective))(params, batch["image"], batch["label"])
    peer, (images, labels) = Peer(case.config, params).eval(), as_tensors(batch)
    peer_loss = functional.cross_entropy(peer(images), labels)
    peer_loss.backward()

    differences = [
        np.linalg.norm(ours - theirs[f"{name}_{depth}"].grad.numpy()) / np.linalg.norm(ours)
        for name, layer in by_layer(gradients).items()
        for kind, theirs in (("kernel", peer.kernels), ("bias", peer.biases))
        for depth, ours in enumerate(layer[kind])
    ]
    largest = float(np.max(differences))
    if not (abs(loss / peer_loss.item() - 1) < LOSS_TOLERANCE and largest < GRADIENT_TOLERANCE):
        raise RuntimeError(
            f"{case.name}: the losses are {loss} in JAX and {peer_loss.item()} in PyTorch, "
            f"and the gradients differ by {largest:.1e}."
        )
    return largest
