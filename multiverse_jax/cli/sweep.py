"""Train every combination of some values, or a named study, and report on them."""

import argparse
import ast
import collections
import contextlib
import datetime
import functools
import logging
import math
import re
import time
from collections.abc import Sequence
from typing import Any

from multiverse_jax.cli import flags, output, runtime
from multiverse_jax.errors import UserError
from multiverse_jax.reporting.page import PAGE_NAME
from multiverse_jax.reporting.settings import best_for_each_budget, grouped, pool_seeds
from multiverse_jax.rules import POSITIVE, one_of, whole
from multiverse_jax.studies.catalogue import STUDIES, findings
from multiverse_jax.studies.estimate import estimate_seconds
from multiverse_jax.studies.local import run_locally
from multiverse_jax.studies.request import Request, product
from multiverse_jax.studies.slurm import run_on_slurm
from multiverse_jax.studies.sweep import run_sweep
from multiverse_jax.sweeps import SweepFolder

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
        names = request.add(base, product(varied))
        if repeated := len(names) - len(set(names)):
            logger.warning(
                "%d of the %d combinations repeat another: some values change nothing.",
                repeated,
                len(names),
            )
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
        options = {name: _literal(value) for name, value in map(_assignment, arguments.slurm)}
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


def _literal(text: str) -> Any:
    """
    >>> [_literal(text) for text in ("4", "False", "['module load cuda']", "gpu", "1-2", "1e3")]
    [4, False, ['module load cuda'], 'gpu', '1-2', '1e3']
    """
    with contextlib.suppress(ValueError, SyntaxError):
        if isinstance(value := ast.literal_eval(text), int | list | dict):
            return value
    return text


def _varied(words: Sequence[str]) -> dict[str, list[str]]:
    """
    >>> _varied(["data.path=[2020] photos, (cats, dogs)"])
    {'data.path': ['[2020] photos', 'cats, dogs']}
    """
    varied: dict[str, list[str]] = {}
    for name, values in map(_assignment, words):
        items = re.findall(r"(?:\([^)]*\)|\[[^\]]*\]|[^,])+", values)
        varied.setdefault(name.removeprefix("config."), []).extend(
            re.sub(r"^[(\[]([^)\]]*)[)\]]$", r"\1", item.strip()) for item in items if item.strip()
        )
    return varied


def _print_estimate(folder: SweepFolder, request: Request, as_json: bool) -> None:
    request.add_sequels(folder)
    pending = [request.setups[name] for name in request.pending(folder)]
    seconds = estimate_seconds(pending)
    if as_json:
        counts = {"trials": len(request.configs), "to_run": len(pending)}
        output.print_json({**counts, "seconds": seconds, "more_to_follow": request.incomplete})
    else:
        duration = datetime.timedelta(seconds=round(seconds, -1))
        print(f"{len(request.configs)} trials, {len(pending)} to run: about {duration} here.")
        if request.incomplete:
            print("More trials follow, which depend on the results of these.")


def _print_summary(folder: SweepFolder, as_json: bool) -> None:
    trials = folder.trials()
    counts = collections.Counter(trial.status for trial in trials)
    claims = [(found, claim) for found in findings(folder) for claim in found.claims]
    report = str(folder.path / PAGE_NAME)
    if as_json:
        verdicts = [{"study": f.name, "label": f.label, **c.as_dict()} for f, c in claims]
        files = {"results": str(folder.results_file), "report": report}
        output.print_json({"trials": counts, "claims": verdicts, **files})
        return
    rows = [("Trials", ", ".join(f"{count} {status}" for status, count in counts.items()))]
    for alike in grouped(pool_seeds(trials), lambda setting: setting.data_digest):
        for best in best_for_each_budget(alike)[-1:]:
            which = " ".join(f"{field}={value}" for field, value in best.values.items())
            rows.append(("Best on validation", f"{best.mean('validation'):.2%} {which}"))
    for found, claim in claims:
        label = f" [{found.label}]" if found.label else ""
        rows.append((claim.verdict.capitalize(), claim.statement + label))
    if any(claim.interval is None for _, claim in claims):
        rows.append(("Note", "A claim is not resolved until two seeds or more are complete."))
    output.print_table([*rows, ("Table", str(folder.results_file)), ("Report", report)])
