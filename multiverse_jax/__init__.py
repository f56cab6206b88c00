"""Recursive conv nets and multiverse networks in JAX and Flax."""

from multiverse_jax.config import load_config, make_config
from multiverse_jax.errors import DivergedError, UserError
from multiverse_jax.layers.multiverse import MultiverseConv, MultiverseDense
from multiverse_jax.losses import multiverse_loss, orthogonality_penalty
from multiverse_jax.models.classifier import build_model
from multiverse_jax.models.recursive import RecursiveConvNet
from multiverse_jax.training.state import create_state
from multiverse_jax.training.step import make_train_step

__all__ = [
    "load_config",
    "make_config",
    "DivergedError",
    "UserError",
    "MultiverseConv",
    "MultiverseDense",
    "multiverse_loss",
    "orthogonality_penalty",
    "build_model",
    "RecursiveConvNet",
    "create_state",
    "make_train_step",
]
