"""A node or more for each operator of ONNX Runtime's own that quantised models have."""

import numpy as np

from single_node import MICROSOFT, Node, byte, f32, i32, real


def signed(*shape):
    """Of 7 bits: ONNX Runtime's sums of larger weights may saturate."""
    return byte(*shape, dtype=np.int8) // 2


def scales(*shape):
    return np.asarray(abs(real(*shape)) / 100 + np.float32(0.002))


def encoding(scale, zero=120, dtype=np.uint8):
    return f32(scale), np.array(zero, dtype)


def encoded(*shape, scale=0.03, zero=120, dtype=np.uint8):
    return byte(*shape, dtype=dtype), *encoding(scale, zero, dtype)


def microsoft(name, *inputs, **attributes):
    return Node(f"{MICROSOFT}.{name}", *inputs, **attributes)


def n_bits(bits, zeros=None, *rest, depth=40):
    weights = byte(5, 3, 2 * bits)
    inputs = real(2, 3, depth), weights, scales(5, 3), zeros, *rest
    return microsoft("MatMulNBits", *inputs, K=depth, N=5, bits=bits, block_size=16)


def attention(*rest, **attributes):
    inputs = byte(2, 3, 8), signed(8, 24), real(24), f32(0.01), *rest
    return microsoft("QAttention", *inputs, num_heads=2, **attributes)


def lstm(*per_matrix, **attributes):
    """Here ONNX Runtime also quantises x and the state, so these are exact in 8 bits."""
    ways = per_matrix[0]
    x, state = f32(byte(1, 2, 6)), f32(byte(ways, 2, 3))
    x[..., 0] = state[..., 0] = 255
    matrices = signed(ways, 6, 12), signed(ways, 3, 12)
    rest = real(ways, 24), None, state / 256, real(ways, 2, 3), None
    parameters = [make(*per_matrix) for make in (scales, lambda *s: np.zeros(s, np.int8)) * 2]
    inputs = x / 256, *matrices, *rest, *parameters
    return microsoft("DynamicQuantizeLSTM", *inputs, outputs=(1, 1, 1), hidden_size=3, **attributes)


SIGNED = {"zero": -9, "dtype": np.int8}
SUMS = i32(real(5) * 999)

QUANTIZED_NODES = [
    microsoft("QuantizeLinear", real(2, 3), scales(3), byte(3), axis=1),
    microsoft("DequantizeLinear", byte(2, 3, dtype=np.uint16), scales(), np.array(9, np.uint16)),
    microsoft("QLinearAdd", *encoded(2, 3, 9), *encoded(3, 1, scale=0.017), *encoding(0.041)),
    attention(scales(24), i32([[1, 1, 0], [1, 1, 1]]), byte(), signed(24) // 8),
    attention(scales(), None, byte(), None, real(2, 2, 2, 5, 4), outputs=(1, 1), unidirectional=1),
    microsoft(
        "QLinearMul", *encoded(9, **SIGNED), *encoded(4, 9, **SIGNED), *encoding(0.07, **SIGNED)
    ),
    microsoft("QLinearSigmoid", *encoded(4, 9), *encoding(1 / 256, 0)),
    microsoft("QLinearLeakyRelu", *encoded(4, 9), *encoding(0.019, 50), alpha=0.3),
    microsoft("QLinearSoftmax", *encoded(2, 3, 4), *encoding(1 / 256, 0), axis=1),
    microsoft("QLinearSoftmax", *encoded(2, 3, 4), *encoding(1 / 256, 0), axis=1),
    microsoft("QLinearConcat", *encoding(0.04), *encoded(2, 3), *encoded(2, 5, scale=0.1), axis=-1),
    microsoft("QLinearWhere", real(4, 9) > 0, *encoded(4, 9), *encoded(9, zero=3), *encoding(0.04)),
    microsoft(
        "QLinearAveragePool",
        *encoded(1, 3, 6, 5),
        *encoding(0.021),
        kernel_shape=[3, 2],
        pads=[1, 0, 1, 1],
        strides=[2, 1],
    ),
    microsoft(
        "QLinearAveragePool",
        *encoded(1, 6, 5, 3),
        *encoding(0.021),
        kernel_shape=[2, 3],
        channels_last=1,
    ),
    microsoft("QLinearGlobalAveragePool", *encoded(2, 3, 4, 5), *encoding(0.007)),
    microsoft("QLinearGlobalAveragePool", *encoded(2, 4, 5, 3), *encoding(0.007), channels_last=1),
    microsoft(
        "QGemm", *encoded(3, 7), signed(5, 7), scales(5), signed(5) // 8, SUMS, transB=1, alpha=0.5
    ),
    microsoft("QGemm", *encoded(7, 3), *encoded(7, 5), SUMS, *encoding(0.3), transA=1),
    microsoft("DynamicQuantizeMatMul", real(2, 3, 7), signed(7, 5), scales(5), None, real(5)),
    microsoft("DynamicQuantizeMatMul", real(3, 7), *encoded(7, 5)),
    microsoft(
        "MatMulIntegerToFloat",
        byte(2, 3, 7),
        byte(7, 5),
        scales(),
        scales(5),
        byte(),
        byte(5),
        real(5),
    ),
    lstm(1),
    lstm(2, 12, direction="bidirectional"),
    n_bits(2),
    n_bits(4, byte(5, 2), None, real(5)),
    n_bits(4, real(5, 3), i32(byte(48) % 3), depth=48),
    n_bits(8, byte(5, 3)),
    microsoft(
        "FusedGemm",
        real(3, 4),
        real(5, 4),
        real(5),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.3,
    ),
    Node("SimplifiedLayerNormalization", real(2, 3, 4), real(3, 4), outputs=(1, 1), axis=1),
    microsoft(
        "SkipSimplifiedLayerNormalization",
        real(2, 3, 8),
        real(2, 3, 8),
        real(8),
        real(8),
        outputs=(1, 0, 0, 1),
    ),
]

# Its attribute has the name of one of Node's own parameters.
for node, opset in zip(
    (n for n in QUANTIZED_NODES if n.type == "QLinearSoftmax"), (11, 13), strict=True
):
    node.attributes["opset"] = opset
