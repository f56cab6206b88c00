import jax
import numpy as np

from multiverse_jax.layers.batch import BatchNorm
from multiverse_jax.layers.initializers import centred_normal


def test_batch_norm_keeps_statistics_for_each_copy():
    x = np.random.default_rng(0).normal(size=(6, 2, 2, 3)).astype(np.float32)
    expected = (x - x.mean((0, 1, 2))) / x.std((0, 1, 2))
    norm, outputs = BatchNorm(copies=2, momentum=0.0), [x + 3, 2 * x - 1]
    variables = norm.init(jax.random.key(0), x, train=False)
    for copy, output in enumerate(outputs):
        found, changed = norm.apply(variables, output, True, copy, mutable="batch_stats")
        variables |= changed
        np.testing.assert_allclose(found, expected, atol=1e-4)
    for copy, output in [*enumerate(outputs), (None, np.mean(outputs, axis=0))]:
        np.testing.assert_allclose(norm.apply(variables, output, False, copy), expected, atol=1e-4)


def test_centred_filters_ignore_a_shared_mean():
    kernel = np.asarray(centred_normal(2.0)(jax.random.key(0), (3, 3, 20, 50)))
    np.testing.assert_allclose(kernel.sum((0, 1, 2)), 0, atol=1e-5)
    np.testing.assert_allclose(kernel.var(), 2 / 180, rtol=0.05)
