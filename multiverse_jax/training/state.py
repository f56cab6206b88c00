"""Everything that a train step reads and changes."""

import dataclasses
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax

from multiverse_jax.models.classifier import Classifier, Variables, initial_variables


@flax.struct.dataclass
class TrainState:
    """A pytree of arrays. `key` never changes: each step folds its number into it.

    `average` is the moving average of the variables, if `train.average` asks for one.
    """

    step: jax.Array
    key: jax.Array
    params: Any
    batch_stats: Any
    opt_state: optax.OptState
    average: Variables | None = None

    @property
    def variables(self) -> Variables:
        """What `model.apply` takes."""
        return {"params": self.params, "batch_stats": self.batch_stats}

    @property
    def outcome(self) -> Variables:
        """The variables to validate and keep: the averaged ones, if there are any."""
        return self.average or self.variables


def moving_average(state: TrainState, decay: float) -> Variables:
    """`state.average`, moved towards the variables. Early on it forgets faster than `decay`."""
    share = 1 - jnp.minimum(decay, state.step / (state.step + 9))

    def move(old: jax.Array, new: jax.Array) -> jax.Array:
        # In this form a weight that is frozen stays exactly as it is.
        floating = jnp.issubdtype(new.dtype, jnp.floating)
        return (old + share * (new - old)).astype(new.dtype) if floating else new

    return jax.tree.map(move, state.average, state.variables)


def trainable(model: Classifier, params: Any) -> Any:
    """The parameters that the optimiser sees."""
    return {name: part for name, part in params.items() if name != "trunk" or not model.frozen}


def initial_state(
    model: Classifier,
    optimizer: optax.GradientTransformation,
    image_shape: tuple[int, int, int],
    seed: int,
    averaged: bool,
) -> TrainState:
    # Under jit the forward pass that `init` makes is never run.
    @jax.jit
    def create(key: jax.Array) -> TrainState:
        init_key, train_key = jax.random.split(key)
        variables = initial_variables(model, init_key, image_shape)
        trained = trainable(model, variables["params"])
        state = TrainState(
            step=jnp.zeros((), jnp.int32),
            key=train_key,
            params=variables["params"],
            batch_stats=variables.get("batch_stats", {}),
            opt_state=optimizer.init(trained),
        )
        return dataclasses.replace(state, average=state.variables) if averaged else state

    return create(jax.random.PRNGKey(seed))
