import itertools

import chex
import jax
import numpy as np
import optax
import pytest

import multiverse_jax as mv
from multiverse_jax.training.step import draw_path
from tests import equations
from tests.small_problem import make_problem


def gradients_along(problem, params, path):
    return equations.classifier_gradients(params, problem.images, problem.labels, 3, 4, path)[1:]


def test_momentum_updates_are_those_of_eigen_section_2_1(float64):
    """The paper's rate of 0.001 applies to the sum over its batch of 128."""
    problem = make_problem(shape=(8, 8, 3), batch=128)
    state, step = problem.state(), jax.jit(problem.train_step())
    params, velocity = problem.params, jax.tree.map(np.zeros_like, problem.params)
    for _ in range(2):
        loss, mean_gradient = gradients_along(problem, params, (0, 0, 0))
        velocity = jax.tree.map(lambda v, g: 0.9 * v + 128 * g, velocity, mean_gradient)
        params = jax.tree.map(lambda w, v: w - 1e-3 * v, params, velocity)

        state, metrics = step(state, problem.batch)

        assert metrics["loss"] == pytest.approx(loss, abs=1e-10)
        chex.assert_trees_all_close(state.params, params, atol=1e-10)


def test_head_copies_follow_eq_3_with_section_vi(float64):
    """The paper's form: sum the k objectives, and divide the rate of the lower layers by k."""
    settings = {"multiverse.copies": 3, "multiverse.penalty": 0.01, "train.weight_decay": 0.05}
    problem = make_problem(settings | {"multiverse.divide_decay": "all"})
    params = problem.params
    losses, gradients = zip(
        *(gradients_along(problem, params, (0, 0, t)) for t in range(3)), strict=True
    )
    summed = jax.tree.map(lambda *each: sum(each), *gradients)
    overlap, d_overlap = equations.penalty(params["head"]["kernel"])
    summed["head"]["kernel"] += 3 * 0.01 * d_overlap

    def descend(path, weights, gradient):
        rate = 0.128 if path[0].key == "head" else 0.128 / 3
        return weights - rate * (gradient + 0.05 * weights * (path[-1].key == "kernel"))

    state, metrics = jax.jit(problem.train_step())(problem.state(), problem.batch)

    chex.assert_trees_all_close(
        state.params, jax.tree.map_with_path(descend, params, summed), atol=1e-10
    )
    assert (metrics["loss"], metrics["penalty"]) == pytest.approx((np.mean(losses), overlap))


@pytest.mark.parametrize("tied", [True, False])
def test_hidden_copies_follow_eq_6_on_one_path_without_recompiling(float64, tied):
    settings = {"multiverse.copies": 3, "multiverse.at": "stem,stack", "multiverse.penalty": 0.01}
    problem = make_problem(settings | {"model.tied": tied})
    params, start, paths = problem.params, problem.state(), set()
    step = jax.jit(chex.assert_max_traces(problem.train_step(), n=1))
    chex.clear_trace_counter()
    for number in range(6):
        state, _ = step(start.replace(step=start.step + number), problem.batch)

        # Biases are outside the penalty, so only the sampled copy's bias moves.
        moved = jax.tree.map(np.not_equal, state.params["trunk"], params["trunk"])
        (stem,), (stack,) = (np.unique(moved[n]["bias"].nonzero()[-2]) for n in ("stem", "stack"))
        paths.add((stem, stack))
        _, gradients = gradients_along(problem, params, (stem, stack, 0))
        for layer, copy in {"stem": stem, "stack": stack}.items():
            kernel = params["trunk"][layer]["kernel"]
            by_depth = [
                equations.penalty(w, copy)[1] for w in kernel.reshape(-1, *kernel.shape[-5:])
            ]
            gradients["trunk"][layer]["kernel"] += 0.01 * np.reshape(by_depth, kernel.shape)
        expected = jax.tree.map(lambda w, g: w - 0.128 * g, params, gradients)
        chex.assert_trees_all_close(state.params, expected, atol=1e-10)
    assert len(paths) > 2


def test_paths_are_uniform():
    keys = jax.random.split(jax.random.key(0), 6000)
    paths = jax.jit(jax.vmap(lambda key: draw_path(key, {"a": 2, "b": 3})))(keys)
    for a, b in itertools.product(range(2), range(3)):
        assert np.sum((paths["a"] == a) & (paths["b"] == b)) == pytest.approx(1000, abs=100)


def test_bfloat16_computes_in_bfloat16_and_keeps_float32_weights():
    exact = make_problem(dtype="float32")
    rounded = make_problem({"train.precision": "bfloat16"}, dtype="float32")
    rounded.model = mv.build_model(rounded.config, 3)
    (state, metrics), (exact_state, exact_metrics) = (
        jax.jit(problem.train_step())(problem.state(), problem.batch)
        for problem in (rounded, exact)
    )
    assert 0 < abs(metrics["loss"] - exact_metrics["loss"]) < 0.02
    chex.assert_trees_all_equal_dtypes(state, exact_state)
    chex.assert_trees_all_close(state.params, exact_state.params, atol=0.05)


def test_raw_pixels_are_refused():
    problem = make_problem(dtype="float32")
    batch = problem.batch | {"image": problem.images.astype(np.uint8)}
    with pytest.raises(mv.UserError, match="standardised"):
        problem.train_step()(problem.state(), batch)


def test_a_step_takes_its_optimiser_augmentation_and_loss():
    config = mv.make_config({"model.maps": 2, "model.layers": 1, "train.convolution": "reference"})
    model, optimizer = mv.build_model(config, 3), optax.sgd(0.5)
    state = mv.create_state(config, model, (4, 4, 1), 1, optimizer=optimizer)
    images = np.random.default_rng(0).normal(size=(2, 4, 4, 1)).astype(np.float32)
    soft = np.array([[0.7, 0.3, 0], [0, 0.2, 0.8]], np.float32)
    step = mv.make_train_step(
        config,
        model,
        1,
        optimizer=optimizer,
        augment=lambda key, batch: {"image": -batch["image"], "label": jax.numpy.asarray(soft)},
        loss=lambda logits, labels: 3 * mv.multiverse_loss(logits, labels),
    )
    after, metrics = jax.jit(step)(state, {"image": images, "label": np.zeros(2, int)})

    logits = np.asarray(jax.jit(model.apply)(state.variables, -images), np.float64)
    p = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    assert metrics["loss"] == pytest.approx(-3 * (soft * np.log(p)).sum(axis=1).mean(), rel=1e-5)
    assert metrics["error"] == np.mean(p.argmax(axis=1) != [0, 2])
    expected = -0.5 * 3 * (p - soft).mean(axis=0)
    np.testing.assert_allclose(after.params["head"]["bias"][0], expected, atol=1e-6)
