"""The flags of each command: one for each parameter of its function, and a few of their own.

A parameter's annotation says how its flag is read, and its line in the docstring is the help.
"""

import argparse
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from multiverse_jax import process, rules, studies
from multiverse_jax.cli.functions import Function, Parameter, described
from multiverse_jax.errors import UserError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

COMMANDS = (
    *("train", "evaluate", "depth", "predict", "embed", "verify", "search", "duplicates"),
    *("enroll", "cut", "export", "plan", "sweep", "report", "list"),
)
_OVERRIDE, _READING = "config.", "config.data."


class Flag:
    """A flag or a positional argument, with the options that `add_argument` takes."""

    def __init__(self, name: str, help: str, **options: Any) -> None:
        self.name, self.help, self.options = name, help, options

    @property
    def required(self) -> bool:
        if self.name.startswith("-"):
            return self.options.get("required", False)
        return self.options.get("nargs") != "*"

    def add_to(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument(self.name, help=self.help.replace("%", "%%"), **self.options)


def taking(rule: rules.Rule, several: bool = False) -> Callable[[str], Any]:
    """An argparse type from a config rule; with `several`, for a list with commas."""

    def convert(text: str) -> Any:
        try:
            if several:
                return [rule.convert(item.strip()) for item in text.split(",")]
            return rule.convert(text)
        except ValueError:
            raise argparse.ArgumentTypeError(f"takes {rule.expected}, not {text!r}") from None

    return convert


def copy_rule(text: str) -> str | int | dict[str, int]:
    if "=" in text:
        pairs = (item.split("=") for item in text.split(","))
        return {layer.strip(): int(copy) for layer, copy in pairs}
    return int(text) if text.isdecimal() else text


MODEL = Flag("model", "A run folder, a model file or a zoo name.", metavar="MODEL")
TRUNK = Flag("--trunk", "The model's trunk, if it is not built in.", metavar="MODULE:CLASS")
LAYERS = Flag("--layers", "Runs a tied net at this depth.", type=taking(rules.LAYERS), metavar="L")
COPIES = Flag(
    "--copies",
    "How to use a multiverse network's copies: `weights` (the default), `probabilities` (not for "
    "embeddings), or one path, such as `0` or `conv4=0,embedding=1`.",
    type=copy_rule,
    default=argparse.SUPPRESS,
    metavar="RULE",
)
CPU_DEVICES = Flag(
    "--cpu-devices",
    f"CPU devices to split a batch over. Default: one a core, up to {process.MOST_CPU_DEVICES}.",
    type=taking(rules.whole(1, 256)),
    metavar="N",
)
JSON = Flag("--json", "Prints the result as JSON.", action="store_true")
_HOSTS = (
    Flag("--distributed", "Finds the other hosts, on Slurm or a TPU pod.", action="store_true"),
    Flag("--coordinator", "Elsewhere, the address of host 0.", metavar="HOST:PORT"),
    Flag("--hosts", "The number of hosts.", type=int, metavar="N"),
    Flag("--host-index", "This host's number, from 0.", type=int, metavar="I"),
)
CONFIG_HELP = (
    "A shipped name or a file, with `:paper` or `:small` after it for a variant. "
    "`--config.FIELD=VALUE` overrides a field, and `multiverse-jax list --fields` shows them."
)
READING_HELP = "`--config.data.FIELD=VALUE` says how to read a folder or a table."

# The functions check the range.
_WHOLE = rules.Rule("a whole number", rules.whole(-(10**15), 10**15).convert)
# The first of these that an annotation allows decides. Any other value is passed on as text.
_BY_TYPE: dict[str, dict[str, Any]] = {
    "Images": {"action": "append", "metavar": "IMAGES"},
    "Varied": {"action": "append"},
    "Iterable[str]": {"action": "append"},
    "Iterable[str | int]": {"action": "append"},
    "Iterable[int]": {"type": taking(_WHOLE, several=True), "metavar": "N,N"},
    "str": {},
    "float": {"type": taking(rules.NUMBER)},
    "int": {"type": taking(_WHOLE), "metavar": "N"},
}
_POSITIONAL = "images", "queries", "folder"
_UNSTATED_DEFAULTS = None, "None", "True", "False", "''", "()"
# Where the command line differs from Python.
_PARTICULAR: dict[tuple[str, str], dict[str, Any]] = {
    ("embed", "output"): {"required": True},
    ("enroll", "output"): {"required": True},
    ("cut", "output"): {"required": True},
    ("enroll", "labels"): {"name": "--label"},
    ("search", "gallery"): {"action": "store"},
    ("export", "path"): {"name": "--output"},
    ("sweep", "study"): {"epilogue": f"The studies are {', '.join(studies.NAMES)}."},
    ("sweep", "scale"): {"choices": studies.SCALES},
    ("sweep", "slurm"): {"nargs": "*"},
    ("list", "fields"): {"nargs": "?", "const": "digits", "epilogue": "Alone, it shows `digits`."},
}


def flags_of(function: Function) -> Iterator[Flag]:
    """All but `--config.FIELD`, which depends on the config."""
    for parameter in function.parameters.values():
        if parameter.name == "config":
            yield config_flag((parameter.default or "").strip("'"))
        elif shared := {"model": MODEL, "copies": COPIES}.get(parameter.name):
            yield shared
        elif parameter.name != "reading":
            yield _flag(parameter, _PARTICULAR.get((function.name, parameter.name), {}))
    if "model" in function.parameters:
        yield from (TRUNK,) if "layers" in function.parameters else (TRUNK, LAYERS)
        yield CPU_DEVICES
    if function.name == "train":
        yield from (CPU_DEVICES, *_HOSTS)
    yield JSON


def _flag(parameter: Parameter, particular: dict[str, Any]) -> Flag:
    name, words = parameter.name.replace("_", "-"), [parameter.description]
    # What is not given is left out of the call, so that the function's own default holds.
    options: dict[str, Any] = {"default": argparse.SUPPRESS}
    if parameter.name in _POSITIONAL:
        options["metavar"] = name.upper()
        if "Images" in parameter.types:
            options["nargs"] = "*" if parameter.starred or parameter.default else "+"
    elif "bool" in parameter.types:
        on = parameter.default == "True"
        name = f"--no-{name}" if on else f"--{name}"
        options |= {"dest": parameter.name, "action": "store_false" if on else "store_true"}
    else:
        name = f"--{name}"
        options |= {"dest": parameter.name, "required": parameter.default is None}
        options |= next((_BY_TYPE[type_] for type_ in _BY_TYPE if type_ in parameter.types), {})
    if parameter.placeholder and "bool" not in parameter.types:
        options["metavar"] = parameter.placeholder
    options |= particular
    if options.get("action") == "append":
        words.append("May be repeated.")
    if parameter.default not in _UNSTATED_DEFAULTS:
        words.append(f"Default: {parameter.default}.".replace("'", "`"))
    if "epilogue" in options:
        words.append(options.pop("epilogue"))
    return Flag(options.pop("name", name), " ".join(words), **options)


def config_flag(default: str = "") -> Flag:
    text = CONFIG_HELP + f" Default: `{default}`." * bool(default)
    return Flag("--config", text, required=not default, default=default, metavar="CONFIG")


def add_config(parser: argparse.ArgumentParser, argv: Sequence[str], default: str = "") -> None:
    """For a script that takes a config as the commands do."""
    config_flag(default).add_to(parser)
    _add_fields(parser, argv, _OVERRIDE)


def config_from(arguments: argparse.Namespace) -> "ConfigDict":
    from multiverse_jax.config import checked_config, load_config

    return checked_config(load_config(arguments.config, _fields_from(arguments, _OVERRIDE)))


def reading_from(arguments: argparse.Namespace) -> dict[str, Any]:
    return _fields_from(arguments, _READING)


def _add_fields(parser: argparse.ArgumentParser, argv: Iterable[str], prefix: str) -> None:
    """Which fields exist depends on the config, so any is accepted here and checked on loading."""
    for flag in {word.partition("=")[0] for word in argv if word.startswith(f"--{prefix}")}:
        parser.add_argument(flag, dest=flag[2:], nargs="?", const=True, help=argparse.SUPPRESS)


def _fields_from(arguments: argparse.Namespace, prefix: str) -> dict[str, Any]:
    given = vars(arguments).items()
    return {name.removeprefix(prefix): value for name, value in given if name.startswith(prefix)}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="multiverse-jax",
        description="Recursive conv nets and multiverse networks.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for function in map(described, COMMANDS):
        command = commands.add_parser(
            function.name,
            help=function.summary.replace("%", "%%"),
            description=f"{function.summary} {function.details}",
            allow_abbrev=False,
        )
        for flag in flags_of(function):
            flag.add_to(command)
        if "config" in function.parameters:
            _add_fields(command, argv, _OVERRIDE)
        if "reading" in function.parameters:
            _add_fields(command, argv, _READING)
            command.epilog = READING_HELP
    if argv and argv[0] in COMMANDS and "--" not in argv:
        # Lets flags stand between a model and its images. Python 3.11 would drop a "--" here.
        chosen = argparse.Namespace(command=argv[0])
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:], chosen)
    return parser.parse_args(argv)
