"""Train every combination of some values, or a named study, and report on them."""

import argparse
import datetime
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import multiverse_jax as mv
from multiverse_jax import process
from multiverse_jax.cli import flags, output
from multiverse_jax.studies import NAMES, SCALES
from multiverse_jax.sweeps.arguments import read_options, read_varied

if TYPE_CHECKING:
    from multiverse_jax.api.sweeping import SweepResult


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_config(parser, argv)
    add = parser.add_argument
    add("--workdir", required=True, help="the sweep folder; it can be extended")
    values = "a field and its values; put a value that has commas in brackets"
    add("--vary", action="append", default=[], metavar="FIELD=A,B", help=values)
    add("--study", default="", metavar="NAME[,NAME]", help=", ".join(NAMES))
    add("--scale", choices=SCALES, default="laptop", help="the sizes in a study")
    add("--dry-run", action="store_true", help="count the trials and estimate their time")
    workers = "trials at a time, which can share a GPU (default: one for each GPU or core)"
    add("--workers", metavar="N", help=workers)
    add("--minutes", metavar="N", help="save and stop after this long; the same command goes on")
    slurm = "run on Slurm, with submitit's options, such as slurm_partition=gpu gpus_per_node=1"
    add("--slurm", nargs="*", metavar="OPTION=VALUE", help=slurm)


def run(arguments: argparse.Namespace) -> None:
    config, varied = flags.config_from(arguments), read_varied(arguments.vary)
    options = {name: getattr(arguments, name) for name in ("study", "scale", "workers", "minutes")}
    options["slurm"] = None if arguments.slurm is None else read_options(arguments.slurm)
    if arguments.dry_run:
        process.start(cache_dir=config.data.cache_dir)
        estimate = mv.sweep(config, arguments.workdir, varied, dry_run=True, **options)
        output.print_json(estimate) if arguments.json else _print_estimate(estimate)
        return
    result = mv.sweep(config, arguments.workdir, varied, dry_run=False, **options)
    output.print_json(result.summary) if arguments.json else _print_summary(result)
    if result.failed:
        raise mv.UserError(
            f"{len(result.failed)} trial(s) did not finish: see {result.failed[0]}. "
            "The same command tries them again."
        )


def _print_estimate(estimate: dict[str, Any]) -> None:
    duration = datetime.timedelta(seconds=round(estimate["seconds"], -1))
    print(f"{estimate['trials']} trials, {estimate['to_run']} to run: about {duration} here.")
    if estimate["more_to_follow"]:
        print("More trials follow, which depend on the results of these.")


def _print_summary(result: "SweepResult") -> None:
    summary = result.summary
    rows = [("Trials", ", ".join(f"{n} {status}" for status, n in summary["trials"].items()))]
    for (_, error), *values in map(dict.items, result.best):
        which = " ".join(f"{field}={value}" for field, value in values)
        rows.append(("Best on validation", f"{error:.2%} {which}"))
    for claim in result.claims:
        label = f" [{claim['label']}]" if claim["label"] else ""
        rows.append((claim["verdict"].capitalize(), claim["statement"] + label))
    if any(claim["interval"] is None for claim in result.claims):
        rows.append(("Note", "A claim is not resolved until two seeds or more are complete."))
    if any(claim["verdict"] == "withheld" for claim in result.claims):
        rows.append(("Note", "A verdict is withheld if its nets are near chance."))
    output.print_table([*rows, ("Table", summary["results"]), ("Report", summary["report"])])
