"""The one classifier: any trunk, an optional linear embedding, and a head of k copies."""

import math
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from flax.core import DenyList, FrozenDict

from multiverse_jax.errors import UserError, printable
from multiverse_jax.layers.initializers import centred_normal, orthogonal_copies
from multiverse_jax.layers.multiverse import Copy, MultiverseDense
from multiverse_jax.layers.pooling import unit_length
from multiverse_jax.losses import mean_abs_cosine, orthogonality_penalty
from multiverse_jax.models.names import TRUNK_NAME, layer_names, make_trunk
from multiverse_jax.models.trunk import (
    ABOVE_TRUNK,
    AVERAGED,
    EARLIER_STEPS,
    LOSSES,
    CopyPath,
    Params,
    Trunk,
    at_least_float32,
)

# Nested dicts of arrays: "params", and "batch_stats" if the trunk has any.
Variables = Mapping[str, Any]


class CosineHead(nn.Module):
    """Logits that are `scale` times the cosine of the input with each class's column.

    It is called as a `MultiverseDense` of one copy is, and has no bias.
    """

    features: int
    scale: float

    @nn.compact
    def __call__(self, x: jax.Array, copy: Copy = None) -> jax.Array:
        # Columns start at about unit length: a shorter one would turn faster at the same rate.
        initializer = nn.initializers.lecun_normal()
        shape = x.shape[-1], self.features
        (kernel,) = self.param("kernel", orthogonal_copies, initializer, 1, shape)
        return self.scale * unit_length(x) @ unit_length(kernel.T).T

    def each(self, x: jax.Array) -> jax.Array:
        return self(x)[None]


