"""Copies between layouts, on both sides of the lengths at which the CPU changes its way."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import ferrule
from single_node import real
from small_models import build, tensor


@pytest.mark.parametrize("length", [15, 16, 37, 256, 257])
@pytest.mark.parametrize("rows", [1, 7, 9, 301])
def test_splitting_heads_moves_whole_rows(rows, length):
    x = real(2, rows, 3, length)
    node = helper.make_node("Transpose", ["x"], ["y"], perm=[0, 2, 1, 3])
    model = build([node], [tensor("x", x.shape)], [tensor("y", None)])
    (y,) = ferrule.InferenceSession(model).run(None, {"x": x})
    assert_array_equal(y, np.swapaxes(x, 1, 2))
