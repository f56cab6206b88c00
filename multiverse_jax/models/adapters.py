"""A plain linen or NNX module of the user's, made to keep the contract of a trunk.

Its variables lie directly under "trunk", with the names that they have in the module.
"""

from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax import nnx, traverse_util
from flax.core import FrozenDict

from multiverse_jax.errors import UserError
from multiverse_jax.layers.convolution import choosing
from multiverse_jax.models.trunk import AVERAGED, CopyPath, Params, Trunk


class Adapter(Trunk):
    """Nothing is known of the module's layers, so whatever needs them is left out.

    Attributes:
        module: The user's class, whose instances are called as `module(images, train)`.
        fields: Its arguments.
    """

    module: type
    fields: Mapping[str, Any]

    # Flax's own batch norm and dropout would take each device's share for the whole batch.
    takes_shares = False

    @staticmethod
    def fan_in_axes(kernel: jax.Array) -> tuple[int, ...]:
        return tuple(range(kernel.ndim - 1))

    @nn.nowrap
    def kernels_in_order(self, params: Params) -> None:
        return None

    @nn.compact
    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        with choosing(self.convolution):
            features = self.run(images, train)
        shape: Any = getattr(features, "shape", ())
        if len(shape) != 2 or shape[0] != images.shape[0] or not shape[1]:
            raise UserError(
                f"The trunk {self.module.__name__} must give features (N, D), but gives "
                f"{shape or type(features).__name__} for images {images.shape}. "
                "Average its maps over positions, or flatten them."
            )
        return features

    @nn.nowrap
    def run(self, images: jax.Array, train: bool) -> Any:
        raise NotImplementedError


class LinenAdapter(Adapter):
    @nn.nowrap
    def run(self, images: jax.Array, train: bool) -> Any:
        module = self.module(**self.fields)
        nn.share_scope(self, module)
        return module(images, train)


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
        features = module(images, train)
        if train and self.is_mutable_collection("batch_stats"):
            self._store(module, "batch_stats")
        return features

    @nn.nowrap
    def _store(self, module: nnx.Module, collection: str) -> None:
        kind = nnx.Param if collection == "params" else nnx.Not(nnx.Any(nnx.Param, nnx.RngState))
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


def adapt(module: type, fields: Mapping[str, Any], **shared: Any) -> Trunk:
    adapter = NNXAdapter if issubclass(module, nnx.Module) else LinenAdapter
    return adapter(module, FrozenDict(fields), **shared)


def _names(path: tuple[str | int, ...]) -> tuple[str, ...]:
    """A list of layers has numbers for keys, and files have only text."""
    return tuple(map(str, path))
