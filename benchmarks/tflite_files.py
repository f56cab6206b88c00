"""The error, size, arena and time of int8 TFLite classifiers, side by side on one test set.

python -m benchmarks.tflite_files peer.tflite model.tflite --config=cifar10_micro
"""

import argparse
import functools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from benchmarks.tables import ratio_cell, table
from benchmarks.timing import interleave, ratio
from multiverse_jax.cli import flags
from multiverse_jax.data.loading import load_dataset

ROUNDS = 15
# TFLite Micro reports its arena only on the standard error of its process.
_PRINT_ALLOCATIONS = """
import sys
from tflite_micro.python.tflite_micro.runtime import Interpreter
Interpreter.from_file(sys.argv[1], arena_size=2**26).print_allocations()
"""


def classify(interpreter: Interpreter, image: np.ndarray) -> int:
    """The file must take pixel − 128, and give the scores of the classes as its first output."""
    pixels = (image[None].astype(np.int16) - 128).astype(np.int8)
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], pixels)
    interpreter.invoke()
    return int(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]).argmax())


def arena_bytes(file: Path) -> int:
    command = [sys.executable, "-c", _PRINT_ALLOCATIONS, str(file)]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return int(re.findall(r"total (\d+) bytes", printed)[0])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.tflite_files", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, help="times are relative to the first")
    flags.add_config(parser, sys.argv[1:], default="cifar10_micro")
    arguments = parser.parse_args()
    if not (test := load_dataset(flags.config_from(arguments).data).test):
        sys.exit("The config's data has no test split.")

    interpreters = {str(file): Interpreter(str(file), num_threads=1) for file in arguments.files}
    errors = {}
    for name, interpreter in interpreters.items():
        interpreter.allocate_tensors()
        found = list(map(functools.partial(classify, interpreter), test.images))
        errors[name] = np.mean(found != test.labels)
    seconds = interleave({name: each.invoke for name, each in interpreters.items()}, ROUNDS)

    rows = [
        {
            "File": file.name,
            f"Error on {len(test):,} images": f"{errors[str(file)]:.2%}",
            "Bytes": f"{file.stat().st_size:,}",
            "Arena": f"{arena_bytes(file):,}",
            "Milliseconds": f"{np.median(seconds[str(file)]) * 1e3:.3f}",
            "Time ratio": ratio_cell(ratio(seconds[str(file)], seconds[str(arguments.files[0])])),
        }
        for file in arguments.files
    ]
    print(table(rows))


if __name__ == "__main__":
    main()
