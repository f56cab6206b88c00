"""`train`."""

import dataclasses
import os
from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.api.results import Figures
from multiverse_jax.config import checked_config, load_config
from multiverse_jax.inference.model import Model
from multiverse_jax.storage import AnyPath
from multiverse_jax.training.run import run


def train(
    config: ConfigDict | AnyPath,
    workdir: AnyPath | None = None,
    data: Mapping[str, np.ndarray] | AnyPath | None = None,
) -> Model:
    """Trains a model, or resumes its run, or loads it if the run is finished.

    Args:
        config: From `load_config`, or what that takes. It is not changed.
        workdir (DIR): The run folder; by default `runs/NAME-DIGEST`.
        data (PATH): Images to use in place of the config's data.

    Returns:
        The model, whose `result` has the run's figures, and whose `folder` is the run folder.

    Raises:
        UserError: With the cause and the remedy, for bad input or a full disk.
        DivergedError: If the loss stops being finite.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, once a checkpoint is saved.

    Note:
        `data` is whatever `data.path` takes, or a dict of arrays: `x_train` (uint8, NHWC) and
        `y_train`, and optionally `x_validation`, `y_validation`, `x_test`, `y_test` and
        `class_names`.
    """
    if isinstance(config, str | os.PathLike):
        config = load_config(config)
    if isinstance(data, str | os.PathLike):
        config = checked_config(config, {"data.name": "custom", "data.path": data})
        data = None
    finished = run(config, workdir, data)
    return dataclasses.replace(finished.model, result=Figures(finished.result))
