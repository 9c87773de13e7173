"""Element-wise operators, casts, their chains, and operators that make values."""

from typing import Any

import numpy as np

from bench.operator_cases.case import Case
from bench.operator_cases.graphs import (
    Domain,
    Node,
    Tensor,
    Value,
    below,
    between,
    data,
    element,
    given,
    mask,
    microsoft,
    op,
    real,
    weight,
)

MAPS = (1, 64, 56, 56)  # A convolutional network's activations.
TOKENS = (1, 128, 1536)  # A transformer's.
SCORES = (1, 12, 128, 128)
FLOAT, INT64 = element("float32"), element("int64")

X = real(*TOKENS)
POSITIVE = between(0.01, 10, *TOKENS)
UNIT = between(-0.99, 0.99, *TOKENS)
NOT_ALL_FINITE = Tensor(
    TOKENS, "float32", lambda rng: rng.choice([np.nan, np.inf, *range(50)], TOKENS)
)

ON_ANY_FLOAT = """Abs Asinh Atan Ceil Celu Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid HardSwish
LeakyRelu Mish Neg Relu Round Selu Shrink Sigmoid Sign Sin Sinh Softplus Softsign Tan Tanh
ThresholdedRelu"""

UNARY = [
    *(Case(op[name](X)) for name in ON_ANY_FLOAT.split()),
    *(Case(op[name](POSITIVE)) for name in ("Log", "Reciprocal", "Sqrt")),
    *(Case(op[name](UNIT)) for name in ("Acos", "Asin", "Atanh")),
    *(Case(op[name](UNIT), check="no peer", opset=29) for name in ("Expm1", "Log1p")),
    *(Case(op[name](NOT_ALL_FINITE)) for name in ("IsInf", "IsNaN")),
    Case(op.Acosh(between(1, 10, *TOKENS))),
    Case(op.Sin(between(0, 3000, 1, 48000, 9)), "phases of a vocoder"),
    Case(op.Gelu(X, approximate="tanh"), "tanh"),
    Case(op.Swish(X), opset=24),
    Case(op.Clip(real(*MAPS, spread=4), 0.0, 6.0)),
    Case(op.Clip(data("int64", 512, 512), 0, 511)),
    Case(op.Affine(X, alpha=2.0, beta=0.5), opset=9),
    Case(op.Scale(X, scale=0.125), opset=9),
    Case(op.ScaledTanh(X, alpha=1.7, beta=0.67), opset=9),
    Case(op.ParametricSoftplus(X, alpha=0.2, beta=5.0), opset=9),
    Case(op.ImageScaler(real(1, 3, 416, 416), scale=0.004, bias=[0.1, 0.2, 0.3]), opset=9),
    *(Case(microsoft[name](X)) for name in ("Gelu", "QuickGelu")),
    *(Case(microsoft[name](X, weight(1536))) for name in ("BiasGelu", "FastGelu")),
    *(Case(op[name](data("float16", *TOKENS))) for name in ("Relu", "Sigmoid", "Tanh")),
    *(Case(op[name](data("float64", *TOKENS))) for name in ("Exp", "Sin", "Tanh")),
    Case(op.Sqrt(between(0, 10, *TOKENS, dtype="float64"))),
    Case(op.Abs(data("int64", 512, 512))),
    Case(op.Neg(data("int32", 512, 512))),
    Case(op.Not(mask(1, 1, 1024, 1024))),
    Case(op.BitwiseNot(data("uint8", 1080, 1920))),
]

BROADCASTS = {
    "same shapes": (MAPS, MAPS),
    "scalar": (TOKENS, ()),
    "last axis": (TOKENS, (1536,)),
    "per channel": (MAPS, (64, 1, 1)),
    "per row": (TOKENS, (1, 128, 1)),
    "outer": ((512, 1), (1, 512)),
    "short rows": ((25200, 4), (4,)),
}


def binary(name: str, dtype: str, *broadcasts: str) -> list[Case]:
    def one(broadcast: str) -> Case:
        left, right = BROADCASTS[broadcast]
        divides = name in ("Div", "Mod")
        other = between(2, 100, *right, dtype=dtype) if divides else data(dtype, *right)
        is_computed = broadcast in ("same shapes", "per row", "outer")
        return Case(
            op[name](data(dtype, *left), other if is_computed else other.fixed()), broadcast
        )

    return [one(each) for each in broadcasts]


