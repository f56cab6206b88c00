"""No output replaces anything of the user's."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from multiverse_jax.cli.main import main
from multiverse_jax.storage import replacing
from tests.tiny import tiny_arrays


@pytest.fixture(autouse=True)
def desk(tiny_run, tmp_path, monkeypatch):
    (tmp_path / "desk").mkdir()
    monkeypatch.chdir(tmp_path / "desk")
    for name in ("run", "other"):
        shutil.copytree(tiny_run.folder.path, name)
    Path("other/evaluation.npz").unlink()
    Path("link").symlink_to("other")
    Path("sweep").mkdir()
    Path("sweep/sweep.json").write_text("{}")
    Path("figures").mkdir()
    Path("labels.csv").write_text("path,label\na.png,ant\n")
    Path("corrected.csv").write_text("path,label,probability\na.png,ant,0.5\n")
    shutil.copy(tiny_run.data_file, "data.npz")
    shutil.copy(tiny_run.folder.model_file, "m.safetensors")
    save_file({"kernel": np.zeros(2)}, "timm.safetensors")
    Image.fromarray(tiny_arrays()["x_test"][0]).save("a.png")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("export run --output=other/model.safetensors", "belongs to the run"),
        ("export run --output=link/model.safetensors", "belongs to the run"),
        ("export m.safetensors --output=./m.safetensors", "the model itself"),
        ("cut run a.png --dimensions=1 --output=other/model.safetensors", "belongs to the run"),
        ("export run --output=timm.safetensors", "would be lost"),
        ("cut run a.png --dimensions=1 --output=timm.safetensors", "would be lost"),
        ("embed run a.png --output=run/evaluation.npz", "belongs to the run"),
        ("embed run a.png --output=other/evaluation.npz", "belongs to the run"),
        ("embed run a.png --output=data.npz", "would be lost"),
        ("predict run a.png --output=labels.csv", "would be lost"),
        ("predict run a.png --output=corrected.csv", "would be lost"),
        ("predict run a.png --output=sweep/results.csv", "belongs to the sweep"),
        ("search run a.png --gallery=a.png --output=labels.csv", "would be lost"),
        ("depth run --output=a.png", "would be lost"),
        ("depth run --output=run/figures/error.png", "belongs to the run"),
        ("train --config=run/config.json --workdir=.", "would overwrite its figures"),
    ],
)
def test_it_is_refused_and_nothing_changes(command, message, capsys):
    before = contents()
    assert main(command.split()) == 2
    assert message in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize(
    "command",
    [
        "predict run a.png --output=out.csv",
        "search run a.png --gallery=a.png --output=out.csv",
        "embed run a.png --output=run/mine.npz",
        "export run --output=m.safetensors",
        "depth run --layers=2 --output=depth.pdf",
    ],
)
def test_a_command_may_write_over_its_own_output(command):
    assert [main(command.split()), main(command.split())] == [0, 0]


def test_two_writers_of_one_path_each_write_a_whole_file():
    with replacing(Path("out.npy")) as first:
        np.save(first, [1])
        with replacing(Path("out.npy")) as second:
            np.save(second, [2, 2])
        assert np.load("out.npy").tolist() == [2, 2]
    assert np.load("out.npy").tolist() == [1]
