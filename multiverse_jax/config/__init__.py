"""Configs: every field with its default, the checks on them, and the recipes."""

from multiverse_jax.config.checks import checked_config, stored_config
from multiverse_jax.config.recipes import load_config, make_config

__all__ = ["checked_config", "load_config", "make_config", "stored_config"]
