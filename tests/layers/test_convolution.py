"""Every convolution path against `lax.conv`, and the choice between them."""

import functools
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax.sharding import Mesh, PartitionSpec

from multiverse_jax import UserError
from multiverse_jax.layers.convolution import (
    choosing,
    convolve,
    convolve_halving,
    fastest_path,
    patches,
    tiles,
)
from multiverse_jax.layers.convolution.chunks import join_batch, split_batch
from multiverse_jax.layers.convolution.direct import FEW_PIXELS, direct, pointwise, reference
from multiverse_jax.layers.convolution.patches import pooled_patches
from multiverse_jax.layers.convolution.tall_filters import is_tall
from multiverse_jax.layers.convolution.tiles import winograd_tiles
from multiverse_jax.layers.convolution.toom_cook import transforms
from multiverse_jax.layers.convolution.unfolded import unfolded
from multiverse_jax.layers.convolution.winograd import winograd
from tests import equations

# Each path and the kernel sides that it takes.
PATHS = {
    direct: range(1, 5),
    pointwise: [1],
    pooled_patches: range(1, 9),
    unfolded: range(1, 6),
    winograd: [3, 5],
    winograd_tiles: [3, 5],
}
each_path = pytest.mark.parametrize("path", PATHS, ids=lambda path: path.__name__)
each_tuned_path = pytest.mark.parametrize(
    "path", [pooled_patches, unfolded, winograd, winograd_tiles], ids=lambda path: path.__name__
)


