"""What a CPU can show of the ways that a GPU or a TPU takes."""

import dataclasses
import re
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.ndimage
from hypothesis import given
from hypothesis import strategies as st

import multiverse_jax as mv
from multiverse_jax import devices, process
from multiverse_jax.data import augmentation
from multiverse_jax.exporting.graph import multiply_adds
from multiverse_jax.exporting.program import lowered
from multiverse_jax.training import capacity, compiled, feed, hosts
from multiverse_jax.training.setup import set_up
from tests.inference.random_models import IMAGES, TIED, random_model
from tests.tiny import SETTINGS, tiny_arrays

UPRIGHT = [{"shift": 3, "flip": True}, {"resized_crop": 0.4, "flip": True}]
TURNED = [{"resized_crop": 0.5, "rotate": 25.0}, {"distort": 0.3}]


def on(backend):
    return mock.patch("jax.default_backend", return_value=backend)


@pytest.mark.parametrize("amounts", UPRIGHT + TURNED, ids=str)
def test_matrix_products_give_the_pictures_that_gathers_do(amounts, monkeypatch):
    # Three of the seven rows at a time, which leaves one over.
    monkeypatch.setattr(augmentation, "_MOST_PARTIAL_SUMS", 3 * 11 * 13 * 3)
    random, config = np.random.default_rng(0), mv.make_config({"augment": amounts})
    batch = {
        "image": random.normal(size=(40, 9, 13, 3)).astype("f4"),
        "aspect": random.uniform(0.4, 2.5, 40).astype("f4"),
        "label": np.zeros(40, int),
    }

    def pictures(backend):
        with on(backend):
            return jax.jit(mv.make_augment(config, size=(7, 11)))(jax.random.key(0), batch)["image"]

    np.testing.assert_allclose(
        pictures("tpu"), pictures("cpu"), atol=1e-5 * ("shift" not in amounts)
    )


@jax.jit
def interpolated_on_a_tpu(image, rows, columns):
    with on("tpu"):
        return [augmentation.bilinear(image, rows, columns, upright) for upright in (True, False)]


@given(st.integers(0, 2**31))
def test_interpolation_by_products_is_scipys(seed):
    random = np.random.default_rng(seed)
    image = random.normal(size=(5, 7, 1))
    grid = np.meshgrid(random.uniform(-1, 6, 3), random.uniform(-1, 8, 4), indexing="ij")
    expected = scipy.ndimage.map_coordinates(image[..., 0], grid, order=1, mode="nearest")
    for found in interpolated_on_a_tpu(image, *grid):
        np.testing.assert_allclose(found[..., 0], expected, atol=1e-5)


def lowered_run(monkeypatch, platform, overrides):
    """A run whose runners are the texts of its programs."""

    def lower_only(*arguments):
        step = on_mesh(*arguments)

        def lower(*shapes):
            text = step.trace(*shapes).lower(lowering_platforms=(platform,)).as_text()
            return SimpleNamespace(compile=lambda: text)

        return SimpleNamespace(lower=lower)

    on_mesh = compiled.on_mesh
    monkeypatch.setattr(compiled, "on_mesh", lower_only)
    monkeypatch.setattr(capacity, "step_bytes", lambda step: 0)
    arrays = tiny_arrays()
    arrays |= {name: np.tile(arrays[name], (1, 1, 2, 1)) for name in ("x_train", "x_test")}
    config = mv.make_config(SETTINGS | {"data.image_size": "8x16", "data.fit": "crop"} | overrides)
    with on("gpu" if platform == "cuda" else platform):
        return compiled.compile_run(set_up(config, arrays))


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_step_takes_flat_rows_and_gathers_no_pixels(platform, monkeypatch):
    amounts = {"resized_crop": 0.5, "colour": 0.1, "erase": 0.5, "mixup": 0.5}
    amounts |= {"rotate": 10, "distort": 0.1} if platform == "tpu" else {}
    run = lowered_run(monkeypatch, platform, {f"augment.{k}": v for k, v in amounts.items()})
    (text,) = run.runners.values()
    assert "tensor<1x8x600xui8>" in re.search(r"@main\(.*", text)[0]
    assert not re.findall(r"stablehlo\.gather.*: \(tensor<[\dx]*x3xf32>", text)
    on_pixels = re.findall(r"stablehlo\.dot_general.*x8x\d+x3xf32>.*", text)
    assert on_pixels
    assert all("HIGHEST" in line for line in on_pixels)


@pytest.mark.parametrize(
    ("overrides", "counts"),
    [
        ({"train.batch_size": 1}, {1, 32}),
        ({"train.batch_size": 8}, {1}),
        ({"train.batch_size": 1, "train.checkpoint_every": 31}, {1}),
        ({"train.batch_size": 1, "train.steps": 31}, {1}),
    ],
)
def test_the_program_of_many_steps_is_made_only_if_it_can_run(overrides, counts, monkeypatch):
    monkeypatch.setattr(compiled, "on_mesh", lambda *_: mock.Mock())
    monkeypatch.setattr(capacity, "step_bytes", lambda step: 0)
    config = mv.make_config(SETTINGS | {"train.checkpoint_every": 1000} | overrides)
    with on("gpu"):
        run = compiled.compile_run(set_up(config, tiny_arrays()))
    assert (set(run.runners), run.mesh.size) == (counts, 1)


