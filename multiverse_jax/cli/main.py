"""`multiverse-jax COMMAND`: finds the command, and turns what it raises into an exit status."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from multiverse_jax.cli import (
    cluster,
    cut,
    depth,
    embed,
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
from multiverse_jax.cli.output import notes_on_stderr
from multiverse_jax.errors import UserError
from multiverse_jax.training.interrupts import Interrupted

COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "depth": depth,
    "predict": predict,
    "embed": embed,
    "verify": verify,
    "search": search,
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
    with notes_on_stderr():
        return _run(sys.argv[1:] if argv is None else argv)


def _run(argv: Sequence[str]) -> int:
    try:
        arguments = _parse(argv)
        COMMANDS[arguments.command].run(arguments)
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        cluster.leave_at_once(2)
        return 2
    except Interrupted as interrupt:
        print(interrupt, file=sys.stderr)
        return 128 + interrupt.signal_number
    except BrokenPipeError:  # As when the output goes through `head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0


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
