"""Everything that a train step reads and changes."""

from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax

from multiverse_jax.models.classifier import Classifier, Variables, initial_variables


@flax.struct.dataclass
class TrainState:
    """A pytree of arrays. `key` never changes: each step folds its number into it."""

    step: jax.Array
    key: jax.Array
    params: Any
    batch_stats: Any
    opt_state: optax.OptState

    @property
    def variables(self) -> Variables:
        """What `model.apply` takes."""
        return {"params": self.params, "batch_stats": self.batch_stats}


def trainable(model: Classifier, params: Any) -> Any:
    """The parameters that the optimiser sees."""
    return {name: part for name, part in params.items() if name != "trunk" or not model.frozen}


def initial_state(
    model: Classifier,
    optimizer: optax.GradientTransformation,
    image_shape: tuple[int, int, int],
    seed: int,
) -> TrainState:
    # Under jit the forward pass that `init` makes is never run.
    @jax.jit
    def create(key: jax.Array) -> TrainState:
        init_key, train_key = jax.random.split(key)
        variables = initial_variables(model, init_key, image_shape)
        trained = trainable(model, variables["params"])
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            key=train_key,
            params=variables["params"],
            batch_stats=variables.get("batch_stats", {}),
            opt_state=optimizer.init(trained),
        )

    return create(jax.random.PRNGKey(seed))