def test_a_tpus_padding_of_rows_is_counted():
    examples = {"image": np.zeros((10, 8, 8, 3), "u1"), "label": np.zeros((10, 5), "f4")}
    assert feed.bytes_of(examples) == 10 * (192 + 4 * 5)
    with on("tpu"):
        assert feed.bytes_of(examples) == 10 * (256 + 4 * 128)


@pytest.mark.parametrize("settings", [{"model.layers": 3}, {"model.name": "mobilenetv3_small"}])
def test_work_is_counted_as_in_an_export(settings):
    model = random_model(settings)
    counted = capacity.multiply_adds(model.classifier, model.preprocessing.image_shape)
    assert counted == multiply_adds(lowered(model))


@pytest.mark.parametrize(
    ("backend", "host_count", "side", "used"),
    [
        ("gpu", 1, 32, 1),
        ("tpu", 1, 96, 4),
        ("gpu", 1, 256, 8),
        ("gpu", 2, 32, 8),
        ("cpu", 1, 32, 8),
    ],
)
def test_only_enough_work_is_split_over_accelerators(backend, host_count, side, used, monkeypatch):
    monkeypatch.setattr(jax, "devices", lambda: [*range(8)])
    monkeypatch.setattr(jax, "process_count", lambda: host_count)
    model = mv.build_model(
        mv.load_config("cifar10_tied", {"model.maps": 80, "model.layers": 4}), 10
    )
    with on(backend):
        assert len(capacity.devices_worth_using(model, (side, side, 3), 64)) == used


def test_rounded_products_reach_neither_a_whitened_model_nor_its_export(tmp_path, monkeypatch):
    convolve, traced = jax.lax.conv_general_dilated, []

    def as_on_a_tpu(x, kernel, *others, **options):
        traced.append(kernel.shape)
        if jax.default_matmul_precision.value != "highest":
            x, kernel = (jax.lax.reduce_precision(jnp.asarray(a), 8, 7) for a in (x, kernel))
        return convolve(x, kernel, *others, **options)

    model = random_model(TIED)
    model = dataclasses.replace(model, preprocessing=model.preprocessing.whitened(IMAGES[:3]))
    monkeypatch.setattr(jax.lax, "conv_general_dilated", as_on_a_tpu)
    with on("tpu"):
        figures = mv.export(model, tmp_path / "model.stablehlo").figures
    assert traced.count((7, 7, 3, 3)) >= 2
    assert figures["difference"] < 1e-5


def test_an_export_is_judged_on_the_cpu(tmp_path, monkeypatch):
    cpus, asked = jax.local_devices(), []
    monkeypatch.setattr(jax, "local_devices", lambda backend=None: asked.append(backend) or cpus)
    mv.export(random_model(TIED), tmp_path / "model.safetensors")
    assert set(asked) == {"cpu"}


@pytest.mark.parametrize(
    ("platforms", "chosen"), [(None, "cpu"), ("tpu,cpu", "cpu"), ("cuda", None)]
)
def test_a_cpu_that_jax_was_told_to_leave_out_is_not_asked_for(platforms, chosen):
    config = SimpleNamespace(values={"jax_platforms": platforms})
    with mock.patch("jax.config", config):
        context = devices.on_the_cpu()
    with context:
        assert jax.default_device.value == chosen


def test_several_hosts_take_no_program_from_the_cache(monkeypatch):
    def looks_there():
        events = []
        with mock.patch("jax._src.monitoring.record_event", lambda name, **_: events.append(name)):
            jax.jit(lambda x: x + 1).lower(1.0).compile()
        return any("requests_use_cache" in name for name in events)

    assert looks_there()
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    with hosts.compiling_alike():
        assert not looks_there()
    assert looks_there()


def test_the_command_lines_cache_leaves_out_a_gpus_tuning(monkeypatch):
    settings = {"jax_num_cpu_devices": -1, "jax_compilation_cache_dir": None}
    monkeypatch.setattr(process, "_collect_garbage_rarely", lambda: None)
    monkeypatch.setattr(process, "keep_freed_memory", lambda: None)
    monkeypatch.setenv(devices.THREADS_VARIABLE, "1")
    with mock.patch("jax.config", SimpleNamespace(values=settings, update=settings.__setitem__)):
        process.start()
    assert settings["jax_persistent_cache_enable_xla_caches"] == "none"
    assert settings["jax_num_cpu_devices"] == 1
    assert settings.keys() <= jax.config.values.keys()
