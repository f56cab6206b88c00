"""Train a model, or resume its run."""

import argparse
import re
import shlex
from collections.abc import Sequence

from multiverse_jax.cli import cluster, flags, output, runtime
from multiverse_jax.reporting.page import PAGE_NAME
from multiverse_jax.reporting.run_tables import headline_table
from multiverse_jax.training import hosts
from multiverse_jax.training import run as running

_FEW_IMAGES = 10_000


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_config(parser, argv)
    parser.add_argument("--workdir", help="the run folder (default: runs/NAME-DIGEST)")
    runtime.add_arguments(parser)
    cluster.add_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    config = flags.config_from(arguments)
    runtime.start(arguments, config.data.cache_dir)
    with cluster.joined(arguments):
        finished = running.run(config, arguments.workdir)
    if not hosts.is_primary():
        return
    if arguments.json:
        output.print_json(finished.result | {"workdir": str(finished.folder.path)})
    else:
        _print_summary(finished)


def _print_summary(finished: running.FinishedRun) -> None:
    result, folder = finished.result, finished.folder
    rows = list(headline_table(result).rows)
    if "transfer_threshold" in result:
        rows.append(("Same above a cosine of", f"{result['transfer_threshold']:.4f}"))
    output.print_table([*rows, ("Model", folder.model_file), ("Report", folder.path / PAGE_NAME)])
    print("\nNext:")
    # Otherwise a folder whose name starts with a dash would be read as a flag.
    model = shlex.quote(re.sub("^-", "./-", str(folder.path)))
    for command in ("predict {} IMAGES", "evaluate {}", "export {} --output=model.onnx"):
        print(f"  multiverse-jax {command.format(model)}")
    config = finished.model.config
    from_scratch = config.data.name == "custom" and not config.finetune.digest
    if from_scratch and result["train_examples"] < _FEW_IMAGES:
        print("\nOn so few photos, --config=custom_pretrained is usually far more accurate.")
