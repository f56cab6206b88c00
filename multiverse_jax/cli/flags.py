"""Flags that several commands share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from multiverse_jax.config import checked_config, load_config
from multiverse_jax.inference.model import CopyRule
from multiverse_jax.rules import COSINE as COSINE
from multiverse_jax.rules import LAYERS, Rule
from multiverse_jax.storage import user_path

MODEL_HELP = "a run folder, a model file or a zoo name"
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


def file_ending(*suffixes: str) -> Callable[[str], Path]:
    """An argparse type. It also keeps a slip in the order of arguments from replacing an image."""

    def convert(text: str) -> Path:
        if user_path(text).suffix.lower() not in suffixes:
            raise argparse.ArgumentTypeError(f"must end in {' or '.join(suffixes)}, not {text!r}")
        if user_path(text).is_dir():
            raise argparse.ArgumentTypeError(f"must name a file, and {text!r} is a folder")
        return user_path(text)

    return convert


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=MODEL_HELP)
    parser.add_argument(
        "--layers",
        type=taking(LAYERS),
        metavar="L",
        help="run a tied recursive net at this depth (default: as it was trained)",
    )


def add_copies(parser: argparse.ArgumentParser, probabilities: bool = False) -> None:
    """`probabilities` says whether the command has any to average."""

    def rule(text: str) -> CopyRule:
        if text == "probabilities" and not probabilities:
            raise argparse.ArgumentTypeError("embeddings have no probabilities to average")
        return copy_rule(text)

    rules = "weights (default), probabilities" if probabilities else "weights (default)"
    parser.add_argument(
        "--copies",
        type=rule,
        default="weights",
        help=f"how to use the copies: {rules}, or one path, as 0 or conv4=0,embedding=1",
    )


def copy_rule(text: str) -> CopyRule:
    if "=" in text:
        pairs = (item.split("=") for item in text.split(","))
        return {layer.strip(): int(copy) for layer, copy in pairs}
    return int(text) if text.isdecimal() else text
