"""Matrix products, attention and recurrent layers."""

from bench.operator_cases.case import Case
from bench.operator_cases.graphs import (
    Domain,
    Tensor,
    below,
    between,
    data,
    given,
    microsoft,
    op,
    real,
    weight,
)

TOKENS = real(1, 128, 384)


def heads(count: int, length: int) -> Tensor:
    return real(1, count, length, 64)


def recurrent(name: str, gates: int, steps: int, batch: int, direction: str = "forward") -> Case:
    ways, width = 1 + (direction == "bidirectional"), 128
    weights = [weight(ways, gates * width, width) for _ in range(2)]
    bias = weight(ways, 2 * gates * width)
    x = real(steps, batch, width)
    return Case(op[name](x, *weights, bias, hidden_size=width, direction=direction), direction)


PRODUCTS = [
    Case(TOKENS @ weight(384, 1536), "by weights"),
    Case(real(1, 1, 768) @ weight(768, 3072), "by weights"),
    Case(heads(12, 128) @ real(1, 12, 64, 128)),
    Case(real(64, 3, 49, 49) @ real(64, 3, 49, 32)),
    Case(real(20000, 3) @ real(3, 3)),
    Case(real(10000, 384) @ real(384)),
    Case(real(1, 4096) @ real(4096, 1000)),
    Case(data("float16", 1, 128, 384) @ weight(384, 384, dtype="float16"), "by weights"),
    Case(data("float64", 256, 512) @ data("float64", 512, 512)),
    Case(data("float64", 1000, 64) @ weight(64, 10, dtype="float64"), "by weights"),
    *(Case(data(each, 128, 128) @ data(each, 128, 128)) for each in ("int32", "int64")),
    Case(op.Gemm(real(1, 2048), weight(1000, 2048), weight(1000), transB=1)),
    Case(op.Gemm(real(300, 1024), weight(364, 1024), weight(364), transB=1)),
    Case(op.Gemm(data("float64", 256, 256), weight(128, 256, dtype="float64"), transB=1)),
    Case(microsoft.FusedGemm(real(128, 384), weight(384, 384), weight(384), activation="Relu")),
    Case(microsoft.FusedMatMul(heads(12, 128), heads(12, 128), transB=1, alpha=0.125)),
    Case(op.Einsum(heads(12, 128), heads(12, 128), equation="bhid,bhjd->bhij"), "scores"),
    Case(op.Einsum(real(1, 100, 256), real(1, 256, 48, 48), equation="bqc,bchw->bqhw"), "masks"),
    Case(op.Einsum(real(512, 384), real(512, 384), equation="ij,ij->i"), "dots of rows"),
    Case(op.GroupedMatMul(real(64, 256), weight(8, 256, 512), below(8, 64, 2)), "", "no peer", 29),
    Case(op.Det(real(2000, 3, 3))),
]


def decoder_attention(steps: int, past: int) -> Case:
    node = microsoft.GroupQueryAttention(
        real(1, steps, 15 * 64),
        None,
        None,
        *(heads(3, past) for _ in range(2)),
        given([past + steps - 1], "int32"),
        given(past + steps, "int32"),
        *(weight(2048, 32) for _ in range(2)),
        num_heads=9,
        kv_num_heads=3,
        do_rotary=1,
        outputs=3,
    )
    return Case(node)


ATTENTION = [
    Case(op.Attention(*(heads(12, 128) for _ in range(3))), opset=23),
    Case(
        op.Attention(heads(8, 256), heads(2, 256), heads(2, 256), is_causal=1), "causal", opset=23
    ),
    Case(
        op.Attention(
            *(heads(12, 1) for _ in range(3)), None, heads(12, 511), heads(12, 511), outputs=3
        ),
        "with a cache",
        opset=23,
    ),
    Case(
        Domain("ai.onnx.preview.").FlexAttention(*(heads(12, 128) for _ in range(3))),
        check="no peer",
        opset=26,
    ),
    Case(
        op.LinearAttention(
            *(real(1, 64, 512, spread=0.125) for _ in range(3)),
            None,
            between(-1, 0, 1, 64, 8),
            between(0, 1, 1, 64, 8),
            q_num_heads=8,
            kv_num_heads=8,
            outputs=2,
        ),
        opset=27,
    ),
    Case(
        microsoft.Attention(
            TOKENS, weight(384, 1152), weight(1152), given([100], "int32"), num_heads=12
        )
    ),
    Case(microsoft.MultiHeadAttention(*(real(1, 128, 384) for _ in range(3)), num_heads=12)),
    Case(
        op.RotaryEmbedding(heads(12, 256), weight(2048, 32), weight(2048, 32), given([range(256)])),
        opset=23,
    ),
    Case(
        microsoft.RotaryEmbedding(
            heads(12, 256), given([range(256)]), weight(2048, 32), weight(2048, 32)
        )
    ),
    decoder_attention(256, 0),
    decoder_attention(1, 511),
]

RECURRENT = [
    recurrent("LSTM", 4, 100, 1, "bidirectional"),
    recurrent("LSTM", 4, 50, 16),
    Case(
        op.LSTM(
            real(200, 1, 64),
            *(weight(1, 256, 64) for _ in range(2)),
            *[None] * 4,
            weight(1, 192),
            hidden_size=64,
        ),
        "with peepholes",
    ),
    recurrent("GRU", 3, 100, 1),
    recurrent("GRU", 3, 50, 8, "bidirectional"),
    recurrent("RNN", 1, 100, 1),
]

CASES = [*PRODUCTS, *ATTENTION, *RECURRENT]
