"""The integer layers against JAX, and the C against them, to the bit."""

import dataclasses
import functools
import subprocess
import zipfile

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from sklearn.datasets import load_sample_image

import multiverse_jax as mv
from benchmarks.chip import running
from multiverse_jax.data.images import fit_image
from multiverse_jax.data.preprocessing import Geometry, Preprocessing
from multiverse_jax.evaluation.strangers import KnownRule
from multiverse_jax.exporting import c
from multiverse_jax.exporting.c import reference
from multiverse_jax.exporting.c.memory import planned
from multiverse_jax.exporting.checking import results_of, sample_photos
from multiverse_jax.exporting.graph import Node
from multiverse_jax.exporting.program import description, lowered
from tests.exporting import networks
from tests.exporting.c_programs import (
    WARNINGS,
    assert_gives,
    built,
    in_integers,
    needs_compilers,
    needs_emulator,
    written,
)
from tests.exporting.networks import conv, norm, varied_images
from tests.exporting.runtimes import relative_error
from tests.inference.random_models import TIED, random_model, random_variables

SLOW = pytest.mark.slow
VARIED = varied_images((16, 18, 3))
MICRO = {"model.name": "micro", "model.maps": 14, "model.early_maps": 7, "model.steps": (2, 1)}
# Any constant word will do for the guard, and the board has one at address 4.
PROTECTED = "-O2 -fstack-protector-all -Wl,--defsym=__stack_chk_guard=4,--defsym=__stack_chk_fail=0"
COSINE = {"head.cosine_scale": 4}


def in_grey(settings):
    model = random_model(settings)
    variables = random_variables(model.classifier, (16, 18, 1))
    grey = Preprocessing(16, 18, 1, mean=(0.4,), std=(0.3,))
    return dataclasses.replace(model, variables=variables, preprocessing=grey)


def whitened(standardize):
    model = random_model(TIED, standardize)
    return dataclasses.replace(
        model, preprocessing=model.preprocessing.whitened(sample_photos(model.preprocessing))
    )


MODELS = {
    "recursive": lambda: random_model(TIED, "image"),
    "compact": lambda: in_grey(
        {"model.name": "compact", "model.maps": 9, "model.steps": (1, 2)} | COSINE
    ),
    "micro": lambda: knowing_half(random_model(MICRO | COSINE), unit_length=True),
    "cut": lambda: mv.cut(random_model({"model.name": "small", "model.maps": 5}), VARIED, 6),
    "enrolled": lambda: mv.enroll(random_model(TIED), VARIED[:6], list("aabbcc")),
}

WHITENED = {f"whitened by {how}": functools.partial(whitened, how) for how in ("image", "channel")}


def branches(x):
    x = nn.relu(norm(conv(x, 6, strides=(1, 2), kernel_dilation=(2, 1))))
    x = nn.relu(norm(conv(nn.relu(conv(x, 5, 2)), 6)) + x)
    x = conv(x, 7, 1, strides=2) + conv(norm(x), 7, strides=2)
    return x + x + nn.relu(x)


def pools(x):
    x = nn.relu(norm(nn.max_pool(conv(x, 5), (2, 2), (2, 2))))
    x = nn.avg_pool(conv(x), (3, 2), (1, 1), ((2, 1), (1, 0))) + 1
    x = nn.max_pool(nn.max_pool(conv(x), (1, 3), (1, 3)), (3, 3), (2, 2), "SAME")
    return x.mean((1, 2)) + x.max((1, 2))


def falling(x):
    """The first filter's scale is negative."""
    return nn.max_pool(nn.relu(norm(conv(x, padding="VALID"))), (2, 2), (2, 2))


def dense(x):
    x = nn.relu(nn.Dense(7)(nn.Dense(5)(x).reshape(len(x), -1)))
    return x + nn.Dense(7)(norm(x))


OWN = {network.__name__: network for network in (branches, pools, falling, dense, networks.tied)}


@dataclasses.dataclass
class Case:
    network: c.Network
    about: dict
    images: np.ndarray
    expected: dict


