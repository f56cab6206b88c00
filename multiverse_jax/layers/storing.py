"""Making XLA keep a value in memory on a CPU.

Left alone, it computes cheap operations again in every loop that reads their result. In a residual
net each step would then redo the norms, ReLUs and pools of all the steps before it.
"""

import jax
import jax.numpy as jnp


@jax.custom_jvp
def stored(x: jax.Array) -> jax.Array:
    """x itself, passed through a loop that never runs. Nothing is copied."""
    never = jax.lax.optimization_barrier(jnp.int32(0))
    return jax.lax.fori_loop(0, never, lambda _, x: x + x, x)


stored.defjvps(lambda tangent, _result, _x: tangent)


@jax.custom_jvp
def stored_relu(x: jax.Array) -> jax.Array:
    """A `stored` ReLU, whose gradient needs only its result."""
    return stored(jnp.maximum(x, 0))


stored_relu.defjvps(lambda tangent, result, _x: jnp.where(result > 0, tangent, 0))
