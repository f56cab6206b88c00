"""Write the report of a run or a sweep, finished or not."""

import argparse
from collections.abc import Sequence

import multiverse_jax as mv
from multiverse_jax.cli import output


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    parser.add_argument("folder", metavar="DIR", help="a run folder or a sweep folder")
    parser.add_argument(
        "--no-names", action="store_true", help="leave the names of image files out, for sharing"
    )


def run(arguments: argparse.Namespace) -> None:
    output.show(arguments, mv.report(arguments.folder, not arguments.no_names), "{report}")