def own_case(function):
    """With a head of three classes."""
    graph, run = networks.graph_and_function(function)
    embeddings = np.asarray(jax.jit(run)(networks.IMAGES)["y"])
    kernel = np.random.default_rng(0).normal(size=(embeddings.shape[1], 3)) / len(embeddings.T)
    weights = {"kernel": kernel, "scale": np.ones(3), "bias": np.zeros(3)}
    logits = Node("dense", (graph["y"],), (1, 3), weights)
    graph = {"probabilities": logits.then("softmax"), "embeddings": graph["y"]}
    expected = {
        "probabilities": np.asarray(nn.softmax(embeddings @ kernel)),
        "embeddings": embeddings,
    }
    about = about_of(Geometry(*networks.SHAPE))
    return Case(in_integers(graph, networks.IMAGES), about, networks.IMAGES, expected)


def about_of(geometry):
    return {"class_names": "abc", "threshold": None, "preprocessing": dataclasses.asdict(geometry)}


@functools.cache
def case_of(name):
    if name in OWN:
        return own_case(OWN[name])
    model = (MODELS | WHITENED)[name]()
    images = np.ascontiguousarray(VARIED[..., : model.preprocessing.channels])
    if model.preprocessing.whitening:
        images = sample_photos(model.preprocessing)
    network = in_integers(lowered(model.averaged()), images)
    return Case(network, description(model), images, results_of(model, images))


def with_extremes(images):
    """Flat, black and white images, and noise, all of which overflow the calibrated ranges."""
    noise = np.random.default_rng(0).integers(0, 2, images[:1].shape, np.uint8) * np.uint8(255)
    return np.concatenate([images[:5], noise, *(np.full_like(noise, x) for x in (0, 77, 255))])


@pytest.mark.parametrize("name", [*MODELS, *OWN])
def test_the_integer_layers_come_close_to_jax(name):
    case = case_of(name)
    found = reference.run(case.network, case.images)
    for output, expected in case.expected.items():
        assert 1e-4 < relative_error(found[output], expected) < 0.15, output


@pytest.mark.parametrize("name", WHITENED)
def test_the_integer_layers_whiten_as_jax_does(name):
    case = case_of(name)
    values = {None: case.images}
    # Standardising, repeating the rows and the columns at the edges, and the filter.
    for layer in case.network.layers[:4]:
        values[layer] = np.clip(reference._totals(layer, values) >> 32, 0, 255).astype(np.uint8)
    expected = WHITENED[name]().preprocessing.apply(case.images)
    assert (
        np.corrcoef(values[layer].ravel(), expected.ravel())[0, 1] > 0.99
    )  # Plain rounding gives 0.975.


def test_the_integer_softmax_is_a_softmax():
    logits = np.random.default_rng(0).normal(0, 6, (200, 7))
    found = reference.softmax(np.round(logits / np.log(2) * 2**32).astype(np.int64))
    expected = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(found, expected, rtol=3e-5, atol=2e-9)


@SLOW
@needs_compilers
@pytest.mark.parametrize("name", [*MODELS, *WHITENED, *OWN])
def test_the_c_gives_the_references_bits(tmp_path, name):
    case = case_of(name)
    written(tmp_path, case.network, case.about)
    images = with_extremes(case.images)
    assert_gives(reference.run(case.network, images), tmp_path, images)
    subprocess.run(["c++", "-std=c++11", *WARNINGS, "-fsyntax-only", tmp_path / "m.c"], check=True)


PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))
PADDINGS = st.sampled_from(["SAME", ((0, 1), (3, 0)), ((2, 2), (1, 1))])


@SLOW
@needs_compilers
@settings(max_examples=8)
@given(PAIRS, PAIRS, PAIRS, PAIRS, PADDINGS, st.integers(1, 9), st.integers(1, 9))
def test_any_convolution_works_in_place(
    tmp_path_factory, size, strides, dilation, pool, padding, before, after
):
    def network(x):
        x = nn.Conv(after, size, strides, padding, 1, dilation)(conv(x, before))
        return nn.max_pool(x, *[tuple(np.minimum(pool, x.shape[1:3]).tolist())] * 2)

    case, folder = own_case(network), tmp_path_factory.mktemp("c")
    found = reference.run(case.network, case.images)
    assert relative_error(found["embeddings"], case.expected["embeddings"]) < 0.1
    assert planned(case.network).leads
    written(folder, case.network, case.about)
    assert_gives(found, folder, case.images)


