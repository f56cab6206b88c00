"""Where a net looked: what each place of an image adds to the logit of the class that it gives.

These are class activation maps (Zhou et al. 2016). The trunk's program is cut at its last feature
maps. If the rest is linear, or linear between ReLUs, the logit is a bias plus one term for each
place, and the gradient gives those terms exactly.
"""

from collections.abc import Callable
from typing import Any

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


def evidence_maps(model: Model, images: Inputs, copies: CopyRule = "weights") -> np.ndarray:
    """(N, rows, columns) for each image's likeliest class, whose logit is the mean plus a bias."""
    if copies == "probabilities":
        raise NoMapError("a mean of probabilities is no sum over places")
    maps, bent = zip(*model.forward(images, model.path_of(copies), _evidence), strict=True)
    if np.concatenate(bent).any():
        raise NoMapError("its layers after the last feature maps are neither linear nor ReLUs")
    return np.concatenate(maps)


def _evidence(module: Classifier, x: jax.Array, path: CopyPath) -> tuple[jax.Array, jax.Array]:
    """The maps, and for each image whether they are only an approximation."""
    unbound, variables = module.unbind()
    # The fast convolutions reshape their maps, and cannot be differentiated twice.
    net = for_any_backend(unbound)
    places, rest = _cut(lambda x: net.apply(variables, x, path=path, method="features"), x)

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
    return rows * columns * (slope * places).sum(axis=3), (bend != 0).any(axis=(1, 2, 3))


def _cut(trunk: Callable[[jax.Array], Any], x: jax.Array) -> tuple[jax.Array, Callable[..., Any]]:
    """The trunk's last maps (N, rows, columns, M) for `x`, and the function from them onwards."""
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
    return part(outvars=maps)(x), part(invars=maps, eqns=on_weights + on_maps)


def _variables(atoms: Any) -> set[Var]:
    return {atom for atom in atoms if isinstance(atom, Var)}


def _has_places(variable: Any) -> bool:
    shape = variable.aval.shape
    return len(shape) == 4 and shape[1] * shape[2] > 1


def _ends_places(equation: JaxprEqn, maps: Any, images: tuple[int, ...]) -> bool:
    """Whether it pools or flattens maps that lie as the images do, with their channels last."""
    if equation.primitive.name not in _POOLING or not _has_places(maps):
        return False
    (count, rows, columns, _), (_, height, width, _) = maps.aval.shape, images
    alike = abs(rows / height - columns / width) <= _ROUNDING * (1 / height + 1 / width)
    return count == images[0] and alike and 3 not in equation.params.get("axes", ())
