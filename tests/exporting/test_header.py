import dataclasses
import json
import re
import shutil
import subprocess

import pytest

import multiverse_jax as mv
from multiverse_jax.exporting import tflite
from multiverse_jax.exporting.tflite.header import c_header
from tests.exporting import networks
from tests.inference.random_models import TIED, random_model

pytest.importorskip("ai_edge_litert")

NAMES = ('"};\n#error */', "ç??/\\042\\", "%s {name} 猫1")
ABOUT = {
    "class_names": [],
    "threshold": None,
    "preprocessing": {"height": 9, "width": 10, "channels": 3},
}
PROGRAM = """
#include <stdio.h>
#include "2nd try-é.h"
#include "2nd try-é.h"
int main(void) {
  for (int i = 0; i < MODEL_2ND_TRY_CLASS_COUNT; i++) printf("%s|", model_2nd_try_class_names[i]);
  printf("%s|%s|", model_2nd_try_preprocessing, model_2nd_try_threshold);
  printf("%d %d|", MODEL_2ND_TRY_HEIGHT, MODEL_2ND_TRY_WIDTH);
  fwrite(model_2nd_try_tflite, 1, model_2nd_try_tflite_size, stdout);
  return (size_t)model_2nd_try_tflite % 16;
}
"""


@pytest.mark.slow
@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c11"), ("c++", "c++11")])
def test_a_header_compiles_to_the_same_bytes_and_names(tmp_path, compiler, standard):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler} on PATH")
    model = dataclasses.replace(random_model(TIED), class_names=NAMES)
    figures = mv.export(model, tmp_path / "2nd try-é.h").figures
    mv.export(model, tmp_path / "m.tflite")
    (tmp_path / "main.c").write_text(PROGRAM, encoding="utf-8")
    flags = [f"-std={standard}", "-Wall", "-Wextra", "-pedantic", "-Werror"]
    subprocess.run([compiler, *flags, "main.c", "-o", "main"], cwd=tmp_path, check=True)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout
    *names, preprocessing, threshold, sides, content = printed.split(b"|", 6)
    assert tuple(name.decode() for name in names) == NAMES
    assert (json.loads(preprocessing)["std"], threshold, sides) == (
        [0.2, 0.3, 0.4],
        b"0.25",
        b"16 18",
    )
    assert content == (tmp_path / "m.tflite").read_bytes()
    assert figures["model_bytes"] == len(content)


def test_a_header_lists_its_operators_and_refuses_one_that_micro_lacks(lowered):
    content, _ = tflite.written(lowered(networks.pools)[0], {})
    header = c_header("m", content, ABOUT).decode()
    for method in ("AveragePool2D", "Conv2D", "PadV2", "ReduceMax"):
        assert f"(resolver).Add{method}();" in header
    assert f"M_OPERATOR_COUNT {header.count('(resolver).')}\n" in header
    with pytest.raises(mv.UserError, match="GELU"):
        c_header("m", tflite.written(lowered(networks.activations)[0], {})[0], ABOUT)


def test_only_a_header_that_was_exported_is_replaced(tmp_path):
    model, file = random_model(TIED), tmp_path / "pins.h"
    file.write_text("#define LED 13")
    with pytest.raises(mv.UserError, match="would be lost"):
        mv.export(model, file)
    assert file.read_text() == "#define LED 13"
    file.unlink()
    assert mv.export(model, file) == mv.export(model, file)


@pytest.mark.parametrize("network", networks.NETWORKS)
def test_the_arena_is_large_enough_and_not_much_larger(lowered, network, capfd):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    content, _ = tflite.written(lowered(network)[0], {}, networks.IMAGES)
    size = int(re.search(r"M_ARENA_SIZE (\d+)", c_header("m", content, ABOUT).decode())[1])
    runtime.Interpreter.from_bytes(content, arena_size=2**20).print_allocations()
    used = int(re.search(r"total (\d+) bytes", capfd.readouterr().err)[1])
    assert used < size < 1.5 * used + 4096


def test_only_operators_that_are_all_int8_get_the_small_kernels(lowered):
    def header(network, images):
        return c_header("m", tflite.written(lowered(network)[0], {}, images)[0], ABOUT).decode()

    assert "AddConv2D(tflite::Register_CONV_2D_INT8());" in header(networks.tied, networks.IMAGES)
    assert "AddAdd(tflite::Register_ADD_INT8());" in header(networks.tied, networks.IMAGES)
    assert "AddAdd();" in header(networks.normalised, networks.IMAGES)
    assert "INT8()" not in header(networks.tied, None)