@SLOW
@needs_emulator
@pytest.mark.parametrize(
    ("name", "cpu", "level"),
    [
        *((name, "cortex-m4", "-O2") for name in ("recursive", "micro", "cut", "pools")),
        ("compact", "cortex-m4", "-O0"),
        ("branches", "cortex-m4", "-Os"),
        ("falling", "cortex-m4", PROTECTED),
        ("recursive", "cortex-m0", "-O2"),
    ],
)
def test_a_chip_gives_the_references_bits_at_the_printed_cost(tmp_path, name, cpu, level):
    case = case_of(name)
    images, source = with_extremes(case.images), written(tmp_path, case.network, case.about)
    found = running.emulate(running.Source(source), images, cpu, flags=level.split())
    expected = reference.run(case.network, images)
    np.testing.assert_array_equal(found.results["label"], expected["classes"])
    np.testing.assert_array_equal(found.results["probabilities"], expected["probabilities"])
    np.testing.assert_array_equal(found.results["embedding"], expected["embeddings"])
    if (cpu, level) == ("cortex-m4", "-O2"):
        fitting = running.emulate(running.Source(source), images[:1], cpu, running.RGB888)
        linked = {"flash": fitting.flash, "ram": fitting.ram}
        assert c.footprint(case.network, case.about) == pytest.approx(linked, rel=0.05)


@SLOW
@needs_emulator
def test_cifar10_micro_fits_64_kb_of_flash_and_16_of_ram(tmp_path):
    model = mv.load("cifar10_micro")
    printed = mv.export(model, tmp_path / "m.c").figures
    source, images = running.Source(tmp_path / "m.c"), sample_photos(model.preprocessing)[::40]
    m4, m0 = (
        running.emulate(source, images, cpu, running.FITTED, 2**16, 2**14)
        for cpu in ("cortex-m4", "cortex-m0")
    )
    assert (m4.flash, m4.ram) == pytest.approx((printed["flash"], printed["ram"]), rel=0.05)
    assert np.less([m4.flash, m4.ram, m4.instructions.max()], [62_000, 13_000, 22e6]).all()
    for name in ("label", "probabilities", "embedding", "is_known"):
        np.testing.assert_array_equal(m0.results[name], m4.results[name])
    np.testing.assert_allclose(m4.results["probabilities"], model.predict(images), atol=0.1)


def test_a_tied_kernel_is_one_array_and_its_steps_work_in_place(tmp_path):
    case = case_of("tied")
    source = written(tmp_path, case.network, case.about).read_text()
    assert source.count(f"[{9 * 32 * 32}]") == 1
    maps, lead, patches = 9 * 10 * 32, (10 + 1 + 4) * 32, 2 * 4 * 9 * 32
    assert planned(case.network).size == maps + lead + patches


FIT = """
#include <stdio.h>
#include <stdlib.h>
#include "m.h"
int main(void) {
  static uint8_t pixels[M_IMAGE_BYTES];
  int32_t head[4];
  while (fread(head, sizeof head, 1, stdin)) {
    uint8_t *frame = (uint8_t *)malloc((size_t)head[3]);
    if (!fread(frame, (size_t)head[3], 1, stdin)) return 1;
    putchar(-m_fit(frame, head[0], head[1], head[2], pixels));
    fwrite(pixels, sizeof pixels, 1, stdout);
    free(frame);
  }
  return 0;
}
"""


def frames_of(photo):
    """For each format, the bytes and the picture that they hold."""
    colours = np.asarray(photo, np.uint16) >> (3, 2, 3)
    bits = (colours << (11, 5, 0)).sum(axis=-1)
    coarse = Image.fromarray(np.round(colours * 255 / (31, 63, 31)).astype(np.uint8))
    pictures = photo.convert("L"), photo, coarse, coarse
    contents = *pictures[:2], bits.astype(">u2"), bits.astype("<u2")
    return zip((content.tobytes() for content in contents), pictures, strict=True)


