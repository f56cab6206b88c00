"""Checks a GPU or a TPU, and writes one file to paste into a bug report.

python -m benchmarks.accelerator [--output=FILE.md]

Without an accelerator it makes the same checks on the CPU, at a tiny size. It downloads nothing.
"""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.accelerator.commands import CheckFailedError, Commands
from multiverse_jax.console import exit_status
from multiverse_jax.outputs import checked_output
from multiverse_jax.storage import write_atomically

_TITLE = "# Accelerator check of multiverse_jax"


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=__doc__)
    parser.add_argument("--output", default="accelerator-check.md", metavar="FILE.md")
    file = checked_output(parser.parse_args().output, [".md"], is_own=_is_report)
    started, sections, failed = time.monotonic(), [_TITLE], []
    with tempfile.TemporaryDirectory() as scratch:
        commands = Commands(Path(scratch))
        checks: dict[str, Callable[[], str]] = {
            "Machine": commands.machine,
            "Outputs and gradients against the CPU": lambda: commands.on_device("trunks"),
            "Speed of a step": lambda: commands.on_device("steps"),
            "Each augmentation": lambda: commands.on_device("augmentations"),
            "A whole run": commands.train,
            "Stopping and resuming": commands.resume,
            "Exports": lambda: commands.on_device("exports"),
            "A sweep with two workers": commands.sweep,
        }
        for title, check in checks.items():
            before, verdict = time.monotonic(), "passed"
            try:
                text = check()
            except CheckFailedError as error:
                text, verdict = str(error), "FAILED"
                failed.append(title)
            print(heading := f"{title}: {verdict} in {time.monotonic() - before:.0f} s", flush=True)
            # The file is for others to read, and paths would give away the user's name.
            text = text.replace(scratch, "SCRATCH").replace(f"{Path.home()}/", "~/")
            sections += [f"## {heading}", f"```\n{text.strip()}\n```"]
            # After each check, so that a machine that hangs still leaves a report.
            write_atomically(file, "\n\n".join([*sections, ""]).encode())
    seconds = time.monotonic() - started
    print(f"{len(failed)} of {len(checks)} checks failed, in {seconds:.0f} s. Wrote {file}.")
    return int(bool(failed))


def _is_report(file: Path) -> bool:
    with file.open("rb") as content:
        return content.read(len(_TITLE)) == _TITLE.encode()


if __name__ == "__main__":
    sys.exit(exit_status(lambda: sys.exit(main())))
