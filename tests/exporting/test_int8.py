"""Where the images come from, what is reported, and what is refused."""

import json

import numpy as np
import pytest
from onnxruntime import quantization
from PIL import Image

import multiverse_jax as mv
from multiverse_jax.cli.main import main
from multiverse_jax.data.dataset import Split
from multiverse_jax.exporting.checking import compare_int8, results_of
from tests.exporting.networks import varied_images
from tests.exporting.runtimes import in_onnxruntime, relative_error
from tests.inference.random_models import IMAGES, TIED, random_model

VARIED = varied_images(IMAGES.shape[1:])


@pytest.fixture
def photos(tmp_path):
    (tmp_path / "photos" / "deep").mkdir(parents=True)
    for index, image in enumerate(VARIED):
        Image.fromarray(image).save(tmp_path / "photos" / "deep" / f"{index:02}.png")
    return tmp_path / "photos"


def test_a_folder_calibrates_as_its_pixels_do(tmp_path, photos, capsys):
    model = random_model(TIED)
    mv.export(model, tmp_path / "m.safetensors")
    mv.export(model, tmp_path / "array.onnx", int8=True, calibration=VARIED)
    words = ["export", str(tmp_path / "m.safetensors"), f"--output={tmp_path / 'folder.onnx'}"]
    assert main([*words, "--int8", f"--calibration={photos}", "--json"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert (tmp_path / "folder.onnx").read_bytes() == (tmp_path / "array.onnx").read_bytes()
    found, _ = in_onnxruntime(tmp_path / "folder.onnx", VARIED)
    assert figures["agreement"] == np.mean(found.argmax(1) == model.predict(VARIED).argmax(1))
    assert (figures["compared_on"], figures["calibration_images"]) == ("calibration", 24)
    assert figures["multiply_adds"] == 16 * 18 * 192 * 6 + 4 * 16 * 54 * 6 + 96 * 3
    assert "int8_error" not in figures


def test_a_run_calibrates_on_its_own_images_and_reports_its_validation_error(
    tiny_run, tmp_path, capsys
):
    words = ["export", str(tiny_run.folder.path), f"--output={tmp_path / 'm.onnx'}", "--int8"]
    assert main(words) == 0
    printed, result = capsys.readouterr().out, tiny_run.result()
    assert f"Calibrated on   {result['train_examples']} images" in printed
    assert f"{result['validation_examples']} validation images" in printed
    assert f"and {result['validation_error']:.2%} in float" in printed


def test_a_large_loss_is_refused_unless_allowed(tmp_path):
    """Grey images give narrow ranges, and the labelled ones overflow them."""
    model, file = (
        random_model(TIED | {"model.name": "small"} | {"multiverse.at": "head"}),
        tmp_path / "m.onnx",
    )
    labels = model.predict(VARIED).argmax(1)
    np.savez(tmp_path / "data.npz", x_test=VARIED, y_test=labels, class_names=model.class_names)
    grey = np.broadcast_to(np.uint8([102, 128, 153]), VARIED.shape)
    options = {"int8": True, "calibration": grey, "data": tmp_path / "data.npz"}
    with pytest.raises(mv.UserError, match=r"In int8 .* not written.*--allow-loss"):
        mv.export(model, file, **options)
    assert not file.exists()
    figures = mv.export(model, file, **options, allow_loss=True).figures
    assert figures["float_error"] == 0
    assert figures["int8_error"] == np.mean(in_onnxruntime(file, VARIED)[0].argmax(1) != labels)


@pytest.mark.parametrize(
    ("changed", "labelled", "message"),
    [(3, True, "error rises from 0.0% to 3.1%"), (10, False, "only 89.6% of the images")],
)
def test_each_limit_is_where_it_is_said_to_be(tmp_path, changed, labelled, message):
    model, images = random_model(TIED), np.tile(VARIED, (4, 1, 1, 1))
    right = results_of(model, images)
    compared = Split(images, right["probabilities"].argmax(1)) if labelled else images

    def compare(count):
        found = right["probabilities"].copy()
        found[:count] *= -1
        run = lambda _: right | {"probabilities": found}  # noqa: E731
        return compare_int8(run, model, compared, tmp_path, allow_loss=False)

    assert compare(changed - 1)["agreement"] == pytest.approx(1 - (changed - 1) / 96)
    with pytest.raises(mv.UserError, match=message):
        compare(changed)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("m.stablehlo", {"int8": True, "calibration": VARIED}, "can be int8"),
        ("m.onnx", {"calibration": VARIED}, "Add --int8"),
        ("m.onnx", {"int8": True}, "--calibration"),
        ("m.onnx", {"int8": True, "calibration": []}, "No images"),
        ("m.onnx", {"int8": True, "calibration": "missing.png"}, "missing.png"),
    ],
)
def test_mistakes_are_explained_and_write_nothing(tmp_path, name, options, message):
    with pytest.raises(mv.UserError, match=message):
        mv.export(random_model(TIED), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_onnxruntimes_own_quantiser_does_not_ruin_a_float_file(tmp_path):
    from sklearn.datasets import load_sample_images

    tiles = np.stack(load_sample_images().images)[:, :384:4, :640:4].reshape(2, 3, 32, 5, 32, 3)
    images = tiles.swapaxes(2, 3).reshape(-1, 32, 32, 3)

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"images": images}])

        def get_next(self):
            return next(self.feeds, None)

    files = tmp_path / "float.onnx", tmp_path / "int8.onnx"
    mv.export("cifar10_compact", files[0])
    quantization.quantize_static(*files, Reader(), per_channel=True)
    wanted, found = (in_onnxruntime(file, images)[1] for file in files)
    assert relative_error(found, wanted) < 0.45
