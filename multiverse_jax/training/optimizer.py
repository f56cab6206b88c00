"""SGD with momentum, its schedule, and the multiverse's rules for the head."""

from typing import Any

import jax
import optax
from ml_collections import ConfigDict


def head_copies(config: ConfigDict) -> int:
    """k if only the head has copies, so that Eq. 3 applies, and otherwise 1."""
    return config.multiverse.copies if tuple(config.multiverse.at) == ("head",) else 1


def trainable(config: ConfigDict, params: Any) -> Any:
    """The parameters that the optimiser sees."""
    frozen = ("trunk",) if config.finetune.freeze else ()
    return {name: part for name, part in params.items() if name not in frozen}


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
    """Clips the gradient, adds weight decay to kernels, and takes a momentum step.

    Section VI of Littwin and Wolf sums the k losses and divides the lower layers' rate by k. On our
    mean loss that is the head's rate times k, with all weight decay divided by k.
    """
    train, multiverse, copies = config.train, config.multiverse, head_copies(config)
    schedule = make_schedule(config, total_steps)

    def sgd(rate_factor: int, divide_decay: bool) -> optax.GradientTransformation:
        return optax.chain(
            optax.add_decayed_weights(
                train.weight_decay / (copies if divide_decay else 1), _kernels
            ),
            optax.sgd(lambda step: rate_factor * schedule(step), train.momentum),
        )

    parts = {
        "head": sgd(copies if multiverse.scale_head_rate else 1, multiverse.divide_decay != "none"),
        "below": sgd(1, multiverse.divide_decay == "all"),
    }
    return optax.chain(
        optax.clip_by_global_norm(train.clip_norm) if train.clip_norm else optax.identity(),
        optax.partition(parts, lambda params: {n: n if n == "head" else "below" for n in params}),
    )


def _kernels(params: Any) -> Any:
    return jax.tree.map_with_path(lambda path, _: path[-1].key == "kernel", params)
