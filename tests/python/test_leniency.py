"""Nodes that the specification refuses or leaves open, and that run as in ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest

import ferrule
from graph_builder import Builder
from single_node import MICROSOFT, Node, byte, f32, i32, i64, real

FORMS = pytest.mark.parametrize("form", ["static", "dynamic", "weights", "rankless"])
LARGEST = np.iinfo(np.int64).max
LOW, PART, LIST = real(1, 4, 2, 6), real(3, 2, 1, 4), f32([0, 1, 2])
WINDOWS = LOW.reshape(1, 4, 1, 2, 3, 2)
TALL = {"kernel_shape": [3, 2], "strides": [3, 2]}
A, B = real(2, 1, 3, 4), real(1, 5, 4, 2)


def words(*texts):
    return np.array(texts, object)


@FORMS
@pytest.mark.parametrize(
    ("node", "expected"),
    [
        (Node("AveragePool", LOW, **TALL), WINDOWS.mean((3, 5))),
        (Node("AveragePool", LOW, count_include_pad=1, **TALL), WINDOWS.mean((3, 5))),
        (Node("AveragePool", LOW, count_include_pad=1, opset=18, **TALL), WINDOWS.sum((3, 5)) / 6),
        (Node("Reshape", real(0, 6), i64([0, 0, -1]), allowzero=1), real(0, 0, 6)),
        (Node("Pad", real(0, 1), i64([0, -1, 0, 1]), mode="edge"), real(0, 1)),
        (Node("MaxPool", LOW, **TALL), WINDOWS.max((3, 5))),
        (Node("LpPool", LOW, p=1, **TALL), abs(WINDOWS).sum((3, 5))),
        (Node("MaxPool", LOW, kernel_shape=[3, 2]), real(1, 4, 0, 5)),
        (
            Node(
                "MaxPool",
                LIST[None, None],
                kernel_shape=[2],
                strides=[2],
                auto_pad="VALID",
                ceil_mode=1,
            ),
            f32([[[1, 2]]]),
        ),
        (Node("Concat", real(1, 2, 0, 4), PART, axis=2), PART),
        (Node("Concat", PART, real(0, 7, 0, 1), PART, axis=-2), np.concatenate([PART, PART], 2)),
        (Node("Concat", real(0, 2), real(0, 3), axis=0), real(0, 2)),
        (Node("Slice", LIST, i64([-1]), i64([LARGEST]), i64([0]), i64([-1])), LIST[::-1]),
        (Node("Slice", LIST, i32([2]), i32([2**31 - 1]), i32([0]), i32([-2])), LIST[::-2]),
        (Node("PRelu", f32([-1, 2]), f32([[3], [4]])), f32([[-3, 2], [-4, 2]])),
        (Node("Einsum", A, B, equation="...ij,...jk"), A @ B),
        (Node(f"{MICROSOFT}.FusedMatMul", A, A, transB=1), A @ A.swapaxes(2, 3)),
        (Node("ReduceSum", LIST, i64([0, -1])), f32([3])),
        (Node("ReduceMean", real(2, 0), i64([1])), f32([[0], [0]])),
        (Node("Squeeze", LIST[None], i64([0, 0])), LIST),
        (Node("Squeeze", LIST[None], i64([])), LIST),
        (Node("Split", LIST, i64([]), opset=13), LIST),
        (Node("Compress", LIST, np.array([False, True, False, True])), f32([1])),
        (Node("Resize", LIST[None], None, f32([1, 1.25]), mode="linear"), LIST[None]),
        (
            Node("StringSplit", words(" a b c "), maxsplit=1, outputs=(1, 1)),
            np.array([["a", "b c"]], object),
        ),
        (Node("NonZero", f32(2)), i64([[0]])),
        (Node("ArgMax", real(0, 0)), np.zeros((1, 0), np.int64)),
        (Node("DFT", real(2, 0, 1)), real(2, 0, 2)),
        (Node("MeanVarianceNormalization", f32([[1], [3]])), f32([[-1], [1]])),
        (Node("Cast", f32([0.3, 2, 5e-7]), to=8), words("0.30000001", "2", "5e-07")),
        (Node("StringSplit", words(""), delimiter=",", outputs=(1, 1)), words().reshape(1, 0)),
        (
            Node(
                "ConvTranspose", f32([[[1, 2]]]), f32([[[3]]]), strides=[2], auto_pad="SAME_UPPER"
            ),
            f32([[[3, 0, 6]]]),
        ),
        (
            Node(
                "ConvTranspose", f32([[[1, 2]]]), f32([[[3]]]), strides=[2], output_shape=[1, 1, 4]
            ),
            f32([[[3, 0, 6, 0]]]),
        ),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_result(node, expected, form):
    for y in (node.run(form)[0], node.run("rankless", onnxruntime)[0]):
        if expected.dtype == object:
            np.testing.assert_array_equal(y, expected, strict=True)
        else:
            np.testing.assert_allclose(y, expected, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("MaxPool", LOW, kernel_shape=[5, 2]), "does not fit"),
        (Node("Conv", LOW, real(1, 4, 3, 2), strides=[3, 2]), "does not fit"),
        (Node("Concat", real(0, 2), real(3, 1), axis=1), "cannot be joined"),
        (Node("Concat", real(2, 0), real(0, 3), axis=1), "cannot be joined"),
        (Node("Einsum", real(3), equation="...ij"), "expected rank 2"),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
@FORMS
def test_what_has_no_result_is_refused(node, message, form):
    with pytest.raises(ferrule.Error, match=f'node "only" .*{message}'):
        node.run(form)


@pytest.mark.parametrize(
    "node",
    [
        Node("CausalConvWithState", real(2, 3, 5), real(3, 1, 2), outputs=(1, 1), opset=29),
        Node(
            f"{MICROSOFT}.QAttention",
            *[byte(2, 3, 8), byte(8, 24), real(24), f32(0.01), f32(0.001), i32([2, 1])],
            num_heads=2,
        ),
    ],
    ids=lambda node: node.type,
)
@pytest.mark.parametrize("form", ["dynamic", "rankless"])
def test_ranks_and_channels_may_be_open(node, form):
    for actual, expected in zip(node.run(form), node.run(), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("axis", [1, -3])
def test_old_broadcasting_needs_no_ranks(axis):
    node = Node("Add", LOW, real(4, 2), broadcast=1, axis=axis, opset=6)
    np.testing.assert_array_equal(node.run("rankless")[0], LOW + node.feeds["x1"][..., None])


def test_optimising_takes_no_size_from_an_empty_part_or_a_floor():
    g = Builder(0, dynamic=True, shape=[3, 2, 1, 4])
    joined = g.Concat(g.fed(real(1, 2, 0, 4), [1, 2, "past", 4]), g.x, axis=2)
    pooled = g.MaxPool(g.x, kernel_shape=[2, 2], strides=[2, 2])
    surplus = g.Sub(g.size(pooled, 2), g.Div(g.size(g.x, 2), 2))
    session = ferrule.InferenceSession(g.model(g.Shape(joined), surplus).SerializeToString())
    assert [y.tolist() for y in session.run(None, g.feeds)] == [[3, 2, 1, 4], 1]
