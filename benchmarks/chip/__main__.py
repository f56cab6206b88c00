"""What an exported C file costs on an emulated Cortex-M4 and Cortex-M0, and what it answers.

python -m benchmarks.chip model.c --photo=digit.jpg
python -m benchmarks.chip model.c --config=cifar10_micro --flash=65536 --ram=16384

It needs Debian's gcc-arm-none-eabi, libnewlib-arm-none-eabi and qemu-system-arm. QEMU counts
instructions and not cycles, since it has no stalls and no wait states.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import multiverse_jax as mv
from benchmarks.chip import running
from benchmarks.chip.running import Emulation, Source
from benchmarks.tables import table
from multiverse_jax.data.images import upright
from multiverse_jax.data.loading import load_dataset


def arguments_of(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks.chip", description=__doc__)
    parser.add_argument("source", type=Path, help="a .c file that `export` wrote")
    images = parser.add_mutually_exclusive_group(required=True)
    images.add_argument("--photo", type=Path, help="is given to the chip as a camera's frame")
    images.add_argument("--config", help="the error is measured on its test images, natively")
    parser.add_argument("--data", metavar="PATH", help="where the config's images are")
    parser.add_argument("--emulated", type=int, default=10, help="test images to emulate")
    parser.add_argument("--flash", type=int, help="the bytes that the program must link in")
    parser.add_argument("--ram", type=int, help="the bytes that it must run in")
    parser.add_argument("--cpu", choices=running.BOARDS, action="append", help="by default, both")
    return parser.parse_args(words)


def costs(cpu: str, emulation: Emulation) -> dict[str, str]:
    return {
        "Processor": cpu,
        "Flash": f"{emulation.flash:,}",
        "RAM": f"{emulation.ram:,}",
        "Instructions": f"{emulation.instructions.mean():,.0f}",
    }


def on_photo(source: Source, arguments: argparse.Namespace, cpu: str) -> dict[str, str]:
    with Image.open(arguments.photo) as photo:
        frames = np.asarray(upright(photo).convert("RGB"))[None]
    found = running.emulate(source, frames, cpu, running.RGB888, arguments.flash, arguments.ram)
    (result,) = found.results
    answer = f"{source.class_names[result['label']]} ({result['probabilities'].max():.1%})"
    answer += ", unknown" * (source.has_rule and not result["is_known"])
    return costs(cpu, found) | {"To fit": f"{found.fit_instructions[0]:,}", "Class": answer}


def on_test_images(source: Source, arguments: argparse.Namespace) -> list[dict[str, str]]:
    config = mv.load_config(
        arguments.config, {"data.path": arguments.data} if arguments.data else {}
    )
    if not (test := load_dataset(config.data).test):
        raise mv.UserError("The config's data has no test split.")
    images = np.asarray(test.images)
    if images.shape[1:] != source.image_shape:
        raise mv.UserError(f"The model takes {source.image_shape}, and not {images.shape[1:]}.")
    classes, few = running.classify_here(source, images), images[: arguments.emulated]
    print(f"Error: {np.mean(classes != test.labels):.2%} of {len(images):,} test images\n")
    rows = []
    for cpu in arguments.cpu or running.BOARDS:
        found = running.emulate(source, few, cpu, running.FITTED, arguments.flash, arguments.ram)
        same = np.sum(found.results["label"] == classes[: len(few)])
        rows.append(costs(cpu, found) | {"The native build's class": f"{same} of {len(few)}"})
    return rows


def main(words: list[str]) -> None:
    arguments = arguments_of(words)
    if missing := running.missing_tools():
        raise mv.UserError(f"This needs {', '.join(missing)} on PATH.")
    source = Source(arguments.source)
    if arguments.photo:
        print(table([on_photo(source, arguments, cpu) for cpu in arguments.cpu or running.BOARDS]))
    else:
        print(table(on_test_images(source, arguments)))


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except (mv.UserError, OSError) as error:
        sys.exit(str(error))