@pytest.fixture(autouse=True, scope="module")
def small_chunks():
    """Tiny batches then take several chunks, some of them padded."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(patches, "CHUNK_VALUES", 4000)
        patch.setattr(patches, "WINDOWS_PER_PASS", 4)
        patch.setattr(tiles, "CHUNK_TILES", 15)
        patch.setattr(sys.modules[unfolded.__module__], "CHUNK_VALUES", 1500)
        patch.setattr(sys.modules[winograd.__module__], "CHUNK_PIXELS", 150)
        yield
    jax.clear_caches()


def draw(*shapes, dtype=np.float64):
    random = np.random.default_rng(0)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def typical(path, dtype=np.float64):
    side = min(PATHS[path], key=lambda side: abs(side - 3))
    return draw((6, 7, 9, 3), (side, side, 3, 4), dtype=dtype)


def with_gradients(path, pool):
    def results(x, kernel):
        y, transposed = jax.vjp(lambda x, kernel: path(x, kernel, pool), x, kernel)
        weights = np.cos(np.arange(y[0].size)).reshape(y.shape[1:]).astype(y.dtype)
        return y, *transposed(jnp.zeros_like(y) + weights[None])

    return results


def assert_close(actual, expected, tolerance):
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        ours, theirs = np.asarray(ours, float), np.asarray(theirs, float)
        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)


@each_path
@settings(max_examples=3)
@given(st.integers(0, 2**32 - 1))
def test_outputs_and_gradients_match_at_any_shape(path, seed):
    # Sizes come from a seed, since hypothesis spends its first examples on the smallest ones.
    random = np.random.default_rng(seed)
    pool, count, channels, maps = (int(random.integers(1, top)) for top in (5, 8, 5, 7))
    image, sides = random.integers(pool, 14, 2), random.choice(PATHS[path], 2)
    x, kernel = draw((count, *image, channels), (*sides, channels, maps))
    with jax.enable_x64():
        ours, theirs = (jax.jit(with_gradients(p, pool))(x, kernel) for p in (path, reference))
    assert_close(ours, theirs, 1e-12)


@pytest.mark.parametrize(
    ("image", "filters"), [((8, 8), (8, 8)), ((13, 10), (4, 3)), ((7, 17), (12, 2))]
)
def test_tall_filters_match_in_bands(image, filters, float64):
    arrays = draw((5, *image, 3), (*filters, 3, 6))
    assert is_tall(arrays[1], 4)
    ours, theirs = (jax.jit(with_gradients(p, 4))(*arrays) for p in (pooled_patches, reference))
    assert_close(ours, theirs, 1e-12)


@pytest.mark.parametrize(("maps", "pool"), [(32, 2), (33, 1), (33, 2), (33, 3), (33, 4)])
def test_tiles_match_where_no_gradient_is_taken(maps, pool, float64):
    arrays = draw((3, 9, 14, 32), (3, 3, 32, maps))
    assert_close([winograd_tiles(*arrays, pool)], [reference(*arrays, pool)], 1e-12)


@pytest.mark.parametrize(("side", "channels"), [(3, 3), (3, 5), (7, 2), (1, 4)])
def test_halving_matches_an_evenly_padded_convolution(side, channels, float64):
    def halving(convolution):
        return with_gradients(lambda x, kernel, _: convolve_halving(x, kernel, convolution), 1)

    arrays = draw((5, 9, 12, channels), (side, side, channels, 6))
    ours, theirs = (jax.jit(halving(name))(*arrays) for name in ("auto", "reference"))
    assert_close(ours, theirs, 1e-12)
    windows = equations.windows(arrays[0], side)[:, ::2, ::2]
    assert_close(ours[:1], [np.einsum("nhwijc,ijcm->nhwm", windows, arrays[1])], 1e-12)


@pytest.mark.parametrize(("pixels", "maps"), [(7, 2), (7, 5), (FEW_PIXELS + 1, 5)])
def test_a_pointwise_layers_derivatives_match_numpy(pixels, maps, float64):
    x, kernel, weights = draw((1, 1, pixels, 3), (1, 1, 3, maps), (1, 1, pixels, maps))
    layer = functools.partial(pointwise, pool=1)
    y, transposed = jax.vjp(layer, x, kernel)
    expected = x @ kernel, weights @ kernel.swapaxes(2, 3), x.swapaxes(2, 3) @ weights
    assert_close([y, *transposed(weights)], expected, 1e-12)
    assert_close(jax.jvp(layer, (x, kernel), (x, 2 * kernel)), [x @ kernel, 3 * x @ kernel], 1e-12)


@each_path
def test_float32_is_within_rounding(path):
    arrays = typical(path, np.float32)
    ours, theirs = (jax.jit(with_gradients(p, 2))(*arrays) for p in (path, reference))
    assert_close(ours, theirs, 1e-5)


@each_path
@pytest.mark.parametrize("pool", [1, 2])
def test_with_xlas_optimisations_on_as_users_have_them(path, pool, optimised):
    arrays = typical(path, np.float32)
    ours, theirs = (jax.jit(with_gradients(p, pool))(*arrays) for p in (path, reference))
    assert_close(ours, theirs, 1e-5)


@each_tuned_path
def test_bfloat16_rounds_only_the_results(path):
    arrays = typical(path, jnp.bfloat16)
    exact = jax.jit(with_gradients(reference, 2))(*(a.astype(np.float32) for a in arrays))
    rounded = [array.astype(jnp.bfloat16) for array in exact]
    assert_close(jax.jit(with_gradients(path, 2))(*arrays), rounded, 2**-7)


@each_tuned_path
def test_a_flat_image_counts_each_window_once(path):
    _, kernel = typical(path, np.float32)
    # With a positive kernel, no window's maximum is at the zero padding.
    x, kernel = np.ones((2, 8, 8, 3), np.float32), np.abs(kernel)
    gradient = jax.jit(jax.grad(lambda kernel: path(x, kernel, 4).sum()))(kernel)
    np.testing.assert_allclose(gradient, 2 * 2 * 2, rtol=1e-5)


@each_tuned_path
def test_vmap_over_kernels_inside_shard_map(path, float64):
    x, kernel = typical(path)
    kernels = np.stack([kernel, 1 - kernel])

    def gradients(path):
        each = jax.vmap(lambda x, kernel: path(x, kernel, 2), in_axes=(None, 0))
        return jax.grad(lambda x, kernels: jnp.sin(each(x, kernels)).sum(), argnums=(0, 1))

    specs = (PartitionSpec("batch"), PartitionSpec())
    mesh = Mesh(jax.devices(), "batch")
    split = jax.shard_map(gradients(path), mesh=mesh, in_specs=specs, out_specs=specs)
    assert_close(jax.jit(split)(x, kernels), jax.jit(gradients(reference))(x, kernels), 1e-12)


@given(st.integers(1, 40), st.sampled_from([3, 5]))
def test_transforms_give_a_same_correlation(size, taps):
    x, kernel = draw(size, taps)
    matrices = transforms(size, taps)
    products = (matrices.inputs @ x).reshape(len(matrices.kernel), -1)
    products *= (matrices.kernel @ kernel)[:, None]
    expected = np.correlate(np.pad(x, taps // 2), kernel)
    np.testing.assert_allclose(matrices.outputs @ products.ravel(), expected, atol=1e-11)


@settings(max_examples=5)
@given(st.integers(1, 50), st.integers(0, 20))
@example(47, 8)
def test_chunks_keep_every_image_and_their_limit(count, most):
    x = np.arange(1, count + 1)
    chunks = jax.jit(split_batch, static_argnums=1)(x, most)
    assert chunks.shape[1] <= max(most, 1)
    assert chunks.size - count < len(chunks)
    np.testing.assert_array_equal(join_batch(np.asarray(chunks), count), x)


@pytest.mark.parametrize(
    ("shape", "kernel_shape", "pool", "expected"),
    [
        ((64, 32, 32, 3), (8, 8, 3, 32), 4, pooled_patches),
        ((64, 32, 32, 3), (5, 5, 3, 192), 1, unfolded),
        ((64, 32, 32, 192), (1, 1, 192, 160), 1, pointwise),
        ((64, 8, 8, 71), (3, 3, 71, 71), 1, winograd),
        ((64, 15, 15, 96), (5, 5, 96, 192), 1, winograd),
        ((64, 100, 100, 32), (3, 3, 32, 64), 2, winograd_tiles),
        ((64, 100, 100, 1), (3, 3, 1, 32), 1, unfolded),
        ((1, 8, 8, 71), (3, 3, 71, 71), 1, direct),
        ((64, 8, 8, 64), (4, 4, 64, 64), 1, direct),
        ((0, 32, 32, 3), (8, 8, 3, 32), 4, reference),
        ((64, 3, 3, 3), (8, 8, 3, 32), 4, reference),
        ((2**16, 64, 64, 3), (8, 8, 3, 32), 4, reference),
        (jax.export.symbolic_shape("n, 32, 32, 3"), (8, 8, 3, 32), 4, reference),
    ],
)
def test_choice_of_path(shape, kernel_shape, pool, expected):
    assert fastest_path("cpu", shape, kernel_shape, pool) is expected
    for backend in ("gpu", "tpu"):
        assert fastest_path(backend, shape, kernel_shape, pool) is reference


def test_the_reference_can_be_asked_for_from_outside_even_past_a_kept_trace():
    layer = jax.jit(lambda x, kernel: convolve(x, kernel, 1, "auto"))

    def traces_to_lax_conv():
        return "conv_general_dilated" in str(layer.trace(*typical(pointwise)).jaxpr)

    assert not traces_to_lax_conv()
    with choosing("reference"), choosing("auto"):
        assert traces_to_lax_conv()
    assert not traces_to_lax_conv()


def test_an_unknown_convolution_is_refused():
    with pytest.raises(UserError, match='"auto" or "reference", not \'fast\''):
        convolve(*typical(direct), 1, "fast")
