"""Random weights in timm's layout, against a NumPy ResNet-18 with PyTorch's conventions."""

import sys

import huggingface_hub
import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.lib.stride_tricks import sliding_window_view

import multiverse_jax as mv


class Reference:
    """Draws each tensor when the forward pass first needs it. Maps are (N, C, H, W)."""

    def __init__(self):
        self.random, self.tensors = np.random.default_rng(0), {}

    def tensor(self, name, shape, centre=0.0, spread=0.1):
        self.tensors[name] = centre + spread * (2 * self.random.random(shape, "f4") - 1)
        return self.tensors[name].astype(float)

    def layer(self, x, conv, norm, filters, size, stride):
        shape = (filters, x.shape[1], size, size)
        kernel = self.tensor(f"{conv}.weight", shape, spread=2 / x.shape[1] ** 0.5 / size)
        y = np.tensordot(windows(x, size, stride, 0), kernel, [(1, 4, 5), (1, 2, 3)])
        return self.normalised(y, norm)

    def normalised(self, y, norm):
        """From (N, H, W, C)."""
        filters = y.shape[-1]
        y -= self.tensor(f"{norm}.running_mean", filters)
        y /= np.sqrt(self.tensor(f"{norm}.running_var", filters, 1, 0.5) + 1e-5)
        y = y * self.tensor(f"{norm}.weight", filters, 1) + self.tensor(f"{norm}.bias", filters)
        return y.transpose(0, 3, 1, 2)

    def features(self, x):
        x = np.maximum(0, self.layer(x, "conv1", "bn1", 64, 7, 2))
        x = windows(x, 3, 2, -np.inf).max(axis=(4, 5))
        for stage, index in np.ndindex(4, 2):
            name, filters = f"layer{stage + 1}.{index}", 64 << stage
            stride = 1 if filters == x.shape[1] else 2
            y = np.maximum(0, self.layer(x, f"{name}.conv1", f"{name}.bn1", filters, 3, stride))
            y = self.layer(y, f"{name}.conv2", f"{name}.bn2", filters, 3, 1)
            if stride == 2:
                x = self.layer(x, f"{name}.downsample.0", f"{name}.downsample.1", filters, 1, 2)
            x = np.maximum(0, x + y)
        return x.mean(axis=(2, 3))


def windows(x, size, stride, fill):
    padded = np.pad(x, [(0, 0)] * 2 + [(size // 2, size // 2)] * 2, constant_values=fill)
    return sliding_window_view(padded, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


def test_features_and_logits_match_numpy(tmp_path):
    reference, x = Reference(), np.random.default_rng(1).normal(size=(2, 3, 40, 36))
    features = reference.features(x)
    logits = features @ reference.tensor("fc.weight", (5, 512)).T + reference.tensor("fc.bias", 5)
    safetensors.numpy.save_file(reference.tensors, tmp_path / "model.safetensors")

    model = mv.load(tmp_path / "model.safetensors", convolution="reference")
    images = x.transpose(0, 2, 3, 1).astype("f4")
    both = model.classifier.apply
    found = jax.jit(lambda v: (both(v, images, method="embed"), both(v, images)))(model.variables)
    np.testing.assert_allclose(found[0], features, rtol=1e-3, atol=1e-4)
    np.testing.assert_allclose(found[1], logits, rtol=1e-3, atol=1e-3)


def test_another_network_is_refused(tmp_path):
    safetensors.numpy.save_file({"layer1.0.conv1.weight": np.ones(3)}, tmp_path / "other")
    with pytest.raises(mv.UserError, match=r"another network.*lacks .fc.bias.*ResNet-18"):
        mv.load(tmp_path / "other")


def test_a_failed_download_and_a_missing_extra_name_the_remedy(monkeypatch):
    def fail(*_, **__):
        raise OSError("No route\nto host")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fail)
    with pytest.raises(mv.UserError, match=r"No route\n.*finetune.model=FILE"):
        mv.load("hf:someone/resnet18")
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(mv.UserError, match="pretrained extra"):
        mv.load("hf:someone/resnet18")
