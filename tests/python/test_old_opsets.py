"""Opsets 1 to 6, and the operators and attributes that ONNX has dropped since."""

import onnxruntime
import pytest
from numpy.testing import assert_allclose

import ferrule
from single_node import Node, f32, i32, i64, real

X = real(2, 3, 4, 5)
CHANNELS = [real(3), real(3), real(3), abs(real(3))]
ELEMENTS = [real(3, 4, 5), real(3, 4, 5), real(3, 4, 5), abs(real(3, 4, 5))]
SEQUENCE = [real(4, 2, 3), real(1, 20, 3), real(1, 20, 5)]
B, MATRIX = real(3, 4), real(4, 4)
BROADCAST = {"opset": 6, "broadcast": 1}


def named(node):
    return f"{node.type}-{node.opset}"


def assert_agree(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert_allclose(ours, theirs, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("form", ["static", "dynamic", "weights", "rankless"])
@pytest.mark.parametrize(
    "node",
    [
        Node("Affine", X, opset=1, alpha=2.0, beta=-0.5),
        Node("BatchNormalization", X, *ELEMENTS, opset=7, spatial=0),
        Node("BatchNormalization", X, *CHANNELS, opset=9, outputs=[1] * 5, momentum=0.7),
        Node("Cast", X, opset=6, to=6),
        Node("Clip", X, opset=6, min=-0.5),
        Node("Concat", X, X, opset=6, axis=2),
        Node("Crop", X, opset=7, border=[2, 1, 1, 0]),
        Node("Crop", X, opset=7, border=[2, 1, 0, 0], scale=[3, 2]),
        Node("DynamicSlice", X, i64([1]), i64([-1]), i64([3]), opset=9),
        Node("DynamicSlice", X, i32([1, 0]), i32([9, 2]), opset=9),
        Node("ImageScaler", X, opset=7, scale=0.5, bias=[1.0, 2.0, 3.0]),
        Node("LayerNormalization", X, real(4, 5), real(4, 5), opset=11, axis=2, outputs=[1] * 3),
        Node("MeanVarianceNormalization", X, opset=7),
        Node("MeanVarianceNormalization", X, opset=7, across_channels=1),
        Node("MeanVarianceNormalization", X, opset=7, normalize_variance=0),
        Node("MemcpyToHost", X, opset=13),
        Node("Pad", X, opset=2, pads=[0, 0, 1, 2, 0, 0, 2, 1], mode="reflect"),
        Node("ParametricSoftplus", X, opset=1, alpha=2.0, beta=0.5),
        Node("Reshape", X, opset=1, shape=[0, -1, 2]),
        Node("Reshape", X, i64([0, -1]), opset=5),
        Node("Scale", X, opset=1, scale=3.0),
        Node("ScaledTanh", X, opset=1, alpha=2.0, beta=0.5),
        Node("Selu", X, opset=6),
        Node("Split", X, opset=2, axis=1, split=[1, 2], outputs=[1, 1]),
        Node("ThresholdedRelu", X, opset=1, alpha=0.5),
        Node("Tile", X, i64([1, 2, 1, 2]), opset=6),
    ],
    ids=named,
)
def test_runs_as_in_onnx_runtime(node, form):
    assert_agree(node.run(form), node.run("static", onnxruntime))


# ONNX Runtime has no kernels for the first of each pair, so it runs the second.
@pytest.mark.parametrize("form", ["static", "dynamic", "weights"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        *(
            (Node(name, abs(X), B, axis=1, **BROADCAST), Node(name, abs(X), B[..., None]))
            for name in ["Add", "Sub", "Mul", "Div", "Pow", "Less", "Greater"]
        ),
        *(
            (Node(name, X > 0, B > 0, axis=1, **BROADCAST), Node(name, X > 0, B[..., None] > 0))
            for name in ["And", "Or", "Xor", "Equal"]
        ),
        (Node("Add", MATRIX, B[0], axis=0, **BROADCAST), Node("Add", MATRIX, B[0, :, None])),
        (Node("Add", MATRIX, B[0], **BROADCAST), Node("Add", MATRIX, B[0])),
        (Node("Mul", X, f32(2), axis=1, **BROADCAST), Node("Mul", X, f32(2))),
        (Node("Add", X, X, opset=1, consumed_inputs=[0, 0]), Node("Add", X, X)),
        *(
            (
                Node("BatchNormalization", X, *CHANNELS, **old),
                Node("BatchNormalization", X, *CHANNELS),
            )
            for old in [
                {"opset": 1, "is_test": 1, "consumed_inputs": [0, 0, 0, 1, 1]},
                {"opset": 6},
                {"opset": 7, "spatial": 0},
            ]
        ),
        (Node("Cast", X, opset=1, to="DOUBLE"), Node("Cast", X, to=11)),
        (Node("Concat", X, X, opset=1), Node("Concat", X, X, axis=1)),
        (Node("Dropout", X, opset=6, is_test=1, ratio=0.5), Node("Identity", X)),
        (Node("Gemm", B, MATRIX, B[0], **BROADCAST), Node("Gemm", B, MATRIX, B[0])),
        (Node("GlobalLpPool", X, opset=1, p=3.0), Node("GlobalLpPool", X, p=3)),
        (
            Node("LSTM", *SEQUENCE, opset=1, hidden_size=5, output_sequence=1),
            Node("LSTM", *SEQUENCE, hidden_size=5),
        ),
        (
            Node("LpPool", X, opset=1, p=1.0, kernel_shape=[2, 2]),
            Node("LpPool", X, p=1, kernel_shape=[2, 2]),
        ),
        (Node("PRelu", X, CHANNELS[0], opset=6), Node("PRelu", X, CHANNELS[0][:, None, None])),
        (Node("PRelu", X, f32([0.5]), opset=6), Node("PRelu", X, f32([0.5]))),
        (
            Node("Pad", B, opset=1, paddings=[0, 2, 1, 0], value=7.0),
            Node("Pad", B, i64([0, 2, 1, 0]), f32(7)),
        ),
        (Node("Selu", X, opset=1), Node("Selu", X, alpha=1.6732, gamma=1.0507)),
        (
            Node("Split", B, f32([1, 3]), opset=1, axis=1, outputs=[1, 1]),
            Node("Split", B, i64([1, 3]), axis=1, outputs=[1, 1]),
        ),
        (Node("Tile", B, f32(3), f32(1), opset=1), Node("Tile", B, i64([1, 3]))),
        (
            Node("Upsample", X, opset=1, height_scale=2.0, width_scale=3.0, mode="bilinear"),
            Node("Upsample", X, opset=7, scales=[1.0, 1.0, 2.0, 3.0], mode="linear"),
        ),
    ],
    ids=named,
)
def test_runs_as_its_later_form(old, new, form):
    assert_agree(old.run(form), new.run("static", onnxruntime))


def test_a_batch_normalization_that_is_a_test_does_not_train():
    y, mean, *_ = Node(
        "BatchNormalization", X, *CHANNELS, opset=6, is_test=1, outputs=[1] * 5
    ).run()
    assert_agree([y, mean], [*Node("BatchNormalization", X, *CHANNELS).run(), CHANNELS[2]])


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Add", X, B, axis=4, **BROADCAST), "axis"),
        (Node("Cast", X, opset=1, to="REAL"), "no element type"),
        (Node("Crop", X, opset=1, border=[1, 1]), "expected 4 sizes"),
        (Node("Crop", X, opset=1, border=[3, 0, 3, 0]), "cannot be split"),
        (Node("Crop", X, opset=1, border=[0, 1, 0, 0], scale=[4, 1]), "cannot be split"),
        (Node("GlobalLpPool", X, opset=1, p=1.5), "whole number"),
        (Node("Scale", i64([1]), opset=1, scale=0.5), "floating-point"),
        (Node("Upsample", X, opset=1), "height_scale"),
    ],
)
def test_bad_ones_are_refused(node, message):
    with pytest.raises(ferrule.Error, match=message):
        node.run("dynamic")
