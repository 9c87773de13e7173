"""A Softmax or LogSoftmax that a model spells out, and arithmetic that only looks like one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import helper

import ferrule
from single_node import i64, real
from small_models import build, tensor


def spelled(x, last, max_axes, sum_axes, keep=1):
    nodes = [
        helper.make_node("ReduceMax", ["x"], ["max"], axes=max_axes),
        helper.make_node("Sub", ["x", "max"], ["lowered"]),
        helper.make_node("Exp", ["lowered"], ["powers"]),
        helper.make_node("ReduceSum", ["powers", "axes"], ["sum"], keepdims=keep),
        helper.make_node("Log", ["sum"], ["log"]),
        helper.make_node(last[0], last[1:], ["y"]),
    ]
    model = build(nodes, [tensor("x", x.shape)], [tensor("y", None)], {"axes": i64(sum_axes)})
    return ferrule.InferenceSession(model).run(None, {"x": x})[0]


@pytest.mark.parametrize("operator", ["Div", "Sub"])
@pytest.mark.parametrize("first", ["powers", "lowered"])
@pytest.mark.parametrize(
    ("max_axes", "sum_axes", "keep"),
    [([1], [1], 1), ([-1], [2], 1), ([0], [1], 1), ([1], [1], 0), ([0, 2], [0, 2], 1)],
)
def test_it_gives_what_the_arithmetic_gives(operator, first, max_axes, sum_axes, keep):
    x = real(3, 3, 3)
    lowered = x.astype(np.float64) - x.max(tuple(max_axes), keepdims=True)
    total = np.exp(lowered).sum(tuple(sum_axes), keepdims=bool(keep))
    left = np.exp(lowered) if first == "powers" else lowered
    expected = left / total if operator == "Div" else left - np.log(total)
    last = [operator, first, "sum" if operator == "Div" else "log"]
    assert_allclose(spelled(x, last, max_axes, sum_axes, keep), expected, rtol=1e-5, atol=1e-6)


def test_a_probability_near_one_keeps_its_logarithm():
    y = spelled(np.float32([0, -30]), ["Sub", "lowered", "log"], [0], [0])
    assert_allclose(y, [-np.exp(-30), -30], rtol=1e-5)
