"""Making a model's probabilities match how often it is right, by one temperature."""

import dataclasses

import jax
import numpy as np
import scipy.optimize
import scipy.special

from multiverse_jax.config import checked_config
from multiverse_jax.data.dataset import Split
from multiverse_jax.inference.forward import inputs_of
from multiverse_jax.inference.model import Model

_MOST_CHANGE = 20.0
# With fewer, the temperature would say more about chance than about the model.
FEWEST_IMAGES = 10


def calibrated(model: Model, validation: Split) -> tuple[Model, float]:
    """The model with its logits divided by a temperature, and that temperature (Guo et al. 2017).

    The division is folded into the head, so every export has it and no predicted class changes.
    """
    logits = np.concatenate([log_p for _, log_p in model.batches(inputs_of(validation))])
    temperature = best_temperature(logits, validation.labels)
    if scale := model.config.head.cosine_scale:
        config = checked_config(model.config, {"head.cosine_scale": scale / temperature})
        return dataclasses.replace(model, config=config), temperature
    head = jax.tree.map(lambda weights: weights / np.float32(temperature), model.params["head"])
    variables = {**model.variables, "params": {**model.params, "head": head}}
    return dataclasses.replace(model, variables=variables), temperature


def best_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The one with the least cross-entropy.

    As in Platt's method, each label is taken to be wrong once in N + 2 times, here in favour of the
    likeliest other class. Otherwise a few images that are all right would ask for certainty.
    """
    rows, doubt = np.arange(len(labels)), 1 / (len(labels) + 2)
    others = logits.astype(np.float64)
    others[rows, labels] = -np.inf
    expected = (1 - doubt) * logits[rows, labels] + doubt * others.max(axis=1)

    def loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return float(np.mean(scipy.special.logsumexp(scale * logits, axis=1) - scale * expected))

    bounds = -np.log(_MOST_CHANGE), np.log(_MOST_CHANGE)
    return float(np.exp(scipy.optimize.minimize_scalar(loss, bounds=bounds, method="bounded").x))
