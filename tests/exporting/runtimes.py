"""Running files as their users would, without the package's own code."""

import numpy as np
import onnxruntime
import pytest


def in_onnxruntime(content, images):
    return onnxruntime.InferenceSession(content).run(None, {"images": images})


def _pixels(images, dtype):
    return (images.astype(int) - 128 * (dtype == np.int8)).astype(dtype)


def in_litert(content, images):
    """The whole batch at once."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    interpreter = litert.Interpreter(model_content=content)
    names = [output["name"] for output in interpreter.get_output_details()]
    runner = interpreter.get_signature_runner()
    results = runner(images=_pixels(images, runner.get_input_details()["images"]["dtype"]))
    return [results[name] for name in names]


def in_micro(content, images, outputs=1, arena_size=2**23):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    micro, results = runtime.Interpreter.from_bytes(content, arena_size=arena_size), []
    for image in _pixels(images, micro.get_input_details(0)["dtype"]):
        micro.set_input(image[None], 0)
        micro.invoke()
        results.append([micro.get_output(index) for index in range(outputs)])
    return [np.concatenate(output) for output in zip(*results, strict=True)]


def relative_error(found, wanted):
    """Against how much the results differ between images, so that a constant answer scores 1."""
    return np.sqrt(np.square(found - wanted).mean() / wanted.var(axis=0).mean())
