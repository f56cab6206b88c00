"""The check that both frameworks compute the same thing, before either is timed."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax
import torch
from torch.nn import functional

from benchmarks.cases import TOTAL_STEPS, Case
from benchmarks.peer import Peer, as_tensors, by_name
from benchmarks.peer_parts import make_update
from benchmarks.peer_programs import device, use_tf32
from multiverse_jax.training.optimizer import make_optimizer
from multiverse_jax.training.parts import make_loss

# Rounding flips a few ReLUs and pooling winners, each of which moves the gradient by a step.
TOLERANCES = {"logits": 1e-3, "loss": 1e-4, "gradient": 2e-2, "update": 1e-2}

Arrays = Mapping[str, np.ndarray]


def check_agreement(case: Case) -> dict[str, float]:
    """The relative differences in full float32, without dropout. Raises if one is large."""
    use_tf32(False)
    with jax.default_matmul_precision("highest"):
        found = _differences(case.changed({"train.precision": "float32"}))
    use_tf32(True)
    for name, difference in found.items():
        if not difference < TOLERANCES[name]:
            raise RuntimeError(
                f"{case.name}: JAX and PyTorch differ in the {name} by {difference:.1e}."
            )
    return {f"{name}_difference": difference for name, difference in found.items()}


def _differences(case: Case) -> dict[str, float]:
    config, model, variables, batch = case.config, case.model, case.state.variables, case.batch()
    # The trunks that have batch norm have no dropout.
    train, loss_of = bool(variables["batch_stats"]), make_loss(config)

    def objective(params: Any, images: jax.Array, labels: jax.Array) -> jax.Array:
        logits, _ = model.apply({**variables, "params": params}, images, train, mutable=True)
        return loss_of(logits[None], labels)

    logits = np.asarray(jax.jit(model.apply)(variables, batch["image"]))
    loss, gradients = jax.jit(jax.value_and_grad(objective))(variables["params"], *batch.values())

    peer, (images, labels) = Peer(config, variables, device()), as_tensors(batch, device())
    peer_logits, smoothing = _numpy(peer.eval()(images)), config.train.label_smoothing
    peer_loss = functional.cross_entropy(
        peer.train(train)(images), labels, label_smoothing=smoothing
    )
    peer_loss.backward()
    peer_gradients = {name: _numpy(weights.grad) for name, weights in peer.weights.items()}
    return {
        "logits": _largest_difference({"": logits}, {"": peer_logits}),
        "loss": abs(float(loss) / peer_loss.item() - 1),
        "gradient": _largest_difference(by_name(gradients), peer_gradients),
        "update": _update_difference(case, peer, gradients),
    }


def _update_difference(case: Case, peer: Peer, gradients: Any) -> float:
    """Of two steps from the same gradients, since Adam would magnify the rounding of small ones."""
    optimizer, update = (
        make_optimizer(case.config, TOTAL_STEPS),
        make_update(case.config.train, peer),
    )

    @jax.jit
    def step(params: Any, state: Any, gradients: Any) -> tuple[Any, Any]:
        updates, state = optimizer.update(gradients, state, params)
        return optax.apply_updates(params, updates), state

    params, state = case.state.params, case.state.opt_state
    for given in (gradients, jax.tree.map(lambda x: np.flip(np.asarray(x)), gradients)):
        params, state = step(params, state, given)
        for name, array in by_name(given).items():
            peer.weights[name].grad.copy_(torch.tensor(array.copy()))
        update()
    before = by_name(case.state.params)
    return _largest_difference(
        {name: after - before[name] for name, after in by_name(params).items()},
        {name: _numpy(after) - before[name] for name, after in peer.weights.items()},
    )


def _largest_difference(ours: Arrays, theirs: Arrays) -> float:
    """Relative to each array's size, or to a floor: a bias under a batch norm has only rounding."""
    sizes = {name: float(np.linalg.norm(array)) for name, array in ours.items()}
    floor = 1e-3 * max(sizes.values())
    return float(np.max([np.linalg.norm(ours[n] - theirs[n]) / max(sizes[n], floor) for n in ours]))


def _numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy().copy()
