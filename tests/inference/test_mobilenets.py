"""Random weights in timm's layout, against NumPy MobileNets with PyTorch's conventions."""

import functools
import json

import jax
import numpy as np
import pytest
import safetensors.numpy

import multiverse_jax as mv
from multiverse_jax.inference.loading import without_top
from multiverse_jax.models.classifier import variable_shapes
from tests.inference.test_pretrained import Reference, windows

X = np.random.default_rng(1).normal(size=(2, 3, 40, 70))


def relu(x):
    return np.maximum(x, 0)


def hard_sigmoid(x):
    return np.clip(x / 6 + 0.5, 0, 1)


def hard_swish(x):
    return x * hard_sigmoid(x)


class Mobile(Reference):
    def depthwise(self, x, conv, norm, size, stride):
        kernel = self.tensor(f"{conv}.weight", (x.shape[1], 1, size, size), spread=2 / size)
        y = np.einsum("nchwij,cij->nhwc", windows(x, size, stride, 0), kernel[:, 0])
        return self.normalised(y, norm)

    def on_means(self, x, name, filters):
        kernel = self.tensor(f"{name}.weight", (filters, x.shape[1], 1, 1), spread=0.3)[:, :, 0, 0]
        y = x.mean(axis=(2, 3)) @ kernel.T + self.tensor(f"{name}.bias", filters)
        return y[:, :, None, None]

    def v3(self, x):
        """Table 2 of Howard et al.: each block's size, expansion, squeezed width and maps."""
        stages = [
            [(3, 16, 8, 16)],
            [(3, 72, 0, 24), (3, 88, 0, 24)],
            [(5, 96, 24, 40), *[(5, 240, 64, 40)] * 2],
            [(5, 120, 32, 48), (5, 144, 40, 48)],
            [(5, 288, 72, 96), *[(5, 576, 144, 96)] * 2],
        ]
        x = hard_swish(self.layer(x, "conv_stem", "bn1", 16, 3, 2))
        for stage, blocks in enumerate(stages):
            activate = relu if stage < 2 else hard_swish
            for place, (size, wide, squeezed, maps) in enumerate(blocks):
                at, z, stride = f"blocks.{stage}.{place}.", x, 1 if place or stage == 3 else 2
                norms = iter([at + "bn1", at + "bn2", at + "bn3"])
                if stage:
                    z = activate(self.layer(z, at + "conv_pw", next(norms), wide, 1, 1))
                z = activate(self.depthwise(z, at + "conv_dw", next(norms), size, stride))
                if squeezed:
                    few = relu(self.on_means(z, at + "se.conv_reduce", squeezed))
                    z = z * hard_sigmoid(self.on_means(few, at + "se.conv_expand", wide))
                z = self.layer(
                    z, at + ("conv_pwl" if stage else "conv_pw"), next(norms), maps, 1, 1
                )
                x = x + z if place else z
        x = hard_swish(self.layer(x, "blocks.5.0.conv", "blocks.5.0.bn1", 576, 1, 1))
        return hard_swish(self.on_means(x, "conv_head", 1024))

    def v4(self, x):
        """Each block's two depthwise sizes, and its expansion."""
        stages = {
            (2, 96): [(5, 5, 3), *[(0, 3, 2)] * 4, (3, 0, 4)],
            (3, 128): [(3, 3, 6), (5, 5, 4), (0, 5, 4), (0, 5, 3), (0, 3, 4), (0, 3, 4)],
        }
        x = relu(self.layer(x, "conv_stem", "bn1", 32, 3, 2))
        early = {"0.0": (32, 3, 2), "0.1": (32, 1, 1), "1.0": (96, 3, 2), "1.1": (64, 1, 1)}
        for name, shape in early.items():
            x = relu(self.layer(x, f"blocks.{name}.conv", f"blocks.{name}.bn1", *shape))

        def names(block, part):
            return f"{block}.{part}.conv", f"{block}.{part}.bn"

        for (stage, maps), blocks in stages.items():
            for place, (first, middle, expansion) in enumerate(blocks):
                at = f"blocks.{stage}.{place}"
                z = self.depthwise(x, *names(at, "dw_start"), first, 1) if first else x
                z = relu(self.layer(z, *names(at, "pw_exp"), expansion * x.shape[1], 1, 1))
                if middle:
                    z = relu(self.depthwise(z, *names(at, "dw_mid"), middle, 1 if place else 2))
                z = self.layer(z, *names(at, "pw_proj"), maps, 1, 1)
                x = x + z if place else z
        x = relu(self.layer(x, "blocks.4.0.conv", "blocks.4.0.bn1", 960, 1, 1))
        means = x.mean(axis=(2, 3), keepdims=True)
        return relu(self.layer(means, "conv_head", "norm_head", 1280, 1, 1))


