"""Times training and inference against the same networks in PyTorch and onnxruntime.

python -m benchmarks.speed --parts train --networks recursive --shapes 48x3 71x5 --json speed.json
"""

import argparse
import json
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import torch

import multiverse_jax as mv
from benchmarks import cases
from benchmarks.agreement import check_agreement
from benchmarks.comparisons import (
    Method,
    Row,
    against_onnxruntime,
    against_pytorch,
    cost_of_change,
    matrix_product_rate,
)
from benchmarks.peer_programs import use_tf32
from benchmarks.tables import markdown
from benchmarks.timing import cores
from multiverse_jax import process, zoo
from multiverse_jax.cli import flags
from multiverse_jax.rules import whole

PARTS = ("train", "inference", "onnxruntime", "copies", "bfloat16")
NETWORKS = ("recursive", *cases.NETWORKS, "zoo")
SHAPES = ((32, 2), (64, 4), (128, 8), (256, 8))


def main() -> None:
    arguments = _parse()
    _choose_device(arguments.device)
    process.start(arguments.cpu_devices)
    # Compile times are those of a first run.
    jax.config.update("jax_enable_compilation_cache", False)
    # XLA flushes denormal numbers too.
    torch.set_flush_denormal(True)
    torch.set_num_threads(cores())
    use_tf32(True)

    method = Method(arguments.rounds, compile_peer=not arguments.eager)
    machine = _machine() | {"precision": arguments.precision}
    results: dict[str, Any] = {"machine": machine, **{part: [] for part in PARTS}}
    for part, row in _rows(arguments, method):
        results[part].append(row)
        if arguments.json:
            arguments.json.write_text(json.dumps(results, indent=2) + "\n")
    print(markdown(results))


def _choose_device(device: str) -> None:
    jax.config.update("jax_platforms", "cuda" if device == "gpu" else "cpu")
    if device == "gpu":
        # Both frameworks get the first GPU, and JAX must leave PyTorch some of its memory.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
        os.environ["CUDA_VISIBLE_DEVICES"] = visible.partition(",")[0]
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        if not torch.cuda.is_available():
            sys.exit("--device=gpu needs an NVIDIA GPU, and PyTorch finds none.")
        torch.backends.cudnn.benchmark = True


def _rows(arguments: argparse.Namespace, method: Method) -> Iterator[tuple[str, Row]]:
    for case in _cases(arguments):
        print(f"Timing {case.name}", file=sys.stderr)
        yield from _measure(case, arguments, method)
    if "onnxruntime" in arguments.parts and arguments.device == "cpu":
        for name in (name for name in zoo.cards() if {name, "zoo"} & set(arguments.networks)):
            print(f"Timing {name}", file=sys.stderr)
            for row in against_onnxruntime(name, mv.load(name), method):
                yield "onnxruntime", row


def _measure(
    case: cases.Case, arguments: argparse.Namespace, method: Method
) -> Iterator[tuple[str, Row]]:
    # Tying changes only the gradient's work, so untied nets are timed in training alone.
    parts = set(arguments.parts) & set(PARTS if case.config.model.get("tied", True) else ["train"])
    if parts & {"train", "inference"}:
        checked, timed = (
            check_agreement(case),
            case.changed({"train.precision": arguments.precision}),
        )
        for part in ("train", "inference"):
            if part in parts:
                yield part, against_pytorch(timed, part == "train", method) | checked
    if "onnxruntime" in parts and arguments.device == "cpu":
        for row in against_onnxruntime(case.name, case.untrained, method):
            yield "onnxruntime", row
    if "copies" in parts and case.name == cases.NIN.name:
        yield "copies", cost_of_change(case, {"multiverse.copies": 5}, method)
    if "bfloat16" in parts:
        yield "bfloat16", cost_of_change(case, {"train.precision": "bfloat16"}, method)


def _cases(arguments: argparse.Namespace) -> list[cases.Case]:
    networks = {name: [case] for name, case in cases.NETWORKS.items()}
    networks["recursive"] = [
        cases.recursive(maps, layers, tying == "tied")
        for maps, layers in arguments.shapes
        for tying in arguments.tying
    ]
    settings = {"train.batch_size": arguments.batch_size} if arguments.batch_size else {}
    return [
        case.changed(settings) for name in arguments.networks for case in networks.get(name, [])
    ]


def _machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    cpu = named[1] if named else platform.machine()
    return {
        "processor": cpu if jax.default_backend() == "cpu" else jax.devices()[0].device_kind,
        "threads": torch.get_num_threads(),
        "devices": jax.device_count(),
        "jax": jax.__version__,
        "torch": torch.__version__,
        "flops": matrix_product_rate(),
    }


_positive = flags.taking(whole(1))


def _shape(text: str) -> tuple[int, int]:
    maps, found, layers = text.partition("x")
    if not found:
        raise argparse.ArgumentTypeError(f"expected MxL, such as 48x3, not {text!r}")
    return _positive(maps), _positive(layers)


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument(
        "--networks", nargs="+", choices=(*NETWORKS, *zoo.cards()), default=NETWORKS
    )
    parser.add_argument("--shapes", nargs="+", type=_shape, default=SHAPES, metavar="MxL")
    parser.add_argument(
        "--tying", nargs="+", choices=("tied", "untied"), default=("tied", "untied")
    )
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    both = "of both sides against PyTorch; on a GPU float32 means TF32"
    parser.add_argument(
        "--precision", choices=("float32", "bfloat16"), default="float32", help=both
    )
    parser.add_argument("--batch-size", type=_positive, help="instead of each network's own")
    parser.add_argument("--rounds", type=_positive, default=5, help="turns of each contestant")
    parser.add_argument("--eager", action="store_true", help="skip torch.compile, which needs C++")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    flags.CPU_DEVICES.add_to(parser)
    return parser.parse_args()


if __name__ == "__main__":
    main()
