import numpy as np
import pytest
import scipy.linalg

from multiverse_jax.errors import UserError
from multiverse_jax.evaluation.complexity import (
    LayerSize,
    bound_from_kernels,
    head_factor,
    hidden_layer_factor,
    multilayer_factor,
    ordinary_factor,
)

# d_0 to d_2 and c_1 to c_3 of a network with L = 3.
D = {0: 50, 1: 20, 2: 7}
C = {1: 0.5, 2: 1.5, 3: 3.0}


def orthogonal_kernel(copies, shape, norm):
    draws = np.random.default_rng(0).normal(size=(shape[-1], np.prod(shape[:-1]), copies))
    return norm * np.linalg.qr(draws).Q.T.reshape(copies, *shape)


def test_theorem_1_and_eq_14():
    head = LayerSize(D[2], C[3], copies=5)
    assert ordinary_factor(head) == pytest.approx(7**0.5 * 3)
    assert head_factor(head) == pytest.approx(7**0.5 * 3 / 5**0.5)


@pytest.mark.parametrize("lowest", [1, 2, 3])
def test_theorem_2(lowest):
    span = range(lowest, 4)
    layers = [LayerSize(D[j - 1], C[j], 5 if j == lowest else 1) for j in span]
    printed = 2 ** (3 - lowest + 1) * np.prod([D[j - 1] ** 0.5 * C[j] for j in span]) / 5**0.5
    assert hidden_layer_factor(layers) == pytest.approx(printed)


@pytest.mark.parametrize("p", [1, 2, 3])
def test_theorem_3(p):
    layers = [LayerSize(D[j - 1], C[j], 5) for j in (1, 2, 3)][-p:]
    product = np.prod([D[3 - j] ** 0.5 * C[3 - j + 1] for j in range(1, p + 1)])
    assert multilayer_factor(layers) == pytest.approx(2 ** (p - 1) * product / 5 ** (p / 2))


def test_theorem_2_holds_for_averaged_weights_but_not_for_averaged_paths():
    # The inputs are the unit vectors, so a coordinate of theirs has complexity 1 / images. The one
    # hidden unit has Hadamard rows as its copies, placed on inputs whose sign is +1.
    images, copies = 1200, 512
    bound = hidden_layer_factor([LayerSize(images, 1.0, copies), LayerSize(1, 1.0)]) / images
    for signs in np.random.default_rng(0).choice([-1, 1], (3, images)):
        weights = np.zeros((copies, images))
        weights[:, np.flatnonzero(signs > 0)[:copies]] = scipy.linalg.hadamard(copies) / copies**0.5
        assert np.mean(signs * weights.mean(axis=0).clip(min=0)) < bound
        assert np.mean(signs * weights.clip(min=0).mean(axis=0)) > 1.8 * bound


def test_a_convolution_is_measured_by_its_fan_in_and_longest_filter():
    kernel = np.random.default_rng(1).normal(size=(2, 3, 3, 4, 5))
    size = LayerSize.of(kernel)
    longest = max(np.sqrt(np.sum(kernel[t, ..., j] ** 2)) for t in range(2) for j in range(5))
    assert (size.fan_in, size.norm, size.copies) == (36, pytest.approx(longest), 2)


def test_orthogonal_copies_gain_nothing_over_their_average_at_measured_norms():
    kernels = [
        orthogonal_kernel(1, (5, 5, 3, 4), norm=9),
        orthogonal_kernel(2, (3, 3, 4, 16), norm=2),
        orthogonal_kernel(1, (16, 9), norm=3),
        orthogonal_kernel(2, (9, 10), norm=5),
    ]
    bound = bound_from_kernels(kernels)
    assert bound.layers == 3
    assert bound.multiverse == pytest.approx(2**2 * (6 * 2) * (4 * 3) * (3 * 5) / 2)
    assert bound.averaged == pytest.approx(bound.multiverse)


def test_merged_copies_show_as_a_larger_averaged_factor():
    bound = bound_from_kernels([orthogonal_kernel(1, (9, 2), norm=2).repeat(4, axis=0)])
    assert (bound.multiverse, bound.averaged) == pytest.approx((3, 6))


def test_an_ordinary_network_is_measured_at_its_head():
    bound = bound_from_kernels([np.ones((1, 7, 4)), orthogonal_kernel(1, (4, 3), norm=5)])
    assert (bound.multiverse, bound.averaged, bound.layers) == pytest.approx((10, 10, 1))


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (LayerSize, (3, 1.0, 4), "fan-in of 3"),
        (LayerSize, (3, np.nan), "column norm"),
        (LayerSize.of, (np.eye(3),), "first axis"),
        (bound_from_kernels, ([],), "at least one layer"),
        (bound_from_kernels, ([np.full((1, 2, 2), np.inf)],), "infinity"),
        (hidden_layer_factor, ([LayerSize(4, 1.0, 2)] * 2,), "lowest layer only"),
    ],
)
def test_bad_input_is_refused(function, arguments, message):
    with pytest.raises(UserError, match=message):
        function(*arguments)
