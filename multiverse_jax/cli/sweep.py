"""Train every combination of some values, or a named study, and report on them."""

import argparse
import collections
import datetime
import functools
import logging
import math
import re
import time
from collections.abc import Sequence

from multiverse_jax.cli import flags, output, runtime
from multiverse_jax.config.rules import POSITIVE, one_of, whole
from multiverse_jax.errors import UserError
from multiverse_jax.reporting.page import PAGE_NAME
from multiverse_jax.studies.catalogue import STUDIES, findings
from multiverse_jax.studies.estimate import estimate_seconds
from multiverse_jax.studies.local import run_locally
from multiverse_jax.studies.slurm import run_on_slurm
from multiverse_jax.studies.sweep import Request, product, run_sweep
from multiverse_jax.sweeps import SweepFolder, varied_fields

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    flags.add_config(parser, argv)
    parser.add_argument("--workdir", required=True, help="the sweep folder; it can be extended")
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="FIELD=A,B",
        help="a field and its values; put a value that has commas in brackets",
    )
    parser.add_argument(
        "--study",
        type=flags.taking(one_of(*STUDIES), several=True),
        metavar="NAME[,NAME]",
        help=", ".join(STUDIES),
    )
    parser.add_argument(
        "--scale", choices=("laptop", "paper"), default="laptop", help="the sizes in a study"
    )
    parser.add_argument(
        "--dry-run", action="store_true", help="count the trials and estimate their time"
    )
    parser.add_argument(
        "--workers",
        type=flags.taking(whole(1)),
        default=0,
        metavar="N",
        help="trials at a time (default: one for each GPU or core)",
    )
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--minutes",
        type=flags.taking(POSITIVE),
        default=math.inf,
        metavar="N",
        help="save and stop after this long; the same command goes on from there",
    )
    where.add_argument(
        "--slurm",
        nargs="*",
        metavar="OPTION=VALUE",
        help="run on Slurm, with submitit's options, such as slurm_partition=gpu gpus_per_node=1",
    )
    parser.set_defaults(cpu_devices=None)


def run(arguments: argparse.Namespace) -> None:
    deadline = time.monotonic() + 60 * arguments.minutes
    base, varied = flags.config_from(arguments), _varied(arguments.vary)
    folder, request = SweepFolder(arguments.workdir), Request()
    if arguments.study:
        request.add_studies(base, arguments.study, arguments.scale, varied)
    elif varied:
        request.add(base, product(varied))
    else:
        raise UserError("Say what to sweep: --vary=model.layers=1,2,4 or --study=NAME.")
    if arguments.dry_run:
        runtime.start(arguments, base.data.cache_dir)
        _print_estimate(folder, request, arguments.json)
        return
    if arguments.slurm is None:
        execute = functools.partial(run_locally, workers=arguments.workers, deadline=deadline)
        run_sweep(folder, request, execute)
    else:
        pairs = map(_assignment, arguments.slurm)
        options = {name: int(value) if value.isdecimal() else value for name, value in pairs}
        run_sweep(folder, request, functools.partial(run_on_slurm, options=options))
    _print_summary(folder, arguments.json)
    left = request.pending(folder)
    if left and time.monotonic() >= deadline:
        logger.info("Time is up, with %d trial(s) left. The same command goes on.", len(left))
    elif left:
        raise UserError(
            f"{len(left)} trial(s) did not finish: see {folder.log_file(left[0])}. "
            "The same command tries them again."
        )


def _assignment(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not value.strip(", "):
        raise UserError(f"{text!r} needs a value, as in NAME=VALUE.")
    return name.strip(), value


def _varied(words: Sequence[str]) -> dict[str, list[str]]:
    varied: dict[str, list[str]] = {}
    for name, values in map(_assignment, words):
        items = [item.strip() for item in re.findall(r"\s*[(\[][^)\]]*[)\]]|[^,]+", values)]
        varied.setdefault(name.removeprefix("config."), []).extend(filter(None, items))
    return varied


def _print_estimate(folder: SweepFolder, request: Request, as_json: bool) -> None:
    pending = [request.setups[name] for name in request.pending(folder)]
    seconds = estimate_seconds(pending)
    if as_json:
        output.print_json(
            {"trials": len(request.configs), "to_run": len(pending), "seconds": seconds}
        )
    else:
        duration = datetime.timedelta(seconds=round(seconds, -1))
        print(f"{len(request.configs)} trials, {len(pending)} to run: about {duration} here.")


def _print_summary(folder: SweepFolder, as_json: bool) -> None:
    trials = folder.trials()
    counts = collections.Counter(trial.status for trial in trials)
    claims = [claim for found in findings(folder) for claim in found.claims]
    report = str(folder.path / PAGE_NAME)
    if as_json:
        verdicts = [claim.as_dict() for claim in claims]
        files = {"results": str(folder.results_file), "report": report}
        output.print_json({"trials": counts, "claims": verdicts, **files})
        return
    rows = [("Trials", ", ".join(f"{count} {status}" for status, count in counts.items()))]
    if scored := [trial for trial in trials if trial.result.get("validation_error") is not None]:
        best = min(scored, key=lambda trial: trial.result["validation_error"])
        which = " ".join(f"{f}={best.values[f]}" for f in varied_fields(trials) if f in best.values)
        rows.append(("Best on validation", f"{best.result['validation_error']:.2%} {which}"))
    rows += [(claim.verdict.capitalize(), claim.statement) for claim in claims]
    output.print_table([*rows, ("Table", str(folder.results_file)), ("Report", report)])
