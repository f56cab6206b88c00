"""docs/own-trunk.md as it is printed, in processes of their own."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[1] / "docs" / "own-trunk.md").read_text("utf-8")


@pytest.mark.slow
def test_the_page(tmp_path):
    nets, script = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)
    (tmp_path / "nets.py").write_text(nets)
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert float(re.search(r"test_error +(\S+)", printed)[1]) < 0.2
    assert printed.count("finished") == 2
    for command in re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines():
        # Like the installed command, -P leaves the working folder off the path.
        words = [sys.executable, "-P", "-m", "multiverse_jax", *shlex.split(command)[1:]]
        subprocess.run(words, cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.glob("*.onnx")) == ["net.onnx", "nnx.onnx"]
    assert (tmp_path / "runs" / "nnx" / "report.html").exists()
