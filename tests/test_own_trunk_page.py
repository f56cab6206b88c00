"""docs/own-trunk.md as it is printed, in processes of their own."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import multiverse_jax as mv
from multiverse_jax.models.vetting import vetted_shapes
from multiverse_jax.runs import RunFolder

PAGE = (Path(__file__).parents[1] / "docs" / "own-trunk.md").read_text("utf-8")
NETS, NNX_NET = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)


def test_the_nnx_trunk_is_accepted():
    exec(NNX_NET, defined := {"__name__": "nets"})
    model = mv.build_model(mv.make_config({"model.name": defined["NNXNet"]}), 10)
    assert vetted_shapes(model, (8, 8, 1))["params"]["head"]["kernel"].shape == (1, 256, 10)


@pytest.mark.slow
def test_the_page(tmp_path):
    def python(*words):
        return subprocess.check_output([sys.executable, *words], cwd=tmp_path, text=True)

    assert len(NETS.splitlines()) < 30
    (tmp_path / "nets.py").write_text(NETS)
    errors = dict(re.findall(r"(\d)\D+(\d\.\d+)", python("nets.py")))
    assert list(errors) == list("123456")
    assert all(float(errors[layers]) < 0.2 for layers in "123")
    run = RunFolder(tmp_path / "runs" / "net")
    assert run.read_metrics()[-2].keys() >= {"loss/change", "loss/step_1", "loss/step_3"}
    assert run.report_file.exists()

    commands = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()
    # Like the installed command, -P leaves the working folder off the path.
    swept, _ = (python("-P", "-m", "multiverse_jax", *shlex.split(c)[1:]) for c in commands)
    assert "2 finished" in swept
    assert (tmp_path / "net.onnx").exists()
