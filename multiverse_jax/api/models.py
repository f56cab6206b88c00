"""Opening a model, and the MODEL that every function takes."""

import dataclasses

from multiverse_jax.config import checked_config
from multiverse_jax.inference.locate import open_model
from multiverse_jax.inference.model import Model
from multiverse_jax.storage import AnyPath

# A model, or the run folder, model file or zoo name of one.
AnyModel = Model | AnyPath


def load(path: AnyPath, convolution: str = "auto") -> Model:
    """The model in a run folder or a model file, or the zoo's model of that name.

    Args:
        path: Only the model file is read, so the rest of a run folder need not be there.
        convolution: "auto" for the fastest path on this backend, or "reference" for `lax.conv`.
    """
    model = open_model(path)
    config = checked_config(model.config, {"train.convolution": convolution})
    return dataclasses.replace(model, config=config)


def as_model(model: AnyModel) -> Model:
    return model if isinstance(model, Model) else load(model)
