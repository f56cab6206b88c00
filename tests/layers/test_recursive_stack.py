"""Stacks of the user's own blocks, in linen and NNX, against float64 NumPy."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

import multiverse_jax as mv
from tests import equations

X = np.random.default_rng(0).normal(size=(6, 4))
MAPS = np.random.default_rng(1).normal(size=(2, 4, 5, 3))
KEY = jax.random.key(0)
# NNX's own batch norm writes float64 statistics into float32.
pytestmark = pytest.mark.filterwarnings("ignore:scatter inputs")


class Block(nn.Module):
    """z + tanh(norm(z W))"""

    @nn.compact
    def __call__(self, z, train):
        change = nn.Dense(4, use_bias=False, name="dense")(z)
        change = nn.BatchNorm(not train, momentum=0.0, use_bias=False, use_scale=False)(change)
        self.sow("losses", "size", jnp.square(change).sum())
        return z + jnp.tanh(change)


class NNXBlock(nnx.Module):
    def __init__(self, features, *, rngs):
        self.dense = nnx.Linear(features, features, use_bias=False, rngs=rngs)
        self.norm = nnx.BatchNorm(
            features, momentum=0.0, use_bias=False, use_scale=False, rngs=rngs
        )

    def __call__(self, z, train):
        return z + jnp.tanh(self.norm(self.dense(z), use_running_average=not train))


class Linen:
    """A stack that keeps its variables between calls, as an NNX one does."""

    def __init__(self, **options):
        self.stack = mv.RecursiveStack(3, block=Block, **options)
        self.variables = self.stack.init(KEY, X, False)
        self.kernels = [block["dense"]["kernel"] for block in self.variables["params"].values()]

    def steps(self, x, train, layers=3):
        steps, changed = self.stack.clone(layers=layers).apply(
            self.variables, x, train, method="each_step", mutable=["batch_stats"] * train
        )
        self.variables |= changed
        return steps

    def last(self, x):
        return self.stack.apply(self.variables, x, train=False)


class NNX:
    def __init__(self, **options):
        self.stack = mv.nnx.RecursiveStack(4, 3, block=NNXBlock, rngs=nnx.Rngs(0), **options)
        self.kernels = [block.dense.kernel[...] for block in self.stack.blocks]

    def steps(self, x, train, layers=3):
        self.stack.layers = layers
        return self.stack.each_step(x, train)

    def last(self, x):
        return jax.jit(lambda x: self.stack(x, train=False))(x)


def by_numpy(x, kernels, inject, statistics=()):
    """Each step's output, and the statistics that it used: those given, or else the batch's."""
    z, outputs, used = x, [], []
    for step, kernel in enumerate(kernels):
        z = z + x if inject and step else z
        change = z @ np.asarray(kernel, np.float64)
        used.append(statistics[step] if statistics else (change.mean(0), change.var(0)))
        z = z + np.tanh((change - used[-1][0]) / np.sqrt(used[-1][1] + 1e-5))
        outputs.append(z)
    return outputs, used


@pytest.mark.parametrize("kind", [Linen, NNX])
@pytest.mark.parametrize(("tied", "inject"), [(True, False), (True, True), (False, True)])
def test_a_block_with_batch_norm_trains_and_predicts_as_in_numpy(float64, kind, tied, inject):
    stack = kind(tied=tied, inject=inject)
    assert len({kernel.tobytes() for kernel in stack.kernels}) == (1 if tied else 3)
    kernels = stack.kernels * 3 if tied else stack.kernels
    expected, statistics = by_numpy(X, kernels, inject)
    np.testing.assert_allclose(stack.steps(X, True), expected, atol=1e-10)

    # The running statistics are float32.
    expected, _ = by_numpy(2 * X, kernels, inject, statistics)
    np.testing.assert_allclose(stack.last(2 * X), expected[-1], atol=1e-5)
    np.testing.assert_allclose(stack.steps(2 * X, False), expected, atol=1e-5)


@pytest.mark.parametrize("kind", [Linen, NNX])
def test_steps_beyond_the_trained_depth_take_the_last_statistics(float64, kind):
    stack = kind()
    stack.steps(X, True)
    # Training at a lesser depth must leave the later steps' statistics alone.
    stack.steps(-3 * X, True, layers=1)
    _, (_, second, third) = by_numpy(X, stack.kernels * 3, False)
    _, (first,) = by_numpy(-3 * X, stack.kernels, False)
    expected, _ = by_numpy(X, stack.kernels * 5, False, [first, second, third, third, third])
    for layers in (2, 5):
        np.testing.assert_allclose(stack.steps(X, False, layers), expected[:layers], atol=1e-5)


def test_a_tied_blocks_gradient_is_that_of_numpys_function(float64):
    stack = Linen(inject=True)
    kernel, direction = np.asarray(stack.kernels[0], np.float64), X[:4]

    def loss(kernel):
        variables = stack.variables | {"params": {"blocks_0": {"dense": {"kernel": kernel}}}}
        return jnp.sin(stack.stack.apply(variables, X, True, mutable="batch_stats")[0]).sum()

    up, down = (
        np.sin(by_numpy(X, [kernel + step * direction] * 3, True)[0][-1]).sum()
        for step in (1e-6, -1e-6)
    )
    found = (jax.jit(jax.grad(loss))(kernel) * direction).sum()
    assert found == pytest.approx((up - down) / 2e-6, rel=1e-6)


@pytest.mark.parametrize("tied", [True, False])
def test_each_step_has_its_own_dropout_mask(tied):
    ones = jnp.ones((1, 4000))
    linen = mv.RecursiveStack(3, tied, block=lambda: nn.Dropout(0.5, deterministic=False))
    native = mv.nnx.RecursiveStack(
        0, 3, tied, block=lambda _, rngs: nnx.Dropout(0.5, rngs=rngs), rngs=nnx.Rngs(0)
    )
    for steps in linen.apply({}, ones, rngs=KEY, method="each_step"), native.each_step(ones):
        kept = [np.mean(z > 0) for z in steps]
        np.testing.assert_allclose(kept, [1 / 2, 1 / 4, 1 / 8], atol=0.03)


def test_a_tied_block_sows_at_every_step():
    stack = mv.RecursiveStack(3, block=Block)
    sown = stack.init(KEY, X, False)["losses"]["blocks_0"]["size"]
    assert len(set(map(float, sown))) == 3


class Sowing(nnx.BatchNorm):
    def __call__(self, z):
        self.sow(nnx.Intermediate, "sums", z.sum())
        return z + 1


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tied_nnx_block_sows_at_every_step_with_or_without_capture():
    stack, x = mv.nnx.RecursiveStack(4, 3, block=Sowing, rngs=nnx.Rngs(0)), jnp.zeros((1, 4))
    _, captured = nnx.capture(stack, nnx.Intermediate)(x)
    stack(x)
    for sown in captured, nnx.pop(stack, nnx.Intermediate):
        assert jax.tree.leaves(sown) == [0, 4, 8]


def test_untied_blocks_that_hold_other_modules_share_nothing():
    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return mv.RecursiveStack(2, False, block=lambda: nn.Sequential([nn.Dense(4), nn.relu]))(
                x
            )

    _, first, _, second = jax.tree.leaves(Net().init(KEY, X))
    assert not np.allclose(first, second)


@pytest.mark.parametrize("tied", [True, False])
def test_the_default_block_injects_and_gives_every_step(float64, tied):
    options = {"copies": 2, "kernel_init": nn.initializers.he_normal(), "inject": True}
    linen = mv.RecursiveStack(3, tied, convolution="reference", **options)
    native = mv.nnx.RecursiveStack(3, 3, tied, convolution="reference", rngs=nnx.Rngs(0), **options)
    kernel = np.asarray(jax.jit(linen.init)(KEY, MAPS)["params"]["kernel"], np.float64)
    params = {"kernel": kernel, "bias": kernel[..., 0, 0, 0, :]}
    nnx.update(native, params)
    z, expected = 0, []
    for step in range(3):
        at = 1 if tied else (step, 1)
        z = np.maximum(equations.convolve(z + MAPS, kernel[at]) + params["bias"][at], 0)
        expected.append(z)
    for stack in linen.bind({"params": params}), native:
        np.testing.assert_allclose(stack.each_step(MAPS, 1), expected, atol=1e-10)
        np.testing.assert_allclose(stack(MAPS, copy=1), z, atol=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"block": nn.Dense(4)}, "the class Dense, or a function that makes one"),
        ({"block": nn.LayerNorm, "copies": 2}, "no use for copies"),
        ({"block": nn.LayerNorm, "layers": 0}, "at least 1 layer"),
        ({"block": lambda: nn.Dense(1), "inject": True}, r"\(6, 4\) became \(6, 1\)"),
    ],
)
def test_a_stack_that_cannot_work_is_refused(options, message):
    with pytest.raises(mv.UserError, match=message):
        jax.eval_shape(mv.RecursiveStack(**{"layers": 2} | options).init, KEY, X)


def test_an_untied_stack_refuses_another_depth():
    stack = mv.nnx.RecursiveStack(3, 2, tied=False, rngs=nnx.Rngs(0))
    stack.layers = 3
    with pytest.raises(mv.UserError, match="weights for 2 layers, not 3"):
        stack.each_step(MAPS)
