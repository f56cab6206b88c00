"""Making a model's probabilities match how often it is right."""

import dataclasses

import jax
import numpy as np
import scipy.optimize
import scipy.special

from multiverse_jax.config import checked_config
from multiverse_jax.data.balancing import PARTLY
from multiverse_jax.data.dataset import Split
from multiverse_jax.inference.forward import inputs_of
from multiverse_jax.inference.model import Model

_MOST_CHANGE = 20.0
_SHARES = np.linspace(0, 1, 11)
# With fewer, the temperature would say more about chance than about the model.
FEWEST_IMAGES = 10


def calibrated(
    model: Model, validation: Split, train_labels: np.ndarray | None = None
) -> tuple[Model, float]:
    """The model with its logits divided by a temperature, and that temperature (Guo et al. 2017).

    If it drew its `train_labels` partly balanced, the common classes also get back as much of their
    advantage as the validation images ask for. All is folded into the head, so every export has it.
    """
    logits = np.concatenate([log_p for _, log_p in model.batches(inputs_of(validation))])
    offsets = np.zeros(len(model.class_names))
    restores = model.config.train.balanced == PARTLY and "bias" in model.params["head"]
    if restores and train_labels is not None:
        orientations = model.config.data.orientations
        counts = np.bincount(train_labels, minlength=len(offsets) // orientations)
        offsets = np.tile(np.log(np.maximum(counts, 1) / counts.max()) / 2, orientations)
    temperature, share = best_calibration(logits, validation.labels, offsets)
    if scale := model.config.head.cosine_scale:
        config = checked_config(model.config, {"head.cosine_scale": scale / temperature})
        return dataclasses.replace(model, config=config), temperature
    head = jax.tree.map(lambda weights: weights / np.float32(temperature), model.params["head"])
    if restores:
        head = {**head, "bias": head["bias"] + (share * offsets).astype(np.float32)}
    variables = {**model.variables, "params": {**model.params, "head": head}}
    return dataclasses.replace(model, variables=variables), temperature


def best_calibration(
    logits: np.ndarray, labels: np.ndarray, offsets: np.ndarray
) -> tuple[float, float]:
    """The T and the s from 0 to 1 with which `logits / T + s offsets` has least cross-entropy.

    As in Platt's method, each label is taken to be wrong once in N + 2 times, here in favour of the
    likeliest other class. Otherwise a few images that are all right would ask for certainty.
    """
    rows, doubt = np.arange(len(labels)), 1 / (len(labels) + 2)
    others = logits.astype(np.float64)
    others[rows, labels] = -np.inf
    rivals = others.argmax(axis=1)

    def loss(log_temperature: float, share: float) -> float:
        changed = np.exp(-log_temperature) * logits.astype(np.float64) + share * offsets
        expected = (1 - doubt) * changed[rows, labels] + doubt * changed[rows, rivals]
        return float(np.mean(scipy.special.logsumexp(changed, axis=1) - expected))

    def best_at(share: float) -> scipy.optimize.OptimizeResult:
        bounds = -np.log(_MOST_CHANGE), np.log(_MOST_CHANGE)
        return scipy.optimize.minimize_scalar(loss, bounds=bounds, args=(share,), method="bounded")

    share = min(_SHARES, key=lambda share: best_at(share).fun) if offsets.any() else 0.0
    return float(np.exp(best_at(share).x)), float(share)
