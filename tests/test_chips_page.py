"""docs/chips.md, from the photos to the emulator, and the benchmark that it uses."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import multiverse_jax as mv
from benchmarks.chip.__main__ import main as benchmark
from multiverse_jax.cli.main import main
from tests.exporting.c_programs import built, needs_compilers, needs_emulator

PAGE = (Path(__file__).parents[1] / "docs" / "chips.md").read_text("utf-8").replace("\\\n", "")
READ_ONE = """
#include <stdio.h>
int main(void) {
  static uint8_t frame[64 * 40 * 3];
  return !fread(frame, sizeof frame, 1, stdin) || fputs(read_digit(frame, 40, 64), stdout) < 0;
}
"""


@pytest.mark.slow
@needs_compilers
@needs_emulator
def test_the_page_reads_a_digit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    digits = load_digits()
    for label in (0, 4, 7):
        for number, levels in enumerate(digits.images[digits.target == label][:70]):
            folder = Path("digits" if number < 60 else "other_digits", str(label))
            folder.mkdir(parents=True, exist_ok=True)
            photo = Image.fromarray(np.uint8(levels[..., None] * (15, 12, 9))).resize((40, 64))
            photo.save(folder / f"{number}.png")
    photo.save("seven.jpg")

    train, export, emulate = map(shlex.split, re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    shorter = ["--config.train.epochs=12", "--config.model.early_steps=1", "--config.model.steps=1"]
    assert main([*train[1:-1], *shorter]) == 0
    assert main(export[1:]) == 0
    capsys.readouterr()
    benchmark(emulate[3:])
    assert len(re.findall(r"cortex-m[04] .*\| 7 \(", capsys.readouterr().out)) == 2

    (code,) = re.findall(r"```c\n(.*?)```", PAGE, re.DOTALL)
    answer = built(tmp_path, code + READ_ONE, ["meter.c"])(photo.tobytes()).decode()
    assert answer == ("7" if mv.load("runs/meter").is_known([photo]) else "unknown")

    on_tests = ["meter.c", "--config=runs/meter/config.json", "--cpu=cortex-m4", "--emulated=3"]
    benchmark(on_tests)
    assert re.search(r"Error: \d\.\d\d% of.*\| 3 of 3 \|", capsys.readouterr().out, re.DOTALL)
    with pytest.raises(mv.UserError, match="overflowed"):
        benchmark([*on_tests, "--flash=16384"])
