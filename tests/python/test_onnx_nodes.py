"""ONNX's own node tests, on each device. Rules select them, and no list of names does."""

import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import ferrule

OPERATORS = set(ferrule.supported_operators())
TYPES = {
    getattr(TensorProto, name)
    for name in ["BOOL", "FLOAT16", "BFLOAT16", "FLOAT", "DOUBLE"]
    + [f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)]
}


def to_array(value):
    return numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.asarray(value)


def feeds_of(case, inputs):
    values = zip(case.model.graph.input, inputs, strict=True)
    return {info.name: to_array(value) for info, value in values}


def types_in(graph):
    """A value that is no tensor, such as a sequence, has the type UNDEFINED."""
    yield from (info.type.tensor_type.elem_type for info in [*graph.input, *graph.output])
    yield from (tensor.data_type for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.TENSOR:
                yield attribute.t.data_type
            elif (node.op_type, attribute.name) == ("Cast", "to"):
                yield attribute.i


def is_random(case):
    """A Dropout in training draws from a generator that the specification leaves open."""
    for node in case.model.graph.node:
        if node.op_type == "Dropout" and len(node.input) == 3:
            feeds = feeds_of(case, case.data_sets[0][0])
            if feeds[node.input[2]] and feeds[node.input[1]] > 0:
                return True
    return False


def is_supported(case):
    graph = case.model.graph
    return (
        all(node.domain in ("", "ai.onnx") and node.op_type in OPERATORS for node in graph.node)
        and set(types_in(graph)) <= TYPES
        and not is_random(case)
    )


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Making the cases overflows and divides by zero on purpose.
    CASES = [case for case in load_model_tests(kind="node") if is_supported(case)]


def test_the_selection_is_large_and_has_every_operator():
    assert len(CASES) > 1400
    assert {node.op_type for case in CASES for node in case.model.graph.node} == OPERATORS


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case, device):
    session = ferrule.InferenceSession(case.model.SerializeToString(), device=device)
    for inputs, outputs in case.data_sets:
        expected = [to_array(output) for output in outputs]
        actual = session.run(None, feeds_of(case, inputs))
        Runner.assert_similar_outputs(expected, actual, rtol=case.rtol, atol=case.atol)
