"""Times a model's method against onnxruntime, in a process that has made no setting, as JSON.

python -m benchmarks.plain_python MODEL FILE.onnx predict|embed ROUNDS
"""

import functools
import json
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime

import multiverse_jax as mv
from benchmarks.timing import cores, interleave, ratio
from multiverse_jax.exporting.checking import TOLERANCE

BATCHES = (1, 64)
OUTPUTS = {"predict": "probabilities", "embed": "embeddings"}


def compare(model: mv.Model, export: str, method: str, rounds: int) -> Iterator[dict[str, Any]]:
    """A ratio above 1 means that ours is faster."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores()
    session = onnxruntime.InferenceSession(export, options, ["CPUExecutionProvider"])
    for size in BATCHES:
        shape = size, *model.preprocessing.image_shape
        images = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        ours = functools.partial(getattr(model, method), images)
        theirs = functools.partial(session.run, [OUTPUTS[method]], {"images": images})
        (expected,) = theirs()
        difference = float(np.abs(ours() - expected).max() / max(1, np.abs(expected).max()))
        if not difference < TOLERANCE:
            raise RuntimeError(f"JAX and onnxruntime differ by {difference:.1e}.")
        seconds = interleave({"jax": ours, "onnxruntime": theirs}, rounds)
        yield {
            "method": method,
            "batch_size": size,
            "images_per_second": {name: size / float(np.median(s)) for name, s in seconds.items()},
            **ratio(seconds["onnxruntime"], seconds["jax"]),
            "difference": difference,
        }


if __name__ == "__main__":
    source, export, method, rounds = sys.argv[1:]
    print(json.dumps(list(compare(mv.load(source), export, method, int(rounds)))))
