"""ONNX's own node tests, on each device. Rules select them, and no list of names does."""

import copy
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

import ferrule

OPERATORS = {name for name in ferrule.supported_operators() if "." not in name}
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


class Softmax(OpRun):
    """For ONNX's evaluator, whose own Softmax rounds each step to the input's type."""

    def _run(self, x, axis):
        powers = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
        return ((powers / powers.sum(axis, keepdims=True)).astype(x.dtype),)


def model_to_evaluate(case):
    """The model from which to compute the expected outputs, where the stored ones are not right.

    The tolerance stays that of the case.
    """
    graph = case.model.graph
    # A function's body inherits the outputs of the function. It cannot reproduce those that were
    # derived analytically, nor the rounding errors of a Softmax that was computed in float16.
    if "_expanded" in case.name:
        is_half = graph.input[0].type.tensor_type.elem_type == TensorProto.FLOAT16
        if case.atol == 0 or (is_half and any(node.op_type == "Softmax" for node in graph.node)):
            return case.model
    # Without pads, `count_include_pad` has nothing to count. The stored outputs count what
    # `ceil_mode` reaches beyond the input, which neither PyTorch nor ONNX Runtime does.
    names = [attribute.name for attribute in graph.node[0].attribute]
    if {"ceil_mode", "count_include_pad"} <= set(names) and not {"pads", "auto_pad"} & set(names):
        model = copy.deepcopy(case.model)
        model.graph.node[0].attribute[names.index("count_include_pad")].i = 0
        return model
    return None


def expected_outputs(case, feeds, stored):
    # The stored outputs of an inverse DFT hold float32's rounding errors where they should be zero,
    # and those exceed the tolerance.
    node = case.model.graph.node[0]
    if node.op_type == "DFT" and any(a.name == "inverse" and a.i for a in node.attribute):
        signal = feeds[node.input[0]]
        wide = {**feeds, node.input[0]: signal.astype(np.float64)}
        return [ReferenceEvaluator(case.model).run(None, wide)[0].astype(signal.dtype)]
    model = model_to_evaluate(case)
    if model is None:
        return [to_array(output) for output in stored]
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model, new_ops=[Softmax]).run(None, feeds)


with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Making the cases overflows and divides by zero on purpose.
    SUITE = load_model_tests(kind="node")
CASES = [case for case in SUITE if is_supported(case)]


def test_the_selection_is_large_and_has_every_operator():
    assert sum(model_to_evaluate(case) is None for case in CASES) > 1800
    tested = {node.op_type for case in CASES for node in case.model.graph.node}
    assert OPERATORS - tested == {"MaxRoiPool"}  # ONNX has no case; test_operators.py has one.


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case, device):
    session = ferrule.InferenceSession(case.model.SerializeToString(), device=device)
    for inputs, outputs in case.data_sets:
        feeds = feeds_of(case, inputs)
        actual = session.run(None, feeds)
        expected = expected_outputs(case, feeds, outputs)
        Runner.assert_similar_outputs(expected, actual, rtol=case.rtol, atol=case.atol)


def gives_the_stored_outputs(case):
    try:
        session = ferrule.InferenceSession(case.model.SerializeToString())
        for inputs, outputs in case.data_sets:
            actual = session.run(None, feeds_of(case, inputs))
            expected = [to_array(output) for output in outputs]
            Runner.assert_similar_outputs(expected, actual, rtol=case.rtol, atol=case.atol)
    except (ferrule.Error, AssertionError):
        return False
    return True


def test_the_score_on_the_whole_suite(capsys):
    """No case is left out and no output is recomputed. The floor may only rise."""
    passed = sum(gives_the_stored_outputs(case) for case in SUITE)
    with capsys.disabled():
        print(
            f"\nferrule passes {passed} of the {len(SUITE)} node tests of onnx {onnx.__version__}"
            f" ({passed / len(SUITE):.1%})"
        )
    assert passed >= 1864
