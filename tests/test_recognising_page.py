"""docs/recognising.md as it is printed."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.cli.main import main

PAGE = (Path(__file__).parents[1] / "docs" / "recognising.md").read_text("utf-8")


def photograph(thing, file, light=0):
    pattern = np.random.default_rng(thing).integers(0, 230, (4, 4, 3), np.uint8)
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pattern + light).resize((64, 48)).save(file)


@pytest.mark.slow
def test_the_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for thing, name in enumerate(["mug", "keys", "wallet"]):
        photograph(thing, f"things/{name}/1.jpg")
    for thing in range(10, 40):
        photograph(thing, f"strangers/{thing}.jpg")
    photograph(3, "pen1.jpg")
    photograph(3, "pen2.jpg", light=9)
    photograph(0, "new.jpg", light=5)
    for command in re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines():
        assert main(shlex.split(command)[1:]) == 0, command
    assert re.search(r'"new.jpg","mug",[\d.]+,True', capsys.readouterr().out)
    assert mv.load("more.safetensors").class_names == ("mug", "wallet", "pen")

    (code,) = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    for thing, answer in {0: "mug", 3: "pen", 1: "unknown"}.items():
        photograph(thing, "new.jpg", light=5)
        exec(code, {})
        assert capsys.readouterr().out.strip() == answer
