"""Train a model, or resume its run."""

import argparse
import re
import shlex
from collections.abc import Sequence
from pathlib import Path

import multiverse_jax as mv
from multiverse_jax.cli import cluster, flags, output, runtime


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_config(parser, argv)
    parser.add_argument("--workdir", help="the run folder (default: runs/NAME-DIGEST)")
    runtime.add_arguments(parser)
    cluster.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    config = flags.config_from(arguments)
    runtime.start(arguments, config.data.cache_dir)
    with cluster.joined(arguments):
        model = mv.train(config, arguments.workdir)
    from multiverse_jax.training import hosts

    if hosts.is_primary():
        _print_summary(arguments, model)


def _print_summary(arguments: argparse.Namespace, model: "mv.Model") -> None:
    from multiverse_jax.reporting.summary import advice, headline_table
    from multiverse_jax.runs import RunFolder

    assert model.folder
    result = dict(model.result or {})
    folder = RunFolder(arguments.workdir or model.folder.relative_to(Path.cwd()))
    rows = list(headline_table(result).rows)
    if model.threshold is not None:
        rows.append(("Same above a cosine of", f"{model.threshold:.4f}"))
    rows += [("Model", folder.model_file), ("Report", folder.report_file)]
    output.show(arguments, result | {"workdir": str(folder.path)}, rows)
    if arguments.json:
        return
    print("\nNext:")
    # Otherwise a folder whose name starts with a dash would be read as a flag.
    words, config = [re.sub("^-", "./-", folder.path.as_posix())], model.config
    words += [f"--trunk={config.model.name}"] * (":" in config.model.name)
    for command in ("predict {} IMAGES", "evaluate {}", "export {} --output=model.onnx"):
        print(f"  multiverse-jax {command.format(shlex.join(words))}")
    if text := advice(config, result):
        print(f"\n{text}")
