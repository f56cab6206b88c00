"""SGD with momentum, AdamW or Muon, their schedule, and the multiverse's rules for the head."""

import functools
from typing import Any

import jax
import optax
from ml_collections import ConfigDict

from multiverse_jax.models.classifier import build_model
from multiverse_jax.models.trunk import Trunk


def head_copies(config: ConfigDict) -> int:
    """k if only the head has copies, so that Eq. 3 applies, and otherwise 1."""
    return config.multiverse.copies if tuple(config.multiverse.at) == ("head",) else 1


def make_schedule(config: ConfigDict, total_steps: int) -> optax.Schedule:
    """A linear warm-up, of at most a third of the run, and then `train.schedule`."""
    rate = config.train.learning_rate
    warmup = min(config.train.warmup_steps, total_steps // 3)
    rest = total_steps - warmup
    decay = {
        "constant": optax.constant_schedule(rate),
        "linear": optax.linear_schedule(rate, 0.0, rest),
        "cosine": optax.cosine_decay_schedule(rate, rest),
        "steps": optax.piecewise_constant_schedule(
            rate, {-(-rest * 6 // 9): 0.2, -(-rest * 8 // 9): 0.2}
        ),
    }[config.train.schedule]
    if not warmup:
        return decay
    return optax.join_schedules(
        [optax.linear_schedule(rate / (warmup + 1), rate, warmup), decay], [warmup]
    )


def make_optimizer(config: ConfigDict, total_steps: int) -> optax.GradientTransformation:
    """The config's optimiser: it clips the gradient, decays the kernels, and takes a step.

    Section VI of Littwin and Wolf sums the k losses and divides the lower layers' rate by k. On our
    mean loss that is the head's rate times k, with all weight decay divided by k.
    """
    train, multiverse, copies = config.train, config.multiverse, head_copies(config)
    schedule = make_schedule(config, total_steps)

    def descent(rate_factor: int, divide_decay: bool) -> optax.GradientTransformation:
        def rate(step: Any) -> Any:
            return rate_factor * schedule(step)

        decay = train.weight_decay / (copies if divide_decay else 1)
        if train.optimizer == "adamw":
            return optax.adamw(rate, b1=train.momentum, weight_decay=decay, mask=_kernels)
        return optax.chain(
            optax.add_decayed_weights(decay, _kernels), optax.sgd(rate, train.momentum)
        )

    # Adam's steps do not shrink with the gradient, so the head has nothing to make up for.
    head_factor = copies if multiverse.scale_head_rate and train.optimizer == "sgd" else 1
    parts = {
        "head": descent(head_factor, multiverse.divide_decay != "none"),
        "below": descent(1, multiverse.divide_decay == "all"),
    }
    clip = optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity()
    if train.tied_power and config.model.name == "recursive" and config.model.tied:
        clip = optax.chain(_scale_stack(config.model.layers**-train.tied_power), clip)

    def is_fixed(path: Any, _: jax.Array) -> bool:
        return path[0].key == "trunk" and path[1].key.startswith(tuple(config.finetune.fixed))

    if config.finetune.fixed:
        # Nothing then reads those layers' gradients, so compilation leaves out their backward pass.
        parts["fixed"] = optax.set_to_zero()
        fixed = functools.partial(jax.tree.map_with_path, is_fixed)
        clip = optax.chain(optax.masked(parts["fixed"], fixed), clip)
    if train.muon_rate:
        parts["muon"] = _muon(train, schedule, build_model(config, num_classes=1).trunk)

    def part_of(path: Any, weights: jax.Array) -> str:
        if path[0].key == "head":
            return "head"
        if is_fixed(path, weights):
            return "fixed"
        in_trunk = path[0].key == "trunk" and path[-1].key == "kernel"
        # A kernel over the image has too few input channels for its filters to be kept apart.
        return "muon" if train.muon_rate and in_trunk and weights.shape[-2:-1] > (4,) else "below"

    return optax.chain(
        clip, optax.partition(parts, functools.partial(jax.tree.map_with_path, part_of))
    )


def _scale_stack(factor: float) -> optax.GradientTransformation:
    """A tied kernel collects L gradients, and a change to it then acts L times.

    Unscaled, it takes far too large steps, and leaves other layers little of the clipped norm.
    """

    def in_stack(path: Any, _: jax.Array) -> bool:
        return path[0].key == "trunk" and path[1].key == "stack"

    return optax.masked(optax.scale(factor), functools.partial(jax.tree.map_with_path, in_stack))


def _muon(
    train: ConfigDict, schedule: optax.Schedule, trunk: Trunk
) -> optax.GradientTransformation:
    """Momentum with its singular values set near 1. Weights decay as fast as the others do."""

    def as_matrices(kernels: Any) -> Any:
        return jax.tree.map(
            lambda kernel: optax.contrib.MuonDimensionNumbers(trunk.fan_in_axes(kernel), -1),
            kernels,
        )

    # Under SGD, momentum adds up the decay of earlier steps too.
    kept = 1 - train.momentum if train.optimizer == "sgd" else 1
    return optax.chain(
        optax.contrib.scale_by_muon(beta=train.momentum, weight_dimension_numbers=as_matrices),
        optax.scale(train.muon_rate / train.learning_rate),
        optax.add_decayed_weights(train.weight_decay / kept),
        optax.scale_by_learning_rate(schedule),
    )


def _kernels(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)
