"""An NNX module of the user's as a trunk. Importing NNX is slow, so only its users import this."""

import warnings
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx, traverse_util

from multiverse_jax.models.adapters import Adapter
from multiverse_jax.models.trunk import LOSSES

# What `self.sow("losses", name, value)` makes in NNX.
_Loss = nnx.variable_type_from_name(LOSSES, allow_register=True)
_STATISTICS = nnx.Not(nnx.Any(nnx.Param, nnx.RngState, nnx.Intermediate, _Loss))


class NNXAdapter(Adapter):
    """Its `nnx.Param`s are the parameters, and its other variables are kept as statistics."""

    @nn.nowrap
    def run(self, images: jax.Array, train: bool) -> Any:
        def create(key: jax.Array) -> nnx.Module:
            return self.module(images.shape[1:], rngs=nnx.Rngs(key), **self.fields)

        if self.is_initializing():
            module = create(self.make_rng("params"))
            self._store(module, "params")
            self._store(module, "batch_stats")
        else:
            module = self._restore(nnx.eval_shape(lambda: create(jax.random.key(0))), train)
        module.train() if train else module.eval()
        with warnings.catch_warnings():
            # `nnx.capture` adds a variable to every module, which breaks a trunk's own transforms.
            warnings.filterwarnings("ignore", r"Using 'Module\.sow", DeprecationWarning)
            features = module(images, train)
        for path, sown in nnx.to_flat_state(nnx.state(module, _Loss)):
            values = sown.get_value()
            for value in values if isinstance(values, tuple) else [values]:
                self.sow(LOSSES, str(path[-1]), value)
        if train and self.is_mutable_collection("batch_stats"):
            self._store(module, "batch_stats")
        return features

    @nn.nowrap
    def _store(self, module: nnx.Module, collection: str) -> None:
        kind = nnx.Param if collection == "params" else _STATISTICS
        arrays = traverse_util.flatten_dict(nnx.to_pure_dict(nnx.state(module, kind)))
        named = {_names(path): array for path, array in arrays.items() if array is not None}
        for name, value in traverse_util.unflatten_dict(named).items():
            self.put_variable(collection, name, value)

    @nn.nowrap
    def _restore(self, abstract: nnx.Module, train: bool) -> nnx.Module:
        """Its random streams start anew from the step's key, so a checkpoint needs none of them."""
        graph, *states = nnx.split(abstract, nnx.RngKey, nnx.RngCount, ...)
        keys, counts, rest = states
        stored: dict[tuple[str, ...], Any] = {}
        for collection in self.variables.values():
            stored |= traverse_util.flatten_dict(dict(collection))
        shapes = traverse_util.flatten_dict(nnx.to_pure_dict(rest))
        arrays = {
            path: jnp.asarray(stored[_names(path)]) for path in shapes if shapes[path] is not None
        }
        nnx.replace_by_pure_dict(rest, traverse_util.unflatten_dict(arrays))

        def draw(like: jax.ShapeDtypeStruct) -> jax.Array:
            key = self.make_rng("dropout") if train else jax.random.key(0)
            return jax.random.split(key, like.shape)

        zeros = jax.tree.map(jnp.zeros_like, counts)
        return nnx.merge(graph, jax.tree.map(draw, keys), zeros, rest, copy=True)


def _names(path: tuple[str | int, ...]) -> tuple[str, ...]:
    """A list of layers has numbers for keys, and files have only text."""
    return tuple(map(str, path))
