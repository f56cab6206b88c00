"""`multiverse-jax COMMAND`: finds the command, and turns what it raises into an exit status."""

import argparse
import sys
from collections.abc import Sequence
from typing import NoReturn

from multiverse_jax.cli import (
    cluster,
    cut,
    depth,
    duplicates,
    embed,
    enroll,
    evaluate,
    export,
    listing,
    plan,
    predict,
    report,
    search,
    sweep,
    train,
    verify,
)
from multiverse_jax.console import exit_status
from multiverse_jax.errors import UserError

COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "depth": depth,
    "predict": predict,
    "embed": embed,
    "verify": verify,
    "search": search,
    "duplicates": duplicates,
    "enroll": enroll,
    "cut": cut,
    "export": export,
    "plan": plan,
    "sweep": sweep,
    "report": report,
    "list": listing,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    status = exit_status(lambda: _run(words), whole_process=argv is None)
    if status == 2:
        cluster.leave_at_once(status)
    return status


def _run(argv: Sequence[str]) -> None:
    arguments = _parse(argv)
    COMMANDS[arguments.command].run(arguments)


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(
        prog="multiverse-jax",
        description="Recursive conv nets and multiverse networks.",
        allow_abbrev=False,
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        module.add_arguments(command, argv)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
    if argv and argv[0] in COMMANDS and "--" not in argv:
        # Lets flags stand between a model and its images. Python 3.11 would drop a "--" here.
        chosen = argparse.Namespace(command=argv[0])
        return commands.choices[argv[0]].parse_intermixed_args(argv[1:], chosen)
    return parser.parse_args(argv)
