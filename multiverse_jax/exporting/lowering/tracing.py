"""Walking a traced program. What does not depend on the images is computed on the way."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import JaxprEqn, Var

from multiverse_jax.exporting.graph import Node, constant
from multiverse_jax.exporting.lowering.primitives import PRIMITIVES, UnsupportedError, refusal

# A `Node` if it depends on the images, and otherwise an array.
Value = Any
# The size of the batch that is traced. It is one that a layer's own sizes seldom have, so that the
# first axis of each value shows whether the images are still apart.
BATCH = 11

# Primitives that only wrap another program, and the parameter that holds it. Their other
# parameters say how to compile or differentiate it.
_CALLS = {
    "jit": "jaxpr",
    "remat2": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}
# These say where or how finely to compute. An export computes in one place, in full float32.
_ABOUT_COMPUTING = ("sharding", "out_sharding", "precision", "accuracy", "weak_type")


def traced(program: Any, weights: Sequence[Any]) -> list[Node]:
    """The outputs of a program whose inputs are a batch of images, and then `weights`."""
    images = Node("input", (), (1, *program.in_avals[0].shape[1:]))
    outputs = _through(program, [images, *weights])
    if not all(isinstance(output, Node) for output in outputs):
        raise refusal("an output that does not depend on the images")
    return outputs


def _through(program: Any, inputs: Sequence[Value]) -> list[Value]:
    jaxpr = getattr(program, "jaxpr", program)
    given = [*getattr(program, "consts", ()), *inputs]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(atom: Any) -> Value:
        if not _has_values(atom):
            return np.zeros(atom.aval.shape, atom.aval.dtype)
        return values[atom] if isinstance(atom, Var) else np.asarray(atom.val, atom.aval.dtype)

    for equation in _needed(jaxpr):
        results = _equation(equation, [read(atom) for atom in equation.invars])
        values.update(zip(equation.outvars, results, strict=True))
    return [read(atom) for atom in jaxpr.outvars]


def _equation(equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
    name = equation.primitive.name
    if name in _CALLS:
        return _through(equation.params[_CALLS[name]], inputs)
    if name == "scan":
        return _unrolled(equation, inputs)
    if any(isinstance(value, Node) for value in inputs):
        results = _operator(equation, inputs)
    else:
        results = _computed(equation, inputs)
    return list(results) if equation.primitive.multiple_results else [results]


def _unrolled(equation: JaxprEqn, inputs: list[Value]) -> list[Value]:
    """A scan's inputs are shared, carried, then stacked. Only the stacked have an axis more."""
    body, steps = equation.params["jaxpr"], range(equation.params["length"])

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(a.aval.ndim == b.ndim for a, b in zip(outer, inner, strict=True))

    end = unstacked(equation.invars, body.in_avals)
    count = unstacked(equation.outvars, body.out_avals)
    shared, carried, stacked = inputs[: end - count], inputs[end - count : end], inputs[end:]
    if count < len(equation.outvars) or any(isinstance(value, Node) for value in stacked):
        raise refusal("a scan that stacks its results or runs along the images")
    for step in reversed(steps) if equation.params["reverse"] else steps:
        carried = _through(body, [*shared, *carried, *(x[step] for x in stacked)])
    return carried


def _operator(equation: JaxprEqn, inputs: list[Value]) -> Any:
    name = equation.primitive.name
    if name not in PRIMITIVES:
        raise refusal(name)
    convert = PRIMITIVES[name]
    read = inspect.signature(convert).parameters
    for key, value in equation.params.items():
        if key not in read and key not in _ABOUT_COMPUTING and value is not None:
            raise refusal(f"{name} with {key}={value}")
    results: list[Any] = [var.aval for var in equation.outvars]
    if any(result.shape[:1] != (BATCH,) for result in results):
        raise refusal(f"{name} across the images of a batch")
    shape = (1, *results[0].shape[1:])
    if name == "concatenate":
        inputs = [x for x, var in zip(inputs, equation.invars, strict=True) if _has_values(var)]
    # A kernel has no batch.
    if name not in ("conv_general_dilated", "dot_general"):
        inputs = [_as_node(value, len(shape), name) for value in inputs]
    params = {key: value for key, value in equation.params.items() if key in read}
    try:
        return convert(shape, *inputs, **params)
    except UnsupportedError as error:
        raise refusal(f"{name} {error}") from None


def _as_node(value: Value, rank: int, name: str) -> Node:
    if isinstance(value, Node):
        return value
    array = np.array(value, ndmin=rank)
    if len(array) > 1 and (array != array[:1]).any():
        raise refusal(f"{name} across the images of a batch")
    # What was only stretched is a single number again, which other steps look for.
    return constant(array.flat[0] if (array == array.flat[0]).all() else array[:1], rank)


def _has_values(atom: Any) -> bool:
    """Padding by the edge joins empty slices to every axis that it leaves alone, the batch too."""
    return 0 not in getattr(atom.aval, "shape", ())


def _needed(jaxpr: Any) -> list[JaxprEqn]:
    """Without what no output depends on, such as the keys of a dropout that is switched off."""
    wanted, equations = {atom for atom in jaxpr.outvars if isinstance(atom, Var)}, []
    for equation in reversed(jaxpr.eqns):
        if wanted.intersection(equation.outvars):
            wanted.update(x for x in equation.invars if isinstance(x, Var) and _has_values(x))
            equations.append(equation)
    return equations[::-1]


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


def _computed(equation: JaxprEqn, inputs: Sequence[Any]) -> Any:
    """What does not depend on the images, such as a batch norm's gain.

    JAX would compile a program for each primitive and shape, and start its backend, which then
    holds a GPU or TPU. So NumPy computes all that the built-in trunks do with their weights.
    """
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