class Classifier(nn.Module):
    """Standardised images (N, H, W, C) to logits.

    Attributes:
        trunk: Computes features. It holds the copies of its own layers.
        num_classes: Outputs of the head.
        embedding_size: Width of the linear layer "embedding" under the head; 0 for none.
        copies: Layer name to k, for every layer that has copies.
        dtype: What the trunk computes in. Weights, the embedding and the head stay as they are.
        frozen: Whether the trunk keeps its batch-norm statistics and drops nothing in training.
        cosine_scale: If above 0, the logits are this many times a cosine.
        takes_features: Whether it is given the trunk's features (N, D) in place of images.
        keeps_statistics: Whether the trunk runs in training as a frozen one does, though it learns.
    """

    trunk: Trunk
    num_classes: int
    embedding_size: int = 0
    copies: Mapping[str, int] = FrozenDict()
    dtype: str = "float32"
    frozen: bool = False
    cosine_scale: float = 0.0
    takes_features: bool = False
    keeps_statistics: bool = False

    def setup(self) -> None:
        if self.embedding_size:
            self.embedding = MultiverseDense(
                self.embedding_size, self.copies.get("embedding", 1), centred_normal(1.0)
            )
        copies = self.copies.get("head", 1)
        self.head = (
            CosineHead(self.num_classes, self.cosine_scale)
            if self.cosine_scale
            else MultiverseDense(self.num_classes, copies, nn.initializers.normal(0.01))
        )

    def __call__(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        """Logits (N, classes) along `path`; layers that it does not name use averaged weights."""
        return self.classify(self.embed(images, train, path), path)

    def embed(self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED) -> jax.Array:
        """The representation (N, D) that the head sees."""
        features = images if self.takes_features else self.features(images, train, path)
        return self.embedding(features, path.get("embedding")) if self.embedding_size else features

    def features(
        self, images: jax.Array, train: bool = False, path: CopyPath = AVERAGED
    ) -> jax.Array:
        train = train and not (self.frozen or self.keeps_statistics)
        return at_least_float32(self.trunk(images.astype(self.dtype), train, path))

    def classify(self, embeddings: jax.Array, path: CopyPath = AVERAGED) -> jax.Array:
        return self.head(embeddings, path.get("head"))


def build_model(config: Any, num_classes: int) -> Classifier:
    """The classifier that a config describes."""
    fields = dict(config["model"])
    trunk, embedding_size = (
        TRUNK_NAME.checked("model.name", fields.pop("name")),
        fields.pop("embedding"),
    )
    multiverse, train = config["multiverse"], config["train"]
    count = multiverse["copies"]
    copies: Mapping[str, int] = FrozenDict(
        dict.fromkeys(multiverse["at"] if count > 1 else (), count)
    )
    in_trunk = {name: count for name in copies if name in layer_names(trunk)}
    return Classifier(
        make_trunk(trunk, fields, copies=FrozenDict(in_trunk), convolution=train["convolution"]),
        num_classes,
        embedding_size,
        copies,
        train["precision"],
        config["finetune"]["freeze"],
        config["head"]["cosine_scale"],
        keeps_statistics=config["finetune"]["keep_statistics"],
    )


def initial_variables(
    model: Classifier, key: jax.Array, image_shape: tuple[int, int, int]
) -> Variables:
    """As plain arrays: every device holds them whole, whatever a trunk notes on partitioning."""
    kept = DenyList(("intermediates", LOSSES, EARLIER_STEPS))
    return nn.meta.unbox(model.init(key, jnp.zeros((1, *image_shape)), mutable=kept))


def variable_shapes(model: Classifier, image_shape: tuple[int, int, int]) -> Variables:
    """The initial variables, as shapes and dtypes. It uses no device."""
    plain = for_any_backend(model)
    return jax.eval_shape(lambda: initial_variables(plain, jax.random.key(0), image_shape))


def for_any_backend(model: Classifier) -> Classifier:
    """With plain convolutions. Choosing a faster path starts, and so holds, JAX's backend."""
    return model.clone(trunk=model.trunk.clone(convolution="reference"))


def at_depth(variables: Variables, shapes: Variables, layers: int) -> Variables:
    """`variables` for the same network with this many `layers`, whose own have the `shapes`.

    The weights must fit as they are. Statistics with a row for each step lose their last rows, or
    repeat the last one, which is how `RecursiveStack` reads them.
    """
    held, wanted = (traverse_util.flatten_dict(dict(tree), sep="/") for tree in (variables, shapes))
    refusal = "Only a tied trunk can change its depth. At model.layers={}, this one {}."
    if lacking := wanted.keys() - held.keys():
        raise UserError(refusal.format(layers, f"needs {min(lacking)}, which was never trained"))
    if spare := held.keys() - wanted.keys():
        raise UserError(refusal.format(layers, f"has no use for its {printable(min(spare))}"))
    for name, like in wanted.items():
        shape = held[name].shape
        if shape != like.shape and (name.startswith("params/") or len(shape) != like.ndim):
            needs = f"needs {name} of the shape {like.shape}, but it was trained as {shape}"
            raise UserError(refusal.format(layers, needs))

    def resized(array: np.ndarray, like: jax.ShapeDtypeStruct) -> np.ndarray:
        for axis in np.flatnonzero(np.not_equal(array.shape, like.shape)):
            array = np.take(np.asarray(array), np.arange(like.shape[axis]), axis, mode="clip")
        return array

    statistics = {
        name: jax.tree.map(resized, variables[name], shapes[name])
        for name in shapes.keys() - {"params"}
    }
    return {**variables, **statistics}


def layer_kernel(model: Classifier, params: Params, layer: str) -> jax.Array:
    """A layer's kernel as (k, ..., outputs). An untied stack's depths count as further outputs."""
    kernel = _layer(params, layer)["kernel"]
    if layer in model.trunk.stacked_layers:
        return jnp.moveaxis(kernel, 0, -2).reshape(*kernel.shape[1:-1], -1)
    return kernel


def kernels_in_order(model: Classifier, params: Params) -> list[jax.Array] | None:
    """The kernels that an image passes through, from the input up; a tied one at every depth.

    None if the trunk does not say.
    """
    below = model.trunk.kernels_in_order(params.get("trunk", {}))
    return below and below + [params[name]["kernel"] for name in ABOVE_TRUNK if name in params]


def total_penalty(model: Classifier, params: Params, path: CopyPath) -> jax.Array:
    """The orthogonality penalty summed over the layers that `path` names."""
    terms = [orthogonality_penalty(layer_kernel(model, params, name), path[name]) for name in path]
    return jnp.stack(terms).sum()


def largest_cosine(model: Classifier, params: Params) -> jax.Array:
    """The mean |cosine| between copies, in the layer where they are closest to merging."""
    cosines = [mean_abs_cosine(layer_kernel(model, params, name)) for name in model.copies]
    return jnp.stack(cosines).max()


def count_params(params: Params, copies: Mapping[str, int]) -> int:
    """The number of parameters as deployed, with one copy of each layer."""
    spare = sum(_size(_layer(params, name)) // k * (k - 1) for name, k in copies.items())
    return _size(params) - spare


def _layer(params: Params, name: str) -> Params:
    return params[name] if name in ABOVE_TRUNK else params["trunk"][name]


def _size(params: Params) -> int:
    return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(params))
