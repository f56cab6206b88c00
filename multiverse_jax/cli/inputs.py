"""Opening the MODEL that a command is given. This starts JAX."""

import argparse
from typing import Any

import multiverse_jax as mv
from multiverse_jax.cli import runtime


def opened(arguments: argparse.Namespace) -> "mv.Model":
    runtime.start(arguments)
    return mv.load(arguments.model, trunk=arguments.trunk)


def model_from(arguments: argparse.Namespace) -> "mv.Model":
    model = opened(arguments)
    return model.with_layers(arguments.layers) if arguments.layers else model


def output_beside_model(arguments: argparse.Namespace) -> Any:
    from multiverse_jax.exporting import FORMATS
    from multiverse_jax.outputs import checked_output

    return checked_output(arguments.output, FORMATS, [arguments.model])
