"""Flags that several commands share."""

import argparse
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from multiverse_jax.rules import LAYERS, Rule

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_OVERRIDE = "config."
_READING = "config.data."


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


def chosen(arguments: argparse.Namespace, names: str) -> dict[str, Any]:
    """The values of some flags, for a function whose arguments have the same names."""
    return {name: getattr(arguments, name) for name in names.split()}


def add_config(parser: argparse.ArgumentParser, argv: Sequence[str], default: str = "") -> None:
    parser.add_argument(
        "--config",
        required=not default,
        default=default,
        help="a shipped name or a file, with :paper or :small after it for a variant. "
        "--config.FIELD=VALUE overrides a field; `multiverse-jax list --fields` shows them",
    )
    _add_fields(parser, argv, _OVERRIDE)


def add_reading(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.epilog = "--config.data.FIELD=VALUE says how to read a folder or a table."
    _add_fields(parser, argv, _READING)


def reading_from(arguments: argparse.Namespace) -> dict[str, Any]:
    return _fields_from(arguments, _READING)


def config_from(arguments: argparse.Namespace) -> "ConfigDict":
    from multiverse_jax.config import checked_config, load_config

    return checked_config(load_config(arguments.config, _fields_from(arguments, _OVERRIDE)))


def _add_fields(parser: argparse.ArgumentParser, argv: Sequence[str], prefix: str) -> None:
    """Which fields exist depends on the config, so any is accepted here and checked on loading."""
    for flag in {word.partition("=")[0] for word in argv if word.startswith(f"--{prefix}")}:
        parser.add_argument(flag, dest=flag[2:], nargs="?", const=True, help=argparse.SUPPRESS)


def _fields_from(arguments: argparse.Namespace, prefix: str) -> dict[str, Any]:
    given = vars(arguments).items()
    return {name.removeprefix(prefix): value for name, value in given if name.startswith(prefix)}


def add_model(parser: argparse.ArgumentParser, layers: bool = True) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="a run folder, a model file or a zoo name")
    add("--trunk", metavar="MODULE:CLASS", help="the model's trunk, if it is not built in")
    if layers:
        add("--layers", type=taking(LAYERS), metavar="L", help="run a tied net at this depth")


def add_copies(parser: argparse.ArgumentParser, probabilities: bool = False) -> None:
    """`probabilities` says whether the command has any to average."""
    rules = "weights (default), probabilities" if probabilities else "weights (default)"
    parser.add_argument(
        "--copies",
        type=copy_rule,
        default="weights",
        help=f"how to use the copies: {rules}, or one path, as 0 or conv4=0,embedding=1",
    )


def copy_rule(text: str) -> str | int | dict[str, int]:
    if "=" in text:
        pairs = (item.split("=") for item in text.split(","))
        return {layer.strip(): int(copy) for layer, copy in pairs}
    return int(text) if text.isdecimal() else text
