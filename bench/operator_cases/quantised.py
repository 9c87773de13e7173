"""Operators on quantised data."""

import numpy as np

from bench.operator_cases.case import Case
from bench.operator_cases.graphs import (
    Node,
    Tensor,
    below,
    between,
    data,
    mask,
    microsoft,
    op,
    real,
    weight,
)

MAPS = (1, 64, 56, 56)
BYTES, OTHER_BYTES = data("uint8", *MAPS), data("uint8", *MAPS)
TOKENS = data("uint8", 1, 128, 384)

# Scales and zero points. An output's scale spreads it over the bytes.
IN = (0.0213, np.uint8(120))
OTHER = (0.0171, np.uint8(131))
OUT = (0.0467, np.uint8(128))
WEIGHTS = (0.00093, np.int8(0))


def signed(*shape: int) -> Tensor:
    return data("int8", *shape).fixed()


def scales(*shape: int) -> Tensor:
    return between(0.0005, 0.001, *shape).fixed()


def conv(x: Tensor, filters: int, side: int, group: int = 1) -> Node:
    kernel = signed(filters, x.shape[1] // group, side, side)
    weights = (kernel, scales(filters), np.zeros(filters, np.int8))
    bias = data("int32", filters).fixed()
    return op.QLinearConv(x, *IN, *weights, *OUT, bias, group=group, pads=[side // 2] * 4)


def four_bits(rows: int) -> Case:
    depth, width, blocks = 576, 1536, 576 // 32
    weights = data("uint8", width, blocks, 16).fixed(), scales(width * blocks)
    x = real(1, rows, depth)
    return Case(microsoft.MatMulNBits(x, *weights, K=depth, N=width, bits=4, block_size=32))


# Each results in bytes.
ROUNDED = [
    (conv(BYTES, 64, 3), "3x3"),
    (conv(BYTES, 256, 1), "1x1"),
    (conv(BYTES, 64, 3, group=64), "depthwise"),
    (op.QLinearMatMul(TOKENS, *IN, signed(384, 1536), *WEIGHTS, *OUT), ""),
    (
        microsoft.QGemm(
            data("uint8", 128, 384), *IN, signed(1536, 384), *WEIGHTS, None, *OUT, transB=1
        ),
        "",
    ),
    (microsoft.QLinearAdd(BYTES, *IN, OTHER_BYTES, *OTHER, *OUT), ""),
    (microsoft.QLinearMul(BYTES, *IN, OTHER_BYTES, *OTHER, *OUT), ""),
    (microsoft.QLinearMul(BYTES, *IN, data("uint8", 1, 64, 1, 1), *OTHER, *OUT), "per channel"),
    (microsoft.QLinearAveragePool(BYTES, *IN, *OTHER, kernel_shape=[2, 2], strides=[2, 2]), ""),
    (microsoft.QLinearGlobalAveragePool(data("uint8", 1, 2048, 7, 7), *IN, *OTHER), ""),
    (microsoft.QLinearConcat(*OUT, BYTES, *IN, OTHER_BYTES, *OTHER, axis=1), ""),
    (microsoft.QLinearLeakyRelu(BYTES, *IN, *OTHER, alpha=0.1), ""),
    (microsoft.QLinearSigmoid(BYTES, *IN, 1 / 256, np.uint8(0)), ""),
    (
        microsoft.QLinearSoftmax(
            data("uint8", 12, 128, 128), *IN, 1 / 256, np.uint8(0), axis=-1, opset=13
        ),
        "",
    ),
    (microsoft.QLinearWhere(mask(*MAPS), BYTES, *IN, OTHER_BYTES, *OTHER, *OUT), ""),
]

# Blocks of q4_0: a small float16, and 32 codes.
Q4_BLOCKS = Tensor(
    (8192 * 18,), "uint8", lambda rng: rng.integers(0, [256, 32, *[256] * 16], (8192, 18))
)

CASES = [
    *(Case(each.QuantizeLinear(real(*MAPS), *IN)) for each in (op, microsoft)),
    *(Case(each.DequantizeLinear(BYTES, *IN)) for each in (op, microsoft)),
    Case(
        op.QuantizeLinear(real(*MAPS), between(0.01, 0.03, 64).fixed(), np.zeros(64, np.int8)),
        "per channel",
    ),
    Case(op.DequantizeLinear(data("int8", 512, 768), scales(768)), "last axis"),
    Case(op.DequantizeLinear(data("int8", 512, 768), scales(512, 24), block_size=32), "blocks"),
    Case(op.DequantizeLinear(data("int32", 256, 768), 0.001)),
    Case(op.DynamicQuantizeLinear(real(1, 128, 1536), outputs=3)),
    *(Case(root, note, "one step") for root, note in ROUNDED),
    Case(op.ConvInteger(BYTES, data("uint8", 64, 64, 3, 3).fixed(), IN[1], OTHER[1], pads=[1] * 4)),
    Case(op.MatMulInteger(TOKENS, signed(384, 1536), IN[1]), "by weights"),
    Case(op.MatMulInteger(data("uint8", 12, 128, 64), data("uint8", 12, 64, 128), IN[1], OTHER[1])),
    Case(microsoft.MatMulIntegerToFloat(TOKENS, signed(384, 1536), IN[0], scales(1536), IN[1])),
    Case(microsoft.DynamicQuantizeMatMul(real(1, 128, 384), signed(384, 1536), scales(1536))),
    four_bits(1),
    four_bits(128),
    Case(
        microsoft.GatherBlockQuantized(
            data("uint8", 8192, 288).fixed(), below(8192, 1, 128), scales(8192, 18), block_size=32
        )
    ),
    Case(
        microsoft.QMoE(
            real(16, 512),
            real(16, 8),
            *(data("uint8", 8, 1024, 256).fixed(), scales(8, 1024, 16), None),
            *(data("uint8", 8, 512, 256).fixed(), scales(8, 512, 16)),
            k=2,
            block_size=32,
            activation_type="swiglu",
            swiglu_fusion=1,
        )
    ),
    Case(
        microsoft.QAttention(
            TOKENS,
            signed(384, 1152),
            weight(1152),
            IN[0],
            WEIGHTS[0],
            None,
            IN[1],
            WEIGHTS[1],
            num_heads=12,
        )
    ),
    Case(
        microsoft.DynamicQuantizeLSTM(
            real(100, 1, 128),
            *(signed(1, 128, 512) for _ in range(2)),
            weight(1, 1024),
            *[None] * 4,
            *[[WEIGHTS[0]], [WEIGHTS[1]]] * 2,
            hidden_size=128,
        ),
        check="shapes",  # Only ONNX Runtime quantises the input and the state.
    ),
    Case(op.Pack(below(16, 512, 1024, dtype="uint8"), bits=4), check="no peer", opset=29),
    Case(op.Unpack(data("uint8", 512, 512), 1024, bits=4), check="no peer", opset=29),
    Case(op.DequantizePacked(Q4_BLOCKS, format="gguf:q4_0", shape=[512, 512]), "", "no peer", 29),
]
