"""Every layer in every format and runtime, against JAX."""

import collections
import re

import flax.linen as nn
import jax
import numpy as np
import onnx as onnx_library
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from multiverse_jax.exporting import onnx, tflite
from tests.exporting import networks
from tests.exporting.networks import IMAGES, NETWORKS, graph_and_function
from tests.exporting.runtimes import in_litert, in_micro, in_onnxruntime, relative_error

pytest.importorskip("ai_edge_litert")


@pytest.mark.parametrize("network", NETWORKS)
def test_float_files_give_what_jax_does(lowered, network):
    graph, expected = lowered(network)
    content, _ = onnx.written(graph, {})
    onnx_library.checker.check_model(content, full_check=True)
    assert relative_error(*in_onnxruntime(content, IMAGES), expected) < 1e-5
    content, _ = tflite.written(graph, {})
    assert relative_error(*in_litert(content, IMAGES), expected) < 1e-5
    if network is not networks.activations:
        assert relative_error(*in_micro(content, IMAGES), expected) < 1e-5


@pytest.mark.parametrize("network", NETWORKS)
def test_int8_files_come_close_and_run_in_tflite_micro(lowered, network):
    graph, expected = lowered(network)
    content, _ = onnx.written(graph, {}, IMAGES)
    onnx_library.checker.check_model(content, full_check=True)
    assert 1e-3 < relative_error(*in_onnxruntime(content, IMAGES), expected) < 0.1
    content, _ = tflite.written(graph, {}, IMAGES)
    for runtime in (in_litert, in_micro):
        assert 1e-3 < relative_error(*runtime(content, IMAGES), expected) < 0.1


@pytest.mark.parametrize("network", [networks.mobile, networks.flattened])
def test_only_convolutions_have_a_scale_for_each_filter(lowered, network):
    """Arduino's TFLite Micro would take the first scale of any other operator for all."""
    from ai_edge_litert.schema_py_generated import BuiltinOperator, ModelT

    file = ModelT.InitFromPackedBuf(tflite.written(lowered(network)[0], {}, IMAGES)[0])
    scales = [x.quantization.scale if x.quantization else () for x in file.subgraphs[0].tensors]
    with_several = {
        file.operatorCodes[operator.opcodeIndex].builtinCode
        for operator in file.subgraphs[0].operators
        if any(len(scales[index]) > 1 for index in operator.inputs)
    }
    assert with_several == {BuiltinOperator.CONV_2D, BuiltinOperator.DEPTHWISE_CONV_2D}


PAIRS = st.tuples(st.integers(1, 3), st.integers(1, 3))
PADDINGS = st.sampled_from(["SAME", "VALID", ((1, 0), (0, 2)), ((2, 2), (1, 1))])


@settings(max_examples=10)
@given(PAIRS, PAIRS, PAIRS, PADDINGS, st.sampled_from([1, 3]))
def test_any_convolution(size, strides, dilation, padding, groups):
    graph, function = graph_and_function(
        lambda x: nn.Conv(6, size, strides, padding, 1, dilation, groups)(x)
    )
    expected = np.asarray(jax.jit(function)(IMAGES)["y"])
    for writer, runtime in ((onnx, in_onnxruntime), (tflite, in_litert)):
        assert relative_error(*runtime(writer.written(graph, {})[0], IMAGES), expected) < 1e-5


@pytest.mark.parametrize("writer", [onnx, tflite])
@pytest.mark.parametrize("calibration", [None, IMAGES], ids=["float", "int8"])
def test_a_tied_kernel_is_stored_once_whatever_the_signs_of_its_norms(lowered, writer, calibration):
    graph, _ = lowered(networks.tied)
    content, _ = writer.written(graph, {}, calibration)
    if writer is onnx:
        tensors = onnx_library.load_from_string(content).graph.initializer
        sizes = [len(tensor.raw_data) for tensor in tensors]
    else:
        from ai_edge_litert.schema_py_generated import Model

        model = Model.GetRootAs(content)
        sizes = [model.Buffers(i).DataLength() for i in range(model.BuffersLength())]
    kernel = 9 * 32 * 32 * (4 if calibration is None else 1)
    assert [size for size in sizes if size > 4000] == [kernel]


@pytest.mark.parametrize("network", [networks.mobile, networks.flattened, networks.tied])
def test_onnx_transposes_only_its_input(lowered, network):
    model = onnx_library.load_from_string(onnx.written(lowered(network)[0], {})[0])
    counts = collections.Counter(node.op_type for node in model.graph.node)
    assert counts["Transpose"] == 1
    assert counts["Relu"] > counts["Max"] == 0


def test_working_memory_is_close_below_tflite_micros_plan(lowered, capfd):
    runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    content, memory = tflite.written(lowered(networks.tied)[0], {}, IMAGES)
    runtime.Interpreter.from_bytes(content, arena_size=2**20).print_allocations()
    planned = int(re.search(r"head (\d+) bytes", capfd.readouterr().err)[1])
    # A step's input, its convolution and their sum.
    assert 3 * 9 * 10 * 32 == memory <= planned < 1.5 * memory
