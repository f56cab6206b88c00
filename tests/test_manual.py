"""The reference and the tutorial's commands, as they are printed."""

import csv
import inspect
import operator
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import multiverse_jax as mv
from docs.generate import BLOCKS, regenerated
from multiverse_jax.cli.flags import COMMANDS
from multiverse_jax.cli.main import main
from tests.tiny import tiny_arrays

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", BLOCKS)
def test_generated_pages_are_up_to_date(page):
    assert (ROOT / "docs" / page).read_text("utf-8") == regenerated(page), "Run `make docs`."


def test_the_reference_has_every_name_with_its_arguments():
    rows = re.findall(r"^- `([\w.]+)(?:\((.*?)\))?`:", (ROOT / "docs/api.md").read_text(), re.M)
    assert {name.split(".")[0] for name, _ in rows} == {*mv.__all__, "nnx"} - set(COMMANDS)
    for name, listed in rows:
        if listed:
            parameters = inspect.signature(operator.attrgetter(name)(mv)).parameters
            # Flax adds its own arguments, from `parent` on.
            real = ", ".join(parameters).removeprefix("self, ").partition(", parent")[0]
            assert re.fullmatch(listed.replace("...", ".+"), real), name


@pytest.mark.slow
def test_the_tutorial(tiny_run, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    arrays = tiny_arrays()
    # A warp can move one class's bright row to the next one's place, so each also gets a colour.
    tints = np.uint8([(1, 0, 0), (0, 1, 0), (1, 1, 0), (1, 0, 1), (0, 0, 1)])
    for split in ("train", "test"):
        arrays[f"x_{split}"] *= tints[arrays[f"y_{split}"], None, None]
    for label, name in enumerate(["cat", "dog", "emu", "fox", "owl"]):
        Path("photos", name).mkdir(parents=True)
        for number, image in enumerate(arrays["x_train"][arrays["y_train"] == label]):
            Image.fromarray(image).resize((16, 16)).save(f"photos/{name}/IMG_{number:04}.jpg")
    Path("new").mkdir()
    Image.fromarray(arrays["x_test"][-1]).resize((48, 32)).save("new/unknown.jpg")

    text = (ROOT / "docs" / "tutorial.md").read_text().replace("\\\n", "")
    for command in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
        words = shlex.split(command)[1:]
        words += ["--config.train.epochs=10"] * (words[0] == "train")
        if "--config=photos" in words:
            # A tiny model stands in for the one on the hub.
            words += [f"--config.finetune.model={tiny_run.folder.path}"]
            words += ["--config.finetune.fixed=stem", "--config.data.image_size=8"]
        assert main(words) == 0, command
    assert re.search(r"(Same|Different): cosine", capsys.readouterr().out)

    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    exec(code, {})
    label, probability = capsys.readouterr().out.split()
    (row,) = csv.DictReader(Path("predictions.csv").read_text("utf-8-sig").splitlines())
    assert label == row["label"] == "owl"
    assert float(probability) == pytest.approx(float(row["probability"]), abs=1e-4)
