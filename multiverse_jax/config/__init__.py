"""Configs: the schema of their fields, the checks on them, and the recipes."""

from multiverse_jax.config.recipes import load_config, make_config
from multiverse_jax.config.settings import (
    checked_config,
    fields_of,
    flatten,
    stored_config,
    without_paths,
)

__all__ = [
    "checked_config",
    "fields_of",
    "flatten",
    "load_config",
    "make_config",
    "stored_config",
    "without_paths",
]
