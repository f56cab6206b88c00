"""Exported C, built with every warning and sanitiser on."""

import shutil
import subprocess

import numpy as np
import pytest

from benchmarks.chip import running
from multiverse_jax.exporting import c, ranges
from multiverse_jax.exporting.c import layers

WARNINGS = ["-Wall", "-Wextra", "-pedantic", "-Wconversion", "-Wshadow", "-Wundef", "-Werror"]
SANITISERS = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
needs_compilers = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("c++")), reason="needs cc and c++ on PATH"
)
needs_emulator = pytest.mark.skipif(
    bool(running.missing_tools()), reason=f"needs {', '.join(running.TOOLS)} on PATH"
)
# For each image: the class, the probabilities, the embedding of that pass, and that of another.
CLASSIFY = """
#include <stdio.h>
#include "m.h"
int main(void) {
  static uint8_t pixels[M_IMAGE_BYTES];
  static float probabilities[M_CLASS_COUNT], embedding[M_EMBEDDING_SIZE];
  while (fread(pixels, sizeof pixels, 1, stdin)) {
    const float label = (float)m_classify(pixels, NULL);
    m_classify(pixels, probabilities);
    fwrite(&label, sizeof label, 1, stdout);
    fwrite(probabilities, sizeof probabilities, 1, stdout);
    for (int pass = 0; pass < 2; pass++) {
      m_embed(pass ? pixels : NULL, embedding);
      fwrite(embedding, sizeof embedding, 1, stdout);
    }
  }
  return 0;
}
"""


def in_integers(graph, images):
    layers.check_operators(graph)
    return layers.in_integers(ranges.with_ranges(graph, ranges.measured(graph, images)))


def written(folder, network, about):
    for path, content in c.files(network, about, folder / "m.c").items():
        path.write_bytes(content)
    return folder / "m.c"


def built(folder, program, sources=("m.c",), compiler=("cc", "-std=c99")):
    """A function from the program's input, and its arguments, to its output."""
    (folder / "main.c").write_text(program, encoding="utf-8")
    command = [*compiler, *WARNINGS, *SANITISERS, "main.c", *sources, "-o", "main"]
    subprocess.run(command, cwd=folder, check=True)
    return lambda given, *words: subprocess.check_output(
        [folder / "main", *map(str, words)], input=given
    )


def assert_gives(expected, folder, images):
    printed = built(folder, CLASSIFY)(images.tobytes())
    names = "classes", "probabilities", "embeddings", "embeddings"
    found = np.frombuffer(printed, np.float32).reshape(len(images), -1)
    np.testing.assert_array_equal(found, np.column_stack([expected[name] for name in names]))
