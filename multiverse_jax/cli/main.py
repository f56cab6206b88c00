"""`multiverse-jax COMMAND`: prepares the process, calls the function, and prints its result."""

import argparse
import os
import sys
from collections.abc import Sequence
from typing import Any

import multiverse_jax as mv
from multiverse_jax import process
from multiverse_jax.cli import flags, printing
from multiverse_jax.cli.functions import Function, described
from multiverse_jax.console import exit_status
from multiverse_jax.errors import UnreadableError, UserError
from multiverse_jax.sweeps.arguments import read_options, read_varied


def main(argv: Sequence[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    status = exit_status(lambda: _run(flags.parse(words)), whole_process=argv is None)
    if status == 2 and (jax := sys.modules.get("jax")) and jax.distributed.is_initialized():
        # A normal exit waits for the other hosts, which may be dead or waiting for this one.
        sys.stderr.flush()
        os._exit(status)
    return status


def _run(arguments: argparse.Namespace) -> None:
    function = described(arguments.command)
    given = _values(function, arguments)
    if "cpu_devices" in arguments or given.get("dry_run"):
        cache_dir = given["config"].data.cache_dir if "config" in given else ""
        process.start(getattr(arguments, "cpu_devices", None), cache_dir)
    if "model" in given:
        given["model"] = mv.load(arguments.model, trunk=arguments.trunk)
        if "layers" not in function.parameters and arguments.layers:
            given["model"] = given["model"].with_layers(arguments.layers)

    def show(result: Any) -> None:
        printing.show(function.name, result, given, arguments.json)

    if function.name == "train":
        from multiverse_jax.training import hosts

        job = arguments.coordinator, arguments.hosts, arguments.host_index, arguments.distributed
        with hosts.joined(*job):
            model = _call(function, given)
        if hosts.is_primary():
            show(model)
        return
    try:
        result = _call(function, given)
    except UnreadableError as error:
        show(error.result)
        raise
    show(result)
    if failed := getattr(result, "failed", ()):
        raise UserError(
            f"{len(failed)} trial(s) did not finish: see {failed[0]}. "
            "The same command tries them again."
        )


def _values(function: Function, arguments: argparse.Namespace) -> dict[str, Any]:
    """The function's arguments, but with the model still to be opened."""
    parameters = function.parameters
    given = {
        name: value
        for name, value in vars(arguments).items()
        # An empty `--data=` counts as not given. As a path, it would be the working folder.
        if name in parameters and (value != "" or parameters[name].default is None)
    }
    if "config" in parameters:
        given["config"] = flags.config_from(arguments)
    if "reading" in parameters:
        given["reading"] = flags.reading_from(arguments)
    if "vary" in given:
        given["vary"] = read_varied(given["vary"])
    if "slurm" in given:
        given["slurm"] = read_options(given["slurm"])
    if "output" in parameters and "Output" in parameters["output"].types:
        print_rows = printing.print_json_rows if arguments.json else printing.print_csv_rows
        given["output"] = given.get("output") or print_rows
    return given


def _call(function: Function, given: dict[str, Any]) -> Any:
    named, positional = dict(given), []
    if starred := next((p.name for p in function.parameters.values() if p.starred), None):
        positional = [named.pop("model"), *named.pop(starred, ())]
    return getattr(mv, function.name)(*positional, **named)
