"""Opening the MODEL that a command is given, and the data that goes with it."""

import argparse
import os
from pathlib import Path

from ml_collections import ConfigDict

import multiverse_jax as mv
from multiverse_jax.cli import runtime
from multiverse_jax.config import checked_config
from multiverse_jax.data.dataset import Split
from multiverse_jax.data.loading import load_held_out, load_labelled
from multiverse_jax.errors import UserError
from multiverse_jax.inference.model import Model
from multiverse_jax.runs import RunFolder
from multiverse_jax.storage import read_json


def model_from(arguments: argparse.Namespace) -> Model:
    model = mv.load(arguments.model)
    return model.with_layers(arguments.layers) if arguments.layers else model


def output_beside_model(arguments: argparse.Namespace) -> Path:
    """`--output`, unless writing it would replace MODEL."""
    file, source = arguments.output, RunFolder(arguments.model)
    if file.resolve() in (source.path.resolve(), source.model_file.resolve()):
        raise UserError(f"{file} is the model itself. Give another --output.")
    return file


def training_data_config(arguments: argparse.Namespace, model: Model) -> ConfigDict:
    """The model's `data` section, with the paths that its run folder records, if it has one."""
    try:
        recorded = checked_config(read_json(RunFolder(arguments.model).config_file)).data
    except UserError:
        return model.config.data
    # The folder may come from another machine, whose cache is not here.
    cache_dir = recorded.cache_dir if os.access(recorded.cache_dir, os.W_OK) else ""
    paths = {"data.path": recorded.path, "data.cache_dir": cache_dir}
    return checked_config(model.config, paths).data


def labelled_images(arguments: argparse.Namespace, model: Model) -> tuple[str, Split]:
    """The images that `--data` stands for, and the name of their split. This starts JAX."""
    data = training_data_config(arguments, model)
    runtime.start(arguments, data.cache_dir)
    if not arguments.data:
        return load_held_out(data, model.lineage)
    trained_on = RunFolder(arguments.model).read_train_hashes()
    return load_labelled(
        arguments.data, model.preprocessing, model.class_names, data, model.lineage, trained_on
    )
