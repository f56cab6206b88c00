"""Write the report of a run or a sweep, finished or not."""

import argparse
from collections.abc import Sequence

from multiverse_jax.cli import output
from multiverse_jax.errors import UserError
from multiverse_jax.reporting.run_report import write_run_report
from multiverse_jax.runs import RunFolder
from multiverse_jax.studies.report import write_sweep_report
from multiverse_jax.sweeps import SweepFolder


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run folder or a sweep folder")


def run(arguments: argparse.Namespace) -> None:
    sweep, folder = SweepFolder(arguments.folder), RunFolder(arguments.folder)
    if sweep.exists():
        page = write_sweep_report(sweep.path)
    elif folder.identity_file.exists():
        page = write_run_report(folder.path)
    else:
        raise UserError(
            f"{folder.path} holds no run and no sweep. Give the --workdir of `train` or `sweep`."
        )
    if arguments.json:
        output.print_json({"report": str(page)})
    else:
        print(page)
