"""Times training and inference on the CPU against the same networks in PyTorch.

python -m benchmarks.speed --parts train --networks recursive --shapes 48x3 71x5 --json speed.json
"""

import argparse
import json
import os
import platform
import re
import sys
from pathlib import Path
from typing import Any

import jax
import torch

from benchmarks import cases
from benchmarks.agreement import check_agreement
from benchmarks.comparisons import Method, against_pytorch, cost_of_change, matrix_product_rate
from benchmarks.tables import markdown
from multiverse_jax.cli import flags, runtime
from multiverse_jax.rules import whole

PARTS = ("train", "inference", "copies", "bfloat16")
NETWORKS = ("recursive", "nin", "scratch")
SHAPES = ((32, 2), (64, 4), (128, 8), (256, 8))


def main() -> None:
    arguments = _parse()
    jax.config.update("jax_platforms", "cpu")
    runtime.start(arguments)
    # Compile times are those of a first run.
    jax.config.update("jax_enable_compilation_cache", False)
    # XLA flushes denormal numbers too.
    torch.set_flush_denormal(True)
    torch.set_num_threads(_cores())

    method = Method(arguments.rounds, compile_peer=not arguments.eager)
    results: dict[str, Any] = {"machine": _machine(), **{part: [] for part in PARTS}}
    for case in _cases(arguments):
        print(f"Timing {case.name}", file=sys.stderr)
        for part, row in _measure(case, arguments.parts, method).items():
            results[part].append(row)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    print(markdown(results))


def _measure(case: cases.Case, parts: list[str], method: Method) -> dict[str, Any]:
    rows = {}
    # Tying changes only the gradient's work, so untied nets are timed in training alone.
    untied = not case.config.model.get("tied", True)
    if "train" in parts or "inference" in parts:
        checked = {"gradient_difference": check_agreement(case)}
        if "train" in parts:
            rows["train"] = against_pytorch(case, True, method) | checked
        if "inference" in parts and not untied:
            rows["inference"] = against_pytorch(case, False, method) | checked
    if "copies" in parts and case.name == cases.NIN.name:
        rows["copies"] = cost_of_change(case, {"multiverse.copies": 5}, method)
    if "bfloat16" in parts and not untied:
        rows["bfloat16"] = cost_of_change(case, {"train.precision": "bfloat16"}, method)
    return rows


def _cases(arguments: argparse.Namespace) -> list[cases.Case]:
    networks = {
        "recursive": [
            cases.recursive(maps, layers, tying == "tied")
            for maps, layers in arguments.shapes
            for tying in arguments.tying
        ],
        "nin": [cases.NIN],
        "scratch": [cases.SCRATCH],
    }
    settings = {"train.batch_size": arguments.batch_size} if arguments.batch_size else {}
    return [case.changed(settings) for name in arguments.networks for case in networks[name]]


def _machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return {
        "processor": named[1] if named else platform.machine(),
        "threads": torch.get_num_threads(),
        "devices": jax.device_count(),
        "jax": jax.__version__,
        "torch": torch.__version__,
        "flops": matrix_product_rate(),
    }


def _cores() -> int:
    """The size of XLA's thread pool."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


_positive = flags.taking(whole(1))


def _shape(text: str) -> tuple[int, int]:
    maps, found, layers = text.partition("x")
    if not found:
        raise argparse.ArgumentTypeError(f"expected MxL, such as 48x3, not {text!r}")
    return _positive(maps), _positive(layers)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--networks", nargs="+", choices=NETWORKS, default=NETWORKS)
    parser.add_argument("--shapes", nargs="+", type=_shape, default=SHAPES, metavar="MxL")
    parser.add_argument(
        "--tying", nargs="+", choices=("tied", "untied"), default=("tied", "untied")
    )
    parser.add_argument("--batch-size", type=_positive, help="instead of each network's own")
    parser.add_argument("--rounds", type=_positive, default=5, help="turns of each contestant")
    parser.add_argument("--eager", action="store_true", help="skip torch.compile, which needs C++")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    runtime.add_arguments(parser)
    return parser.parse_args()


if __name__ == "__main__":
    main()
