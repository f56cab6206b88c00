"""Starting a config's own trunk from a model that may be of other widths, depths or channels."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from ml_collections import ConfigDict

from multiverse_jax.config import checked_config
from multiverse_jax.inference.model import Model


def starts_warm(config: ConfigDict) -> bool:
    return bool(config.finetune.warm_start and not config.finetune.model)


def overlaid(own: Any, theirs: Any) -> Any:
    """`own` weights, of which each is replaced by `theirs` as far as both reach along every axis.

    So a narrower layer takes the first maps, a wider one keeps its further ones as they were drawn,
    and each layer of an untied stack starts as the tied one.
    """
    flat = traverse_util.flatten_dict(dict(theirs))

    def overlay(path: Any, mine: jax.Array) -> jax.Array:
        other = flat.get(tuple(key.key for key in path))
        if other is None or other.ndim > mine.ndim:
            return mine
        shared = tuple(map(slice, np.minimum(mine.shape[mine.ndim - other.ndim :], other.shape)))
        return jnp.asarray(mine).at[..., *shared].set(other[shared])

    return jax.tree.map_with_path(overlay, own)


def can_be_grey(model: Model) -> bool:
    """Whether it is a colour model whose first layer sees each channel with a fixed scale."""
    given, layers = model.preprocessing, model.classifier.trunk.layer_names
    plain = given.channels == 3 and given.standardize == "channel" and not given.whitening
    return plain and bool(layers) and "bias" in model.params["trunk"].get(layers[0], ())


def in_grey(model: Model) -> Model:
    """For one channel. Away from the borders it computes what `model` does on that grey picture."""
    given, first = model.preprocessing, model.classifier.trunk.layer_names[0]
    means, stds = np.array(given.mean), np.array(given.std)
    mean, std = float(means.mean()), float(stds.mean())
    layer = model.params["trunk"][first]
    kernel = np.einsum("khwcm,c->khwm", layer["kernel"], std / stds)[:, :, :, None]
    bias = layer["bias"] + np.einsum("khwcm,c->km", layer["kernel"], (mean - means) / stds)
    layer = {"kernel": kernel.astype(np.float32), "bias": bias.astype(np.float32)}
    params = {**model.params, "trunk": {**model.params["trunk"], first: layer}}
    return dataclasses.replace(
        model,
        config=checked_config(model.config, {"data.channels": 1}),
        variables={**model.variables, "params": params},
        preprocessing=dataclasses.replace(given, channels=1, mean=(mean,), std=(std,)),
    )
