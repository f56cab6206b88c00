from types import SimpleNamespace

import chex
import jax
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.devices import batch_mesh, replicated
from multiverse_jax.layers import batch as batch_layers
from multiverse_jax.training import capacity, compiled
from multiverse_jax.training.step import on_mesh, steps_per_call
from tests.small_problem import make_problem


def stacked(batch, steps):
    return {name: np.stack([array] * steps) for name, array in batch.items()}


def test_two_devices_take_the_same_steps_as_one_with_batch_norm_and_augmentation():
    settings = {"model.name": "small", "model.maps": 2, "augment.flip": True, "augment.shift": 1}
    config = mv.make_config(settings | {"multiverse.copies": 2, "multiverse.at": "conv1,head"})
    config.train.convolution = "reference"
    model, random = mv.build_model(config, 3), np.random.default_rng(0)
    batch = {"image": random.normal(size=(8, 8, 8, 1)), "label": random.integers(0, 3, 8)}
    start, outcomes = jax.device_get(mv.create_state(config, model, (8, 8, 1), 3)), []
    for devices in (jax.devices()[:1], jax.devices()):
        mesh = batch_mesh(8, devices)
        step = on_mesh(mv.make_train_step(config, model, 3), mesh)
        given = jax.device_put(jax.tree.map(np.array, start), replicated(mesh))
        state, _ = step(given, stacked(batch, 1))
        donated = state
        outcomes.append(jax.device_get(step(state, stacked(batch, 1))))
        assert donated.params["head"]["kernel"].is_deleted()
    assert mesh.size == 2
    chex.assert_trees_all_close(*outcomes, atol=1e-4)


def test_dropout_masks_do_not_depend_on_the_devices():
    def drop(x):
        return batch_layers.dropout(x, 0.25, jax.random.key(0))

    ones, split = np.ones((4, 2000), np.float32), jax.sharding.PartitionSpec("batch")
    sharded = jax.shard_map(
        drop, mesh=batch_mesh(4, jax.devices()), in_specs=split, out_specs=split
    )
    whole = np.asarray(jax.jit(drop)(ones))
    np.testing.assert_array_equal(jax.jit(sharded)(ones), whole)
    assert np.mean(whole == 0) == pytest.approx(0.25, abs=0.02)
    assert whole.mean() == pytest.approx(1, abs=0.03)
    assert len(np.unique(whole, axis=0)) == 4


@pytest.mark.parametrize(("batch_size", "used"), [(8, 2), (7, 1)])
def test_a_batch_is_split_over_as_many_devices_as_divide_it(batch_size, used):
    assert batch_mesh(batch_size, jax.devices()).size == used


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerator_path_lowers(platform, monkeypatch):
    backend = "gpu" if platform == "cuda" else platform
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    problem = make_problem({"multiverse.copies": 2, "multiverse.at": "stack"}, dtype="float32")
    step = on_mesh(problem.train_step(), batch_mesh(4, jax.devices()))
    batches = stacked(problem.batch, steps_per_call(backend))

    traced = step.trace(jax.eval_shape(problem.state), batches)
    text = traced.lower(lowering_platforms=(platform,)).as_text()

    assert len(batches["label"]) > 1
    for operation in ("stablehlo.while", "stablehlo.convolution", "stablehlo.all_reduce"):
        assert operation in text


def test_a_run_on_the_accelerator_path_matches_the_cpus(tiny_run, new_run, monkeypatch):
    """Scans of 3 steps do not divide the gaps between checkpoints, so single steps are mixed in."""
    monkeypatch.setattr(compiled, "steps_per_call", lambda platform: 3)
    new_run.train({"train.convolution": "reference"})
    assert new_run.losses() == pytest.approx(tiny_run.losses(), abs=2e-3)


def test_streaming_gives_the_same_run(tiny_run, new_run):
    model = new_run.train({"train.feed": "stream"})
    assert new_run.folder.read_metrics() == tiny_run.folder.read_metrics()
    chex.assert_trees_all_equal(model.params, mv.load(tiny_run.folder.path).params)


def test_data_beyond_memory_is_streamed(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=10**8))
    mesh = batch_mesh(2, jax.devices())
    assert capacity.data_fits(10**7, used=10**7, mesh=mesh)
    assert not capacity.data_fits(10**7, used=4 * 10**7, mesh=mesh)
    assert not capacity.data_fits(10**8, used=0, mesh=mesh)


@pytest.mark.parametrize(("flags", "warned"), [("avx2 fma", True), ("avx2 avx512_bf16", False)])
def test_bfloat16_on_a_cpu_without_it_is_called_slow(tmp_path, caplog, flags, warned):
    (tmp_path / "cpuinfo").write_text(f"flags : {flags}")
    capacity.warn_if_bfloat16_is_slow(tmp_path / "cpuinfo")
    assert ("float32" in caplog.text) == warned
