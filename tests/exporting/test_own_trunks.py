import pytest

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.data.preprocessing import Preprocessing
from tests.exporting.networks import varied_images
from tests.exporting.runtimes import in_litert, in_onnxruntime, relative_error
from tests.own_trunks import LinenNet, LinenSteps, NNXNet, NNXSteps, WithOurLayers

IMAGES = varied_images((8, 8, 3))


def untrained(trunk):
    config = mv.make_config({"model.name": trunk})
    variables = mv.create_state(config, mv.build_model(config, 3), (8, 8, 3), 1).variables
    return mv.Model(config, variables, ("a", "b", "c"), Preprocessing(8, 8, 3))


@pytest.mark.parametrize("trunk", [LinenNet, NNXNet, WithOurLayers, LinenSteps, NNXSteps])
def test_a_users_trunk_exports_from_python_and_from_the_command(tmp_path, trunk):
    model, saved = untrained(trunk), tmp_path / "m.safetensors"
    assert mv.export(model, saved).figures["difference"] < 1e-4
    assert mv.export(model, tmp_path / "m.stablehlo").figures["difference"] < 1e-4
    words = ["export", str(saved), f"--trunk=tests.own_trunks:{trunk.__name__}"]
    assert main([*words, f"--output={tmp_path / 'm.onnx'}"]) == 0
    expected = model.embed(IMAGES)
    assert relative_error(in_onnxruntime(tmp_path / "m.onnx", IMAGES)[1], expected) < 1e-4

    pytest.importorskip("ai_edge_litert")
    mv.export(model, tmp_path / "m.tflite", int8=True, calibration=IMAGES)
    _, found = in_litert((tmp_path / "m.tflite").read_bytes(), IMAGES)
    assert relative_error(found, expected) < 0.1
