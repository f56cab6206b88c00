import chex
import jax
import numpy as np
import pytest

import multiverse_jax as mv
from multiverse_jax.models.classifier import count_params
from tests import equations
from tests.small_problem import make_problem


def loss_and_gradients(problem, params):
    def loss(params):
        logits = problem.model.apply({"params": params}, problem.images)[None]
        return mv.multiverse_loss(logits, problem.labels), logits[0]

    (value, logits), gradients = jax.jit(jax.value_and_grad(loss, has_aux=True))(params)
    return logits, value, gradients


@pytest.mark.parametrize(
    ("overrides", "shape"),
    [
        ({"model.tied": True}, (32, 32, 3)),
        ({"model.tied": False, "train.convolution": "reference"}, (12, 12, 3)),
        ({"model.tied": False, "model.stem_size": 5, "model.pool_size": 3}, (10, 14, 1)),
    ],
)
def test_forward_pass_and_gradients_match_numpy(float64, overrides, shape):
    problem = make_problem(overrides, shape)
    pool = problem.config.model.pool_size
    expected = equations.classifier_gradients(
        problem.params, problem.images, problem.labels, 3, pool, path=(0, 0, 0)
    )
    chex.assert_trees_all_close(loss_and_gradients(problem, problem.params), expected, atol=1e-10)


def test_tied_gradient_is_the_sum_of_the_untied_ones(float64):
    tied, untied = make_problem({"model.tied": True}), make_problem({"model.tied": False})
    trunk = tied.params["trunk"]
    repeated = jax.tree.map(lambda weights: np.stack([weights] * 3), trunk["stack"])

    *_, of_tied = loss_and_gradients(tied, tied.params)
    *_, of_untied = loss_and_gradients(untied, tied.params | {"trunk": trunk | {"stack": repeated}})

    summed = jax.tree.map(lambda gradient: gradient.sum(0), of_untied["trunk"]["stack"])
    chex.assert_trees_all_close(of_tied["trunk"]["stack"], summed, atol=1e-12)


@pytest.mark.parametrize(
    ("name", "maps", "count"), [("untied", 71, 195_473), ("tied", 108, 195_058)]
)
def test_matched_pair_of_section_3_2_3(name, maps, count):
    config = mv.load_config(f"cifar10_{name}", {"model.maps": maps, "model.layers": 3})
    model = mv.build_model(config, 10)
    state = jax.eval_shape(lambda: mv.create_state(config, model, (32, 32, 3), 1))
    assert count_params(state.params, model.copies) == count


@pytest.mark.parametrize(("name", "std"), [("cifar10_tied:paper", 0.1), ("svhn_untied", 0.001)])
def test_initial_weights_are_the_papers(name, std):
    config = mv.load_config(name, {"model.maps": 16})
    trunk = mv.create_state(config, mv.build_model(config, 10), (8, 8, 3), 1).params["trunk"]
    assert trunk["stem"]["kernel"].shape == (1, 8, 8, 3, 16)
    assert trunk["stem"]["kernel"].std() == pytest.approx(std, rel=0.05)
    x = np.random.default_rng(0).normal(size=(1, 3, 3, 16))
    for kernel in np.reshape(trunk["stack"]["kernel"], (-1, 3, 3, 16, 16)):
        np.testing.assert_array_equal(equations.convolve(x, kernel), x)


def test_untied_gaussian_layers_start_different():
    trunk = mv.RecursiveConvNet(maps=16, layers=2, tied=False, stack_init="gaussian")
    variables = jax.jit(trunk.init)(jax.random.key(0), np.ones((1, 8, 8, 3)))
    first, second = np.asarray(variables["params"]["stack"]["kernel"]).reshape(2, -1)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
    assert first.std() == pytest.approx((2 / (9 * 16)) ** 0.5, rel=0.1)


def test_gradient_is_finite_where_all_maps_are_off():
    problem = make_problem(dtype="float32")
    problem.params["trunk"]["stack"]["bias"][:] = -1e3
    logits, _, gradients = loss_and_gradients(problem, problem.params)
    np.testing.assert_allclose(logits, np.tile(problem.params["head"]["bias"], (4, 1)))
    chex.assert_tree_all_finite(gradients)


@pytest.mark.parametrize("copies", [2, {"stak": 2}])
def test_copies_that_name_no_layer_are_refused(copies):
    with pytest.raises(mv.UserError, match="stem, stack"):
        mv.RecursiveConvNet(8, 3, False, copies=copies)


def test_a_path_that_names_no_layer_is_refused():
    trunk = mv.RecursiveConvNet(8, 3, copies={"stack": 2})
    with pytest.raises(mv.UserError, match=r"stak.*stem, stack"):
        trunk.init(jax.random.key(0), np.ones((1, 32, 32, 3), np.float32), path={"stak": 1})
