"""What precision="fast" costs trained models on real inputs."""

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

from bench import processor, rounding


@pytest.mark.parametrize("name", rounding.NAMES)
def test_fast_loses_at_most_twice_what_float16_does(name):
    errors = rounding.errors(name)
    assert errors.fast <= 2 * errors.float16


def test_fast_keeps_minilm_within_two_thousandths():
    assert rounding.errors("minilm").fast < 2e-3


@pytest.mark.skipif(not processor.has_bfloat16(), reason="OpenVINO computes in float32 here")
@pytest.mark.parametrize("name", rounding.NAMES)
def test_fast_loses_under_a_third_of_what_openvino_does(name):
    errors = rounding.errors(name)
    assert errors.fast < errors.openvino / 3


def test_measure_rounds_both_factors_and_not_the_product():
    x, w = np.float32([[1 / 3]]), np.float32([[1 / 7]])
    ends = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 1])] for name in "xy")
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    graph = helper.make_graph([node], "product", *ends, [numpy_helper.from_array(w, "w")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    (y,) = rounding.load_rounded(model)({"x": x})
    assert y == x.astype(np.float16).astype(np.float32) * w.astype(np.float16).astype(np.float32)