@SLOW
@needs_compilers
@pytest.mark.parametrize(
    "geometry",
    [
        Geometry(32, 32, 3),
        Geometry(32, 20, 1, 0.875),
        Geometry(17, 24, 3, 0.6, fit="pad"),
        Geometry(32, 20, 3, fit="stretch"),
    ],
    ids=str,
)
def test_fit_brings_a_frame_to_the_image_as_predict_does(tmp_path, geometry):
    written(tmp_path, case_of("falling").network, about_of(geometry))
    flower, given, expected = Image.fromarray(load_sample_image("flower.jpg")), b"", []
    for size in [(320, 240), (45, 97), (7, 5), (1, 1), (300, 2), (geometry.width, geometry.height)]:
        for number, (content, picture) in enumerate(frames_of(flower.resize(size))):
            given += np.int32([*size, number, len(content)]).tobytes() + content
            expected.append(fit_image(picture, geometry).ravel())
    wrong = [(0, 1, 0), (1, -1, 0), (1, 1, 4), (1, 1, -1), (16385, 1, 0), (1, 16385, 0)]
    given += b"".join(np.int32([*head, 1]).tobytes() + b"x" for head in wrong)
    rows = np.frombuffer(built(tmp_path, FIT)(given), np.uint8).reshape(-1, 1 + expected[0].size)
    assert rows[:, 0].tolist() == [0] * len(expected) + [1] * len(wrong)
    gaps = np.abs(rows[: len(expected), 1:].astype(int) - expected)
    # Pillow may take the two axes in the other order, and so cuts off other overshoots.
    assert gaps.max() < 8
    assert gaps.mean(axis=1).max() <= 1
    # The second format is RGB888, which loses no bits.
    assert gaps[1::4].mean() < 0.05


NAMES = ('"};\n#error */', "ç??/\\042\\", "%s {{ name }} 猫1")
TWO_MODELS = """
#include <stdio.h>
#include "2nd try-é.h"
#include "2nd try-é.h"
#include "m.h"
int main(void) {
  static uint8_t pixels[M_IMAGE_BYTES];
  static float first[M_EMBEDDING_SIZE], second[MODEL_2ND_TRY_EMBEDDING_SIZE];
  while (fread(pixels, sizeof pixels, 1, stdin)) {
    printf("%s|", model_2nd_try_class_names[model_2nd_try_classify(pixels, NULL)]);
    m_embed(pixels, first);
    model_2nd_try_embed(NULL, second);
    printf("%d|%d|", m_is_known(first), model_2nd_try_is_known(second));
  }
  for (int i = 0; i < 3; i++) printf("%s|", model_2nd_try_class_names[i]);
  printf("%g", (double)MODEL_2ND_TRY_THRESHOLD);
  return 0;
}
"""


def knowing_half(model, unit_length):
    """With a rule whose radius lies in a wide gap between the images' distances."""
    embeddings = model.embed(VARIED)
    rule = KnownRule.fit(embeddings, np.arange(len(VARIED)) % 3, unit_length)
    distances = np.sort(rule.distances(embeddings))[5:-5]
    gap = np.diff(distances).argmax()
    rule = dataclasses.replace(rule, radius=float(distances[gap : gap + 2].mean()))
    return dataclasses.replace(model, known_rule=rule)


@SLOW
@needs_compilers
def test_two_models_share_a_cpp_program_with_their_names_and_rules(tmp_path):
    first = MODELS["micro"]()
    second = knowing_half(dataclasses.replace(random_model(TIED), class_names=NAMES), False)
    for model, name in ((first, "m.c"), (second, "2nd try-é.c")):
        mv.export(model, tmp_path / name, calibration=VARIED)
    run = built(tmp_path, TWO_MODELS, ["m.c", "2nd try-é.c"], ["c++", "-std=c++11"])
    *answers, a, b, c, threshold = run(VARIED.tobytes()).decode().split("|")
    assert (a, b, c, threshold) == (*NAMES, "0.25")
    for start, model in enumerate((first, second), start=1):
        expected = reference.run(in_integers(lowered(model.averaged()), VARIED), VARIED)
        known = model.known_rule.accepts(expected["embeddings"])
        assert 0 < known.sum() < len(known)
        assert answers[start::3] == [str(int(each)) for each in known]
    assert answers[0::3] == [NAMES[label] for label in expected["classes"]]
    assert running.Source(tmp_path / "2nd try-é.c").class_names == list(NAMES)


