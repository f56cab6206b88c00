"""Opening the MODEL that a command is given. This starts JAX."""

import argparse

import multiverse_jax as mv
from multiverse_jax.cli import runtime


def opened(arguments: argparse.Namespace) -> "mv.Model":
    runtime.start(arguments)
    return mv.load(arguments.model, trunk=arguments.trunk)


def model_from(arguments: argparse.Namespace) -> "mv.Model":
    model = opened(arguments)
    return model.with_layers(arguments.layers) if arguments.layers else model
