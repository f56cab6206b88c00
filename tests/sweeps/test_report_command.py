import json

from multiverse_jax.cli.main import main
from tests.reporting.folders import copy_of, result, sweep_of


def test_a_run_folder_gets_a_page(tiny_run, tmp_path, capsys):
    folder = copy_of(tiny_run.folder, tmp_path / "run")
    folder.result_file.unlink()
    folder.metrics_file.unlink()
    assert main(["report", str(folder.path)]) == 0
    assert capsys.readouterr().out == f"{folder.path / 'report.html'}\n"
    assert "unfinished" in (folder.path / "report.html").read_text("utf-8")


def test_a_sweep_folder_gets_a_page(tmp_path, capsys):
    sweep_of(tmp_path, [({"model.maps": maps}, result(maps, 1 / maps)) for maps in (4, 8)])
    assert main(["report", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == {"report": str(tmp_path / "report.html")}
    assert "12.50%, with 8 parameters" in (tmp_path / "report.html").read_text("utf-8")


def test_any_other_folder_is_refused_and_left_alone(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "holds no run and no sweep" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
