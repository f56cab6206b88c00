import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.accelerator import commands

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_every_check_passes_on_a_cpu(tmp_path):
    pytest.importorskip("ai_edge_litert")
    file = tmp_path / "check.md"
    command = [sys.executable, "-m", "benchmarks.accelerator", f"--output={file}"]
    status = subprocess.run(command, cwd=ROOT).returncode
    report = file.read_text("utf-8")
    assert (status, report.count(": passed in ")) == (0, 8), report
    assert "JAX finds no accelerator" in report


@pytest.mark.parametrize(
    ("code", "seconds", "message"),
    [
        ("exit('No such device')", 60, r"status 1, not 0.\nNo such device"),
        ("while True: pass", 0, "out of time"),
    ],
)
def test_a_command_that_fails_or_hangs_is_reported(tmp_path, monkeypatch, code, seconds, message):
    monkeypatch.setattr(commands, "_MOST_SECONDS", seconds)
    with pytest.raises(commands.CheckFailedError, match=message):
        commands.Commands(tmp_path)._run([sys.executable, "-c", code])