BINARY = [
    *binary("Add", "float32", *BROADCASTS),
    *binary("Mul", "float32", "same shapes", "scalar", "per channel", "outer", "short rows"),
    *binary("Sub", "float32", "same shapes", "per row"),
    *binary("Div", "float32", "same shapes", "scalar", "per row"),
    *binary("Add", "float16", "same shapes", "last axis"),
    *binary("Mul", "float16", "scalar", "per channel"),
    *binary("Add", "float64", "same shapes", "last axis"),
    *binary("Mul", "float64", "scalar", "short rows"),
    *binary("Div", "float64", "per row"),
    *binary("Add", "int32", "same shapes", "last axis"),
    *binary("Mul", "int32", "scalar"),
    *binary("Div", "int32", "scalar"),
    *binary("Add", "int64", "same shapes", "short rows"),
    *binary("Sub", "int64", "outer"),
    *binary("Mul", "int64", "scalar"),
    *binary("Div", "int64", "scalar"),
    *binary("Mod", "int64", "scalar"),
    *binary("Add", "uint8", "same shapes", "per channel"),
    *binary("Max", "float32", "same shapes", "scalar", "outer"),
    *binary("Min", "float32", "same shapes", "short rows"),
    *binary("Min", "int64", "scalar"),
    *binary("Max", "uint8", "same shapes"),
    *binary("Equal", "int64", "scalar", "outer"),
    *binary("Equal", "int32", "same shapes"),
    *binary("Greater", "float32", "scalar", "same shapes"),
    *binary("Greater", "uint8", "scalar"),
    *binary("GreaterOrEqual", "float32", "per row"),
    *binary("Less", "float32", "short rows"),
    *binary("Less", "float16", "scalar"),
    *binary("LessOrEqual", "int64", "outer"),
    *binary("And", "bool", "same shapes", "outer"),
    *binary("Or", "bool", "same shapes", "last axis"),
    *binary("Xor", "bool", "same shapes"),
    *binary("BitwiseAnd", "uint8", "scalar"),
    *binary("BitwiseOr", "int32", "same shapes"),
    *binary("BitwiseXor", "int64", "same shapes"),
    Case(data("int64", 1024, 1) + data("int64", 1, 1024), "outer"),
    Case(real(*SCORES) + real(1, 1, 1, 128), "a mask"),
    Case(real(1, 672, 14, 14) * real(1, 672, 1, 1), "squeeze and excite"),
    Case(real(300, 1, 4) - real(1, 300, 4), "pairs of boxes"),
    Case(op.Mod(POSITIVE, 1.0, fmod=1)),
    Case(op.BitShift(data("uint8", 1024, 512), np.uint8(4), direction="RIGHT")),
    Case(op.Pow(X, 2.0), "by 2"),
    Case(op.Pow(X, 3.0), "by 3"),
    Case(op.Pow(between(0, 10, 1000, 1000), 0.3), "by 0.3"),
    Case(op.Pow(10000.0, UNIT), "of a constant"),
    Case(op.Pow(data("float64", *TOKENS), given(2, "float64").fixed()), "by 2"),
    Case(op.PRelu(real(*MAPS), weight(64, 1, 1))),
    *(Case(op[name](*(real(*MAPS) for _ in range(3))), "of three") for name in ("Sum", "Mean")),
    Case(op.SwiGLU(X, real(*TOKENS)), check="no peer", opset=28),
    Case(op.GeGLU(X, real(*TOKENS)), check="no peer", opset=29),
    Case(op.Where(mask(*MAPS), real(*MAPS), real(*MAPS)), "float32"),
    Case(op.Where(mask(1, 1, 128, 128), real(*SCORES), -1e4), "float32 scores"),
    Case(op.Where(mask(512, 512), data("int64", 512, 512), 0), "int64"),
]

CAST_PAIRS = """float32:float16 float16:float32 float32:float64 float64:float32 float32:int32
float32:int64 int64:float32 int32:float32 int64:int32 int32:int64 uint8:float32 int16:float32
bool:float32 bool:int64 int64:bool float32:bool"""

CASTS = [
    *(
        Case(op.Cast(data(source, *TOKENS), to=element(target)), f"to {target}")
        for source, target in (pair.split(":") for pair in CAST_PAIRS.split())
    ),
    Case(op.Cast(between(0, 255, 1, 3, 512, 512), to=element("uint8")), "to uint8"),
    Case(op.CastLike(data("int64", *TOKENS), 1.0)),
    Case(op.BitCast(X, to=element("int32")), opset=26),
]


def snake(x: Value, channels: int) -> Node:
    alpha = between(0.5, 2, 1, channels, 1).fixed()
    return x + op.Pow(op.Sin(x * alpha), 2.0) * op.Reciprocal(alpha)


