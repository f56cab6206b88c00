"""`train`."""

from collections.abc import Mapping

import numpy as np
from ml_collections import ConfigDict

from multiverse_jax.inference.model import Model
from multiverse_jax.storage import AnyPath
from multiverse_jax.training.run import run


def train(
    config: ConfigDict, workdir: AnyPath | None = None, data: Mapping[str, np.ndarray] | None = None
) -> Model:
    """Trains a model, or resumes its run, or loads it if the run is finished.

    Args:
        config: From `load_config`. It is not changed.
        workdir: The run folder; by default `runs/NAME-DIGEST`.
        data: Arrays to use in place of `config.data.name`: `x_train` (uint8, NHWC) and `y_train`,
            and optionally `x_validation`, `y_validation`, `x_test`, `y_test` and `class_names`.

    Raises:
        UserError: With the cause and the remedy, for bad input or a full disk.
        DivergedError: If the loss stops being finite.
        KeyboardInterrupt: On Ctrl-C or SIGTERM, once a checkpoint is saved.
    """
    return run(config, workdir, data).model
