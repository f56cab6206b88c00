"""Recursive conv nets and multiverse networks in JAX and Flax."""

from multiverse_jax.api import load, train
from multiverse_jax.config import load_config, make_config
from multiverse_jax.errors import DivergedError, UserError
from multiverse_jax.evaluation.verification import pair_accuracy
from multiverse_jax.inference.cutting import cut
from multiverse_jax.inference.exporting import export
from multiverse_jax.inference.model import Model
from multiverse_jax.layers.multiverse import MultiverseConv, MultiverseDense
from multiverse_jax.losses import multiverse_loss, orthogonality_penalty
from multiverse_jax.models.classifier import build_model
from multiverse_jax.models.recursive import RecursiveConvNet
from multiverse_jax.training.state import create_state
from multiverse_jax.training.step import make_train_step

__all__ = [
    "DivergedError",
    "Model",
    "MultiverseConv",
    "MultiverseDense",
    "RecursiveConvNet",
    "UserError",
    "build_model",
    "create_state",
    "cut",
    "export",
    "load",
    "load_config",
    "make_config",
    "make_train_step",
    "multiverse_loss",
    "orthogonality_penalty",
    "pair_accuracy",
    "train",
]
