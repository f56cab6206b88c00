"""Flags that several commands share."""

import argparse
import os
from collections.abc import Callable, Sequence
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.config import checked_config, load_config
from multiverse_jax.config.rules import Rule
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import CopyRule, Model
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import read_json

_OVERRIDE = "config."


def taking(rule: Rule, several: bool = False) -> Callable[[str], Any]:
    """An argparse type from a config rule; with `several`, for a list with commas."""

    def convert(text: str) -> Any:
        try:
            return (
                [rule.convert(item.strip()) for item in text.split(",")]
                if several
                else rule.convert(text)
            )
        except ValueError:
            raise argparse.ArgumentTypeError(f"takes {rule.expected}, not {text!r}") from None

    return convert


def add_config(parser: argparse.ArgumentParser, argv: Sequence[str], default: str = "") -> None:
    parser.add_argument(
        "--config",
        required=not default,
        default=default,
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
    """The model's `data` section, with the paths that its run folder records, if it has one."""
    try:
        recorded = checked_config(read_json(RunFolder(arguments.model).config_file)).data
    except UserError:
        return model.config.data
    # The folder may come from another machine, whose cache is not here.
    cache_dir = recorded.cache_dir if os.access(recorded.cache_dir, os.W_OK) else ""
    paths = {"data.path": recorded.path, "data.cache_dir": cache_dir}
    return checked_config(model.config, paths).data