def rotary(x: Value) -> Node:
    first, second = (op.Slice(x, [at], [at + 32], [-1]) for at in (0, 32))
    cos, sin = (between(-1, 1, 1, 1, 256, 64) for _ in range(2))
    return x * cos + op.Concat(op.Neg(second), first, axis=-1) * sin


def causal_mask(padding: Value, places: Value) -> Node:
    earlier = op.LessOrEqual(places, op.Transpose(places))
    seen = op.Cast(op.And(op.Cast(padding, to=element("bool")), earlier), to=FLOAT)
    return op.Sub(1.0, seen) * -1e4


def boxes_from_anchors(deltas: Value, count: int) -> Node:
    shift, growth = (op.Slice(deltas, [at], [at + 2], [1]) for at in (0, 2))
    centres, sizes = (between(16, 512, count, 2).fixed() for _ in range(2))
    centre, half = shift * sizes + centres, op.Exp(op.Min(growth, 4.135)) * sizes * 0.5
    return op.Clip(op.Concat(centre - half, centre + half, axis=1), 0.0, 800.0)


def normalised(pixels: Value, *shape: int) -> Node:
    mean, deviation = (between(0.2, 0.5, *shape).fixed() for _ in range(2))
    return (op.Cast(pixels, to=FLOAT) / 255.0 - mean) / deviation


def log_buckets(distance: Value) -> Node:
    """Relative positions, as in T5 and DeBERTa."""
    size = op.Abs(distance)
    far = op.Ceil(op.Log(op.Cast(op.Max(size, 1), to=FLOAT) / 128.0) * 91.7) + 128.0
    return op.Where(op.Less(size, 128), distance, op.Cast(far, to=INT64) * op.Sign(distance))


CHAINS = {
    "Snake": snake(real(1, 128, 2400), 128),
    "rotary embedding": rotary(real(1, 12, 256, 64)),
    "causal mask": causal_mask(below(2, 1, 1, 1, 512), given([range(512)])),
    "box decoding": boxes_from_anchors(real(25200, 4, spread=0.3), 25200),
    "normalisation": normalised(data("uint8", 1, 3, 480, 640), 3, 1, 1),
    "normalisation, channels last": op.Transpose(
        normalised(data("uint8", 1, 480, 640, 3), 3), perm=[0, 3, 1, 2]
    ),
    "back to bytes": op.Cast(
        op.Round(op.Clip(real(1, 3, 512, 512), 0.0, 1.0) * 255.0), to=element("uint8")
    ),
    "GELU by tanh": X * 0.5 * (op.Tanh((X + op.Pow(X, 3.0) * 0.044715) * 0.797885) + 1.0),
    "gated SiLU": X * op.Sigmoid(X) * real(*TOKENS),
    "WaveNet's gate": op.Tanh(real(1, 192, 800)) * op.Sigmoid(real(1, 192, 800)),
    "decibels": op.Log(op.Max(op.Pow(real(257, 800), 2.0) + op.Pow(real(257, 800), 2.0), 1e-10))
    * 4.343,
    "position buckets": log_buckets(below(512, 256, 1) - below(512, 1, 256)),
}

LATENT = (1, 4, 128, 128)
RANDOM = [
    *(op[name](shape=LATENT) for name in ("RandomNormal", "RandomUniform")),
    *(op[name](real(1, 192, 400)) for name in ("RandomNormalLike", "RandomUniformLike")),
    op.Bernoulli(between(0, 1, 128, 768)),
    op.Multinomial(real(4, 50257)),
    op.Dropout(real(1, 128, 768), 0.1, True),
]


def optimiser(name: str, states: int, **attributes: Any) -> Case:
    tensors = [real(768, 256), real(768, 256), *(between(0, 1, 768, 256) for _ in range(states))]
    make = Domain("ai.onnx.preview.training.")[name]
    return Case(make(0.01, 10, *tensors, outputs=1 + states, **attributes), check="no peer")


CASES = [
    *UNARY,
    *BINARY,
    *CASTS,
    *(Case(root, note, is_chain=True) for note, root in CHAINS.items()),
    *(Case(root, check="shapes") for root in RANDOM),
    Case(op.Constant(value=weight(256, 768))),
    Case(op.ConstantOfShape(given([1, 12, 128, 128]))),
    Case(op.Range(0, given(100_000), 1)),
    Case(op.Range(0.0, given(48000.0), 1.0)),
    Case(op.EyeLike(real(512, 512))),
    optimiser("Adagrad", 1),
    optimiser("Adam", 2),
    optimiser("Momentum", 1, alpha=0.9, beta=1.0, mode="standard", norm_coefficient=0.001),
]
