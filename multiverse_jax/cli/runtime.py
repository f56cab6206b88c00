"""The flag for the devices that a command uses."""

import argparse

from multiverse_jax import process
from multiverse_jax.cli import flags
from multiverse_jax.rules import whole


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cpu-devices",
        type=flags.taking(whole(1, 256)),
        metavar="N",
        help="CPU devices to split a batch over "
        f"(default: one a core, up to {process.MOST_CPU_DEVICES})",
    )


def start(arguments: argparse.Namespace, cache_dir: str = "") -> None:
    process.start(arguments.cpu_devices, cache_dir)
