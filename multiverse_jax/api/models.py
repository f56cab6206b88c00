"""Opening a model, the MODEL that every function takes, and the data that goes with it."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.api.results import Figures
from multiverse_jax.config import checked_config
from multiverse_jax.config.schema import SCHEMA
from multiverse_jax.data.sources.source import HINT_FIELDS, TIDYING_FIELDS
from multiverse_jax.errors import UserError
from multiverse_jax.inference.loading import open_model
from multiverse_jax.inference.model import Model
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import AnyPath, read_json

# A model, or the run folder, model file or zoo name of one.
AnyModel = Model | AnyPath


def load(path: AnyModel, convolution: str = "auto", trunk: type | str | None = None) -> Model:
    """The model in a run folder or a model file, or the zoo's model of that name.

    Args:
        path: Of a run folder, only the model file needs to be there.
        convolution: "auto" for the fastest path on this backend, or "reference" for `lax.conv`.
        trunk: For a model whose trunk is not built in: the class, or `package.module:Class`.
    """
    model = path if isinstance(path, Model) else _with_result(open_model(path, trunk))
    config = checked_config(model.config, {"train.convolution": convolution})
    return dataclasses.replace(model, config=config)


def as_model(model: AnyModel) -> Model:
    return model if isinstance(model, Model) else load(model)


def reading_as(model: AnyModel, reading: Mapping[str, Any] | None) -> Model:
    """The model, with other values of the `data` fields that say how to read a folder or table."""
    model, reading = as_model(model), reading or {}
    if unknown := [name for name in reading if name not in HINT_FIELDS]:
        raise UserError(f"The data fields here are {', '.join(HINT_FIELDS)}, not {unknown[0]}.")
    # Other data gets today's care, whatever the model's own had.
    data = {name: SCHEMA[f"data.{name}"].default for name in TIDYING_FIELDS} | dict(reading)
    return dataclasses.replace(model, config=checked_config(model.config, {"data": data}))


def training_data(model: Model) -> ConfigDict:
    """The model's `data` section, with the paths that its run folder records, if it has one."""
    if model.folder:
        with contextlib.suppress(UserError):
            recorded = RunFolder(model.folder).read_config().data
            # The folder may come from another machine, whose cache is not here.
            cache_dir = recorded.cache_dir if os.access(recorded.cache_dir, os.W_OK) else ""
            paths = {"data.path": recorded.path, "data.cache_dir": cache_dir}
            return checked_config(model.config, paths).data
    return model.config.data


def _with_result(model: Model) -> Model:
    if model.folder:
        with contextlib.suppress(UserError):
            result = Figures(read_json(RunFolder(model.folder).result_file))
            return dataclasses.replace(model, result=result)
    return model
