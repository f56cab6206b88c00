"""Flags that several commands share."""

import argparse
from collections.abc import Sequence

from ml_collections import ConfigDict

from multiverse_jax.config import checked_config, load_config
from multiverse_jax.inference.model import CopyRule, Model
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import read_json

_OVERRIDE = "config."


def add_config(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument(
        "--config",
        required=True,
        help="a shipped name or a file, with :paper or :small after it for a variant. "
        "--config.FIELD=VALUE overrides a field; `multiverse-jax list --fields` shows them",
    )
    # Which fields exist depends on the config, so any is accepted here and checked on loading.
    for flag in {word.partition("=")[0] for word in argv if word.startswith(f"--{_OVERRIDE}")}:
        parser.add_argument(flag, dest=flag[2:], nargs="?", const=True, help=argparse.SUPPRESS)


def config_from(arguments: argparse.Namespace) -> ConfigDict:
    overrides = {
        name.removeprefix(_OVERRIDE): value
        for name, value in vars(arguments).items()
        if name.startswith(_OVERRIDE)
    }
    return checked_config(load_config(arguments.config, overrides))


def add_model(parser: argparse.ArgumentParser, rules: str) -> None:
    parser.add_argument("model", metavar="MODEL", help="a run folder or a model file")
    parser.add_argument(
        "--copies",
        type=copy_rule,
        default="weights",
        help=f"how to use the copies: {rules}, or one path, as 0 or conv4=0,embedding=1",
    )


def copy_rule(text: str) -> CopyRule:
    if "=" in text:
        pairs = (item.split("=") for item in text.split(","))
        return {layer.strip(): int(copy) for layer, copy in pairs}
    return int(text) if text.isdecimal() else text


def training_data_config(arguments: argparse.Namespace, model: Model) -> ConfigDict:
    """The model's `data` section, with its paths if MODEL is a run folder, which records them."""
    config_file = RunFolder(arguments.model).config_file
    return (checked_config(read_json(config_file)) if config_file.exists() else model.config).data
