"""Where a net looked: what each place of an image adds to the logit of the class that it gives.

These are class activation maps (Zhou et al. 2016). The trunk's program is cut at its last feature
maps. If the rest is linear, or linear between ReLUs, the logit is a bias plus one term for each
place, and the gradient gives those terms exactly.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Var, jaxpr_as_fun

from multiverse_jax.errors import UserError
from multiverse_jax.inference.forward import Inputs
from multiverse_jax.inference.model import CopyRule, Model
from multiverse_jax.models.classifier import Classifier, for_any_backend
from multiverse_jax.models.trunk import CopyPath

# What may put an end to the places: an average, a maximum, or flattening.
_POOLING = ("reduce_sum", "reduce_max", "reduce_window_sum", "reduce_window_max", "reshape")
# By how many places the maps may differ from the image's shape, since pooling rounds their sides.
_ROUNDING = 1.0


class NoMapError(UserError):
    def __init__(self, reason: str) -> None:
        super().__init__(f"There is no exact map of where this net looks, since {reason}.")


class Evidence(NamedTuple):
    """For each image's likeliest class, whose logit is the mean of the map plus a bias.

    Attributes:
        maps: (N, rows, columns).
        down: The centre of each row, as a share of the input's height.
        across: The same for the columns.
    """

    maps: np.ndarray
    down: np.ndarray
    across: np.ndarray


def evidence_for(model: Model, images: Inputs, copies: CopyRule = "weights") -> Evidence:
    if copies == "probabilities":
        raise NoMapError("a mean of probabilities is no sum over places")
    batches = model.forward(images, model.path_of(copies), _evidence)
    maps, bent, down, across = map(np.concatenate, zip(*batches, strict=True))
    if bent.any():
        raise NoMapError("its layers after the last feature maps are neither linear nor ReLUs")
    return Evidence(maps, down[0], across[0])


def _evidence(module: Classifier, x: jax.Array, path: CopyPath) -> tuple[jax.Array, ...]:
    """For each image: its map, whether that is only an approximation, and the centres."""
    unbound, variables = module.unbind()
    # The fast convolutions reshape their maps, and cannot be differentiated twice.
    net = for_any_backend(unbound)
    places, rest, centres = _cut(lambda x: net.apply(variables, x, path=path, method="features"), x)

    def best_logits(features: jax.Array) -> jax.Array:
        embeddings = net.clone(takes_features=True).apply(
            variables, features, path=path, method="embed"
        )
        logits: Any = net.apply(variables, embeddings, path, method="classify")
        best = jnp.take_along_axis(logits, logits.argmax(axis=1, keepdims=True), axis=1)[:, 0]
        if net.cosine_scale:
            # A cosine is linear too, once the length by which it divides is held fixed.
            length = jnp.sqrt(jnp.square(jnp.asarray(embeddings)).sum(axis=1) + 1e-20)
            best *= length / jax.lax.stop_gradient(length)
        return best.sum()

    weights = jax.grad(best_logits)(rest(places))
    slope, bend = jax.jvp(jax.grad(lambda z: jnp.vdot(rest(z), weights)), (places,), (places,))
    _, rows, columns, _ = places.shape
    maps, bent = rows * columns * (slope * places).sum(axis=3), (bend != 0).any(axis=(1, 2, 3))
    return maps, bent, *(jnp.tile(along, (len(x), 1)) for along in centres)


def _cut(trunk: Callable[[jax.Array], Any], x: jax.Array) -> tuple[Any, ...]:
    """The last maps (N, rows, columns, M) of `x`, the rest of the trunk, and the maps' centres."""
    program = jax.make_jaxpr(trunk)(x)
    jaxpr = program.jaxpr
    varying = set(jaxpr.invars)
    for equation in jaxpr.eqns:
        if varying & _variables(equation.invars):
            varying.update(equation.outvars)

    needed, after = _variables(jaxpr.outvars), list[JaxprEqn]()
    for equation in reversed(jaxpr.eqns):
        if needed.isdisjoint(equation.outvars):
            continue
        after.insert(0, equation)
        needed = (needed - set(equation.outvars)) | _variables(equation.invars)
        if any(map(_has_places, needed & varying)):
            break
    maps = list(needed & varying)
    if len(maps) != 1 or not _ends_places(after[0], maps[0], x.shape):
        raise NoMapError("its features do not come from one set of maps with several places")

    def part(**changes: Any) -> Callable[..., Any]:
        function = jaxpr_as_fun(ClosedJaxpr(jaxpr.replace(**changes), program.consts))
        return lambda array: function(array)[0]

    on_weights = [e for e in jaxpr.eqns if varying.isdisjoint(e.outvars)]
    on_maps = [e for e in after if not varying.isdisjoint(e.outvars)]
    centres = [_centres(jaxpr, maps[0], axis) for axis in (1, 2)]
    return part(outvars=maps)(x), part(invars=maps, eqns=on_weights + on_maps), centres


def _centres(jaxpr: Any, maps: Any, axis: int) -> np.ndarray:
    """Where the places lie along an axis of the input, as shares of it.

    They are seldom spread evenly over it: strides with padding move them by up to half a place.
    """
    side = jaxpr.invars[0].aval.shape[axis]
    # For each set of maps: the centre of its first place, and the step to the next, in pixels.
    grids = {jaxpr.invars[0]: (0.5, 1)}
    for equation in jaxpr.eqns:
        given: Any = [atom for atom in equation.invars if isinstance(atom, Var) and atom in grids]
        for made in filter(_has_places, equation.outvars if given else ()):
            (first, step), size = grids[given[0]], given[0].aval.shape[axis]
            shift, stride = _window(equation, axis, size, made.aval.shape[axis])
            grids[made] = first + step * shift, step * stride
    count = maps.aval.shape[axis]
    first, step = grids.get(maps, (side / count / 2, side / count))
    return (first + step * np.arange(count)) / side


def _window(equation: Any, axis: int, before: int, after: int) -> tuple[float, int]:
    """The centre of an operation's first window, and its stride."""
    settings = equation.params
    if equation.primitive.name == "conv_general_dilated" and max(settings["lhs_dilation"]) == 1:
        size = equation.invars[1].aval.shape[settings["dimension_numbers"].rhs_spec[axis + 1]]
        reach = (size - 1) * settings["rhs_dilation"][axis - 1] / 2
        return reach - settings["padding"][axis - 1][0], settings["window_strides"][axis - 1]
    # Anything else that changes the size is taken to pool, or else to pad or cut both ends.
    if (stride := int(before / after + 0.4)) > 1:
        return (stride - 1) / 2, stride
    return (before - after) / 2, 1


def _variables(atoms: Any) -> set[Var]:
    return {atom for atom in atoms if isinstance(atom, Var)}


def _has_places(variable: Any) -> bool:
    shape: Any = getattr(variable.aval, "shape", ())
    return len(shape) == 4 and shape[1] * shape[2] > 1


def _ends_places(equation: JaxprEqn, maps: Any, images: tuple[int, ...]) -> bool:
    """Whether it pools or flattens maps that lie as the images do, with their channels last."""
    if equation.primitive.name not in _POOLING or not _has_places(maps):
        return False
    (count, rows, columns, _), (_, height, width, _) = maps.aval.shape, images
    alike = abs(rows / height - columns / width) <= _ROUNDING * (1 / height + 1 / width)
    return count == images[0] and alike and 3 not in equation.params.get("axes", ())