@functools.cache
def drawn(version):
    reference = Mobile()
    features = getattr(reference, version)(X)[:, :, 0, 0]
    logits = features @ reference.tensor("classifier.weight", (5, features.shape[1])).T
    logits += reference.tensor("classifier.bias", 5)
    return reference.tensors, logits


def saved(folder, version, **description):
    if description:
        (folder / "config.json").write_text(json.dumps(description))
    safetensors.numpy.save_file(drawn(version)[0], folder / "model.safetensors")
    return folder / "model.safetensors"


@pytest.mark.parametrize(("version", "trunk_size"), [("v3", 927_008), ("v4", 1_261_664)])
def test_logits_match_numpy_and_the_top_comes_off(version, trunk_size, tmp_path):
    model = mv.load(saved(tmp_path, version), convolution="reference")
    found = jax.jit(model.classifier.apply)(model.variables, X.transpose(0, 2, 3, 1).astype("f4"))
    np.testing.assert_allclose(found, drawn(version)[1], rtol=1e-3, atol=1e-4)

    base = without_top(model)
    assert sum(leaf.size for leaf in jax.tree.leaves(base.params["trunk"])) == trunk_size
    for kind, shapes in variable_shapes(base.classifier, (8, 8, 3)).items():
        assert shapes["trunk"].keys() == base.variables[kind]["trunk"].keys()


def test_a_cpu_takes_images_one_by_one_through_the_early_stages_to_the_same_logits(tmp_path):
    model, images = mv.load(saved(tmp_path, "v4")), X.transpose(0, 2, 3, 1).astype("f4")
    traced = jax.jit(model.classifier.apply).trace(model.variables, images)
    assert any(step.primitive.name == "scan" for step in traced.jaxpr.eqns)
    found = traced.lower().compile()(model.variables, images)
    np.testing.assert_allclose(found, drawn("v4")[1], rtol=1e-3, atol=1e-4)


def test_the_input_is_that_of_timms_description(tmp_path):
    trained = {"input_size": [3, 256, 256], "mean": [0.5] * 3, "std": [0.25] * 3}
    file = saved(tmp_path, "v4", architecture="mobilenetv4_conv_small", pretrained_cfg=trained)
    found = mv.load(file).preprocessing
    assert (found.image_shape, found.mean, found.std) == ((256, 256, 3), (0.5,) * 3, (0.25,) * 3)


def test_another_architecture_with_the_same_tensors_is_refused_by_name(tmp_path):
    with pytest.raises(mv.UserError, match="holds 'tf_mobilenetv3_small_100', which cannot"):
        mv.load(saved(tmp_path, "v3", architecture="tf_mobilenetv3_small_100"))


@pytest.mark.parametrize("tensor", ["blocks.6.0.conv.weight", "conv_stem.weight"])
def test_a_further_layer_or_another_width_is_refused(tensor, tmp_path):
    tensors = drawn("v3")[0] | {tensor: np.ones((8, 3, 3, 3), "f4")}
    safetensors.numpy.save_file(tensors, tmp_path / "other")
    with pytest.raises(mv.UserError, match="cannot be imported"):
        mv.load(tmp_path / "other")
