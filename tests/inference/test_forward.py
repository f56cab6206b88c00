"""Batches give the same outputs in the same order, on threads or on the devices of a mesh."""

import threading

import jax
import numpy as np
import pytest

from multiverse_jax.data.preprocessing import Preprocessing
from multiverse_jax.inference import forward
from multiverse_jax.models.classifier import Classifier
from multiverse_jax.models.plain import SmallConvNet

CLASSIFIER = Classifier(SmallConvNet(), num_classes=2)
IMAGES = np.random.default_rng(0).integers(0, 256, (150, 64, 64, 1), np.uint8)


def scaled_sums(module, x, path):
    return x.sum(axis=(1, 2, 3)) * module.variables["params"]["scale"]


def batches(images, method=scaled_sums):
    variables = {"params": {"scale": np.float32(3)}}
    return forward.forward_batches(
        CLASSIFIER, Preprocessing(64, 64, 1), variables, images, {}, method
    )


def assert_in_order(count):
    found = np.concatenate(list(batches(IMAGES[:count])))
    np.testing.assert_allclose(found, 3 * (IMAGES[:count] / 255).sum(axis=(1, 2, 3)), rtol=1e-5)


@pytest.mark.parametrize("cores", [1, 3])
@pytest.mark.parametrize("count", [0, 1, 8, 9, 24, 150])
def test_each_image_comes_back_once_and_in_order(count, cores, monkeypatch):
    monkeypatch.setattr(forward, "_cpu_threads", lambda: cores)
    assert_in_order(count)


def test_an_accelerator_splits_each_batch_over_its_devices(monkeypatch):
    class Accelerator:
        platform = "gpu"

    meshes, batch_mesh = [], forward.batch_mesh

    def mesh_of(size, devices):
        meshes.append(batch_mesh(size, jax.devices()[: len(devices)]))
        return meshes[-1]

    monkeypatch.setattr(forward, "local_devices", lambda: [Accelerator()] * 2)
    monkeypatch.setattr(forward, "batch_mesh", mesh_of)
    monkeypatch.setattr(forward, "LARGEST_BATCH", 32)
    assert_in_order(150)
    assert [mesh.size for mesh in meshes] == [2]


def test_the_network_is_traced_once_in_the_callers_thread(monkeypatch):
    monkeypatch.setattr(forward, "_cpu_threads", lambda: 3)
    tracers = []

    def method(*arguments):
        tracers.append(threading.current_thread())
        return scaled_sums(*arguments)

    assert len(list(batches(IMAGES, method))) > 6
    assert tracers == [threading.current_thread()]
