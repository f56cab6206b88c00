"""Computing what does not depend on the images, such as a batch norm's gain.

JAX would compile a program for each primitive and shape, and start its backend, which then holds a
GPU or TPU. So NumPy computes all that the built-in trunks do with their weights.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn


def _broadcast(x: np.ndarray, shape: Sequence[int], kept: Sequence[int]) -> np.ndarray:
    sizes = dict(zip(kept, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _slice(x: np.ndarray, params: dict[str, Any]) -> np.ndarray:
    strides = params["strides"] or (1,) * x.ndim
    return x[tuple(map(slice, params["start_indices"], params["limit_indices"], strides))]


_ON_EACH_VALUE: dict[str, Callable[..., np.ndarray]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "neg": np.negative,
    "square": np.square,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "convert_element_type": lambda x: x,
}
# Each takes an array and the primitive's parameters.
_ON_AXES: dict[str, Callable[[np.ndarray, Any], np.ndarray]] = {
    "broadcast_in_dim": lambda x, p: _broadcast(x, p["shape"], p["broadcast_dimensions"]),
    "reshape": lambda x, p: x.transpose(p["dimensions"] or range(x.ndim)).reshape(p["new_sizes"]),
    "squeeze": lambda x, p: x.squeeze(p["dimensions"]),
    "transpose": lambda x, p: x.transpose(p["permutation"]),
    "reduce_sum": lambda x, p: x.sum(p["axes"]),
    "slice": _slice,
}


def computed(equation: JaxprEqn, inputs: Sequence[Any]) -> Any:
    name, params = equation.primitive.name, equation.params
    # Whole numbers divide differently in NumPy, and it knows no random keys.
    in_float = all(var.aval.dtype == np.float32 for var in equation.outvars)  # type: ignore[attr-defined]
    if not in_float or name not in (*_ON_EACH_VALUE, *_ON_AXES):
        return equation.primitive.bind(*map(jnp.asarray, inputs), **params)
    arrays = [np.asarray(value, np.float32) for value in inputs]
    with np.errstate(all="ignore"):
        if name in _ON_AXES:
            return np.asarray(_ON_AXES[name](arrays[0], params))
        return np.asarray(_ON_EACH_VALUE[name](*arrays))