ARDUINO = """
#include <iostream>
struct {
  void begin(long) {}
  template <class T> void print(T value) { std::cout << value; }
  template <class T> void println(T value) { std::cout << value << "\\n"; }
} Serial;
unsigned long millis() { return 0; }
void delay(unsigned long) {}
#include "my_model/examples/Classify/Classify.ino"
int main() { setup(), loop(); }
"""


@SLOW
@needs_compilers
def test_the_arduino_librarys_example_runs(tmp_path):
    model = MODELS["enrolled"]()
    mv.export(model, tmp_path / "My model.zip", calibration=VARIED)
    zipfile.ZipFile(tmp_path / "My model.zip").extractall(tmp_path)
    assert "name=my_model\n" in (tmp_path / "my_model/library.properties").read_text()
    subprocess.run(["cc", "-c", "my_model/src/my_model.c"], cwd=tmp_path, check=True)
    printed = built(tmp_path, ARDUINO, ["my_model.o"], ["c++", "-Imy_model/src"])(b"").decode()
    frame = Image.fromarray(5 * np.arange(48, dtype=np.uint8).reshape(6, 8))
    verdict = "" if model.is_known([frame]) else "unknown, but nearest to "
    assert printed.startswith(f"{verdict}{model.class_names[model.predict([frame]).argmax()]}: ")


@pytest.mark.parametrize(
    ("network", "named"),
    [
        (lambda x: conv(x, 6, feature_group_count=3), "depthwise"),
        (lambda x: nn.gelu(conv(x), approximate=False), "gelu"),
        (lambda x: nn.relu6(conv(x)), "relu6"),
        (lambda x: conv(x) * conv(x), "mul"),
        (lambda x: conv(x) + conv(x).mean((1, 2), keepdims=True), "two shapes"),
        (lambda x: conv(x).sum(-1), "a sum over other axes"),
        (lambda x: conv(x) + jnp.arange(360.0).reshape(1, 9, 10, 4), "constant"),
    ],
)
def test_other_operations_are_refused_by_name(network, named):
    with pytest.raises(mv.UserError, match=f"{named}.* plain C"):
        in_integers(networks.graph_and_function(network)[0], networks.IMAGES)


def test_a_name_that_c_cannot_take_is_refused(tmp_path):
    model = random_model(TIED)
    for name in ('a".c', "a\n#error.c", "char.c", "Int8.c", "stdint.zip", "猫.c"):
        with pytest.raises(mv.UserError, match="C file's name"):
            mv.export(model, tmp_path / name, calibration=VARIED)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("output", "own"), [("m.c", "m.c"), ("m.c", "m.h"), ("m.zip", "m.zip")])
def test_only_an_earlier_export_is_replaced(tmp_path, output, own):
    export = functools.partial(mv.export, random_model(TIED), tmp_path / output, calibration=VARIED)
    (tmp_path / own).write_text("#define LED 13")
    with pytest.raises(mv.UserError, match="would be lost"):
        export()
    assert [file.read_text() for file in tmp_path.iterdir()] == ["#define LED 13"]
    (tmp_path / own).unlink()
    assert export() == export(int8=True)


def test_the_two_kinds_of_header_do_not_replace_one_another(tmp_path):
    pytest.importorskip("ai_edge_litert")
    export = functools.partial(mv.export, random_model(TIED), int8=True, calibration=VARIED)
    for first, second in (("a.c", "a.h"), ("b.h", "b.c")):
        export(tmp_path / first)
        with pytest.raises(mv.UserError, match="would be lost"):
            export(tmp_path / second)
