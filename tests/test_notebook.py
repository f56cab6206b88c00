"""The notebook's "Run all", in a kernel that starts as Colab's does.

`make test-colab` sets NOTEBOOK_PYTHON to an environment with Colab's versions, into which the
notebook has to install the package. Otherwise the kernel is this Python, which has it already.
"""

import json
import os
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.exceptions import DeadKernelError

from tests.tiny import TinyRun

ROOT = Path(__file__).parents[1]

START_AS_COLAB = """
import sys, unittest.mock
import google.protobuf.message, matplotlib.pyplot, numpy, PIL.Image, psutil, requests
sys.modules["google.colab"] = unittest.mock.MagicMock()
"""
DISCONNECT_AFTER_A_CHECKPOINT = """
from multiverse_jax.training.checkpoints import Checkpoints
save = Checkpoints.save
Checkpoints.save = lambda self, *given: (save(self, *given), self.wait(), os._exit(1))
"""


@pytest.fixture
def run_all(tmp_path, monkeypatch):
    python = os.environ.get("NOTEBOOK_PYTHON", sys.executable)
    kernel = tmp_path / "kernels" / "colab" / "kernel.json"
    kernel.parent.mkdir(parents=True)
    command = [python, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    kernel.write_text(json.dumps({"argv": command, "display_name": "Colab", "language": "python"}))
    monkeypatch.setenv("JUPYTER_PATH", str(tmp_path))
    run = TinyRun.create(tmp_path)
    fields = str(ROOT), str(run.config_file), str(run.data_file)

    def execute(runtime, after_installing=""):
        """A runtime has a disk of its own, and shares only the drive."""
        notebook = nbformat.read(ROOT / "notebooks" / "colab.ipynb", 4)
        form, install = notebook.cells[1], notebook.cells[3]
        form.source += f"\nSOURCE, CONFIG, DATA = {fields!r}{START_AS_COLAB}"
        install.source = install.source.replace("/content", tmp_path.as_posix()) + after_installing
        (tmp_path / runtime).mkdir()
        resources = {"metadata": {"path": tmp_path / runtime}}
        NotebookClient(notebook, kernel_name="colab", resources=resources).execute()
        return json.dumps([cell.get("outputs") for cell in notebook.cells])

    return execute


@pytest.mark.slow
def test_run_all_installs_trains_and_resumes_after_a_disconnect(run_all, tmp_path):
    with pytest.raises(DeadKernelError):
        run_all("fresh", DISCONNECT_AFTER_A_CHECKPOINT)
    assert "Resuming from step 5" in run_all("second")
    assert "already finished" in run_all("third")
    exports = sorted(file.suffix for file in tmp_path.glob("drive/MyDrive/multiverse_runs/*.*"))
    assert exports == [".onnx", ".safetensors", ".stablehlo"]
