"""Everything that a train step reads and changes."""

from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.models.classifier import Classifier, Variables
from multiverse_jax.training.optimizer import make_optimizer, trainable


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


def create_state(
    config: ConfigDict, model: Classifier, image_shape: tuple[int, int, int], total_steps: int
) -> TrainState:
    """The state at step 0, drawn from `config.seed`, for images of (height, width, channels)."""
    config = checked_config(config)

    # Under jit the forward pass that `init` makes is never run.
    @jax.jit
    def create(key: jax.Array) -> TrainState:
        init_key, train_key = jax.random.split(key)
        variables = model.init(init_key, jnp.zeros((1, *image_shape)))
        trained = trainable(config, variables["params"])
        return TrainState(
            step=jnp.zeros((), jnp.int32),
            key=train_key,
            params=variables["params"],
            batch_stats=variables.get("batch_stats", {}),
            opt_state=make_optimizer(config, total_steps).init(trained),
        )

    return create(jax.random.PRNGKey(config.seed))
