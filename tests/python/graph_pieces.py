"""The pattern of each rewrite in src/passes, and its near misses.

A piece takes a Builder and a tensor of the Builder's shape, and returns another such tensor. Each
`g.unless` in it is a near miss. A view leaves no step in a profile, so a rewrite of views shows by
what fuses across them once they are gone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Piece(NamedTuple):
    build: Callable
    rewrites: list[str]
    kernels: list[str]  # The first words of each step's kernel, once it has fused.
    rounds: bool  # Whether the least change of its input can move its output by a whole step.
    dynamic: bool  # Whether it fuses at these small sizes only if the model leaves them open.


PIECES = {}


def piece(rewrites, kernels, rounds=False, dynamic=False):
    def add(build):
        steps = kernels.split(", ")
        PIECES[build.__name__] = Piece(build, rewrites.split(), steps, rounds, dynamic)
        return build

    return add


@piece("fold_constants", "conv")
def computed_weights(g, x):
    weights = g.normal(g.c, g.c, 1, 1)
    source = g.unless("fed", g.value, g.fed)(weights)
    return g.Conv(x, g.Transpose(g.Mul(source, 0.2), perm=[1, 0, 2, 3]))


@piece("merge_duplicates", "chain of 2")
def twins(g, x):
    second = g.unless("constant", 0.5, 0.75)
    return g.Mul(g.Sub(x, 0.5), g.Sub(*g.unless("order", (x, second), (second, x))))


@piece("remove_identity", "conv")
def identities(g, x):
    y = g.Cast(g.Dropout(g.Identity(g.Relu(g.conv(x)))), to=g.element)
    y = g.Div(g.times(y, g.unless("factor", 1.0, 1.1)), g.unless("divisor", 1.0, -1.0))
    start, end, step = g.unless("backwards", (0, 99, 1), (-1, -99, -1))
    y = g.Slice(y, [start], [end], [1], [step])
    y = g.Pad(y, [0, 0, g.unless("shifted", 0, 1), 0, 0, 0, 0, 0])
    y = g.Slice(y, [0], g.Shape(x, start=2, end=3), [2])
    return g.plus(g.Concat(g.Expand(y, [g.c, 1, 1]), axis=0), x)


@piece("respell", "conv")
def sum_of_two(g, x):
    return g.Relu(g.Sum(g.CastLike(g.conv(x), x), *g.unless("three", [x], [x, x])))


@piece("respell", "element-wise")
def gathered_channel(g, x):
    index = g.unless("fed", g.value, g.fed)(np.array(g.pick([0, 3, -1])))
    return g.Add(x, g.Unsqueeze(g.Gather(x, index, axis=1), [1]))


@piece("respell", "matmul")
def gemm_of_computed(g, x):
    other, alpha = g.fed(g.normal(g.w, g.w) / 2), g.unless("alpha", 1.0, 0.5)
    product = g.Gemm(g.Flatten(x, axis=3), other, transB=g.pick([0, 1]), alpha=alpha)
    return g.Reshape(product, g.Shape(x))


@piece("merge_views", "conv")
def there_and_back(g, x):
    y = g.Transpose(g.conv(x), perm=[0, 2, 3, 1])
    y = g.Transpose(y, perm=g.unless("order", [0, 3, 1, 2], [0, 3, 2, 1]))
    return g.Relu(g.Reshape(g.Flatten(y, axis=2), g.Shape(x)))


@piece("undo_split", "conv")
def split_and_joined(g, x):
    a, b = g.Split(g.conv(x), axis=1, num_outputs=2, outputs=2)
    parts = g.unless("twice", g.unless("order", (a, b), (b, a)), (a, a))
    return g.Relu(g.Reshape(g.Concat(*parts, axis=g.unless("axis", -3, 2)), g.Shape(x)))


@piece("nest_concats", "conv, conv, conv, conv")
def dense_block(g, x):
    a = g.conv(x)
    b = g.conv(a)
    c = g.conv(g.Concat(a, b, axis=1), inputs=2 * g.c)
    return g.conv(g.Concat(*g.unless("order", (a, b), (b, a)), c, axis=1), inputs=3 * g.c)


@piece("fuse_activation", "element-wise Swish")
def silu(g, x):
    return g.times(x, g.Sigmoid(g.unless("argument", x, g.Neg(x))))


@piece("fuse_activation", "element-wise Gelu")
def gelu(g, x):
    root = g.unless("root", 2**0.5, 1.5)
    argument = g.Div(x, root) if g.pick([True, False]) else g.times(x, 1 / root)
    gate = g.plus(g.Erf(argument), g.unless("one", 1.0, 1.1))
    half = g.unless("broadcast", g.unless("half", 0.5, 0.55), np.linspace(0.5, 1, g.w))
    a, b, c = ([x, gate, half][each] for each in g.rng.permutation(3))
    return g.times(g.times(a, b), c)


@piece("fuse_activation", "element-wise Gelu")
def gelu_by_tanh(g, x):
    power = g.unless("power", 3.0, 2.0)
    cubic = g.plus(x, g.times(g.Pow(x, power), g.unless("coefficient", 0.044715, 0.1)))
    gate = g.plus(g.Tanh(g.times(cubic, g.unless("root", 0.7978846, 0.7))), 1.0)
    return g.times(g.times(x, 0.5), gate)


@piece("fuse_activation", "element-wise HardSwish")
def hard_swish(g, x):
    gate = g.Clip(g.plus(x, g.unless("shift", 3.0, 2.0)), 0.0, g.unless("top", 6.0, 5.0))
    return g.Div(g.times(x, gate), g.unless("divisor", 6.0, 5.0))


@piece("fuse_activation", "element-wise HardSwish")
def hard_sigmoid_gate(g, x):
    gate = g.HardSigmoid(x, alpha=g.pick([0.2, 1 / 6]))
    return g.times(g.unless("gated", x, g.Abs(x)), gate)


@piece("fuse_elementwise", "chain of 4")
def snake(g, x):
    sine = g.Sin(g.times(x, g.normal(g.c, 1, 1)))
    return g.plus(
        x, g.times(sine, g.unless("read by a view", sine, g.Transpose(g.Neg(g.Transpose(sine)))))
    )


@piece("fuse_elementwise", "linear, epilogue chain")
def gated_linear(g, x):
    gate = g.unless("broadcast", g.fed(g.normal(g.w)), g.fed(g.normal(g.h, 1)))
    return g.times(g.Softsign(g.linear(x)), gate)


@piece("fuse_layer_norm respell", "layer norm")
def layer_norm(g, x):
    centred = g.Sub(x, g.ReduceMean(x, g.unless("mean's axis", [g.pick([-1, 3])], [2])))
    square = g.Pow(g.unless("uncentred", centred, x), g.unless("power", 2.0, 4.0))
    variance = g.ReduceMean(square, g.unless("variance's axes", [-1], [2, 3]))
    y = g.Div(centred, g.Sqrt(g.plus(variance, g.pick([1e-2, 0.5]))))
    y = g.times(y, g.normal(*g.unless("scale's axis", [g.w], [g.c, 1, 1])))
    return g.plus(y, g.normal(*g.unless("bias's axes", [1, g.w], [g.c, 1, g.w])))


@piece("fuse_layer_norm", "layer norm")
def layer_norm_without_weights(g, x):
    centred = g.Sub(x, g.ReduceMean(x, [-1]))
    variance = g.ReduceMean(g.Mul(centred, centred), [-1])
    epsilon = g.unless("epsilon's axis", 0.01, g.positive(g.w))
    return g.Div(centred, g.Sqrt(g.plus(variance, epsilon)))


@piece("fuse_conv", "conv")
def padded_conv(g, x):
    pads = g.pick([[0, 0, 1, 1, 0, 0, 1, 1], [0, 0, 2, 0, 0, 0, 0, 2]])
    y = g.Pad(x, pads, g.unless("value", 0.0, 1.0), mode=g.unless("mode", "constant", "edge"))
    return g.conv(y, 3, pad=0)


@piece("fuse_linear hoist_reshape", "linear")
def gemm_between_reshapes(g, x):
    rows = g.Reshape(x, [-1, g.w])
    bias = g.normal(*g.unless("bias's axis", [g.w], [g.n * g.c * g.h, 1]))
    weights = g.unless("fed", g.value, g.fed)(g.normal(g.w, g.w) / 2)
    y = g.Gemm(rows, weights, bias, alpha=0.5, beta=g.pick([1.0, 2.0]), transB=g.pick([0, 1]))
    return g.plus(g.Relu(g.Reshape(y, g.Shape(x))), x)


def scores(g, q, k):
    keys = g.Transpose(k, perm=[0, 1, 3, 2])
    return g.Div(g.MatMul(q, keys), g.unless("negative scale", 8.0, -8.0))


@piece("fuse_attention", "attention")
def attention(g, x):
    mask = g.fed(g.normal(*g.pick([[g.h], [g.h, g.h], [g.n, 1, 1, g.h]])))
    masked = g.unless("mask's operator", g.plus, g.times)(scores(g, x, x), mask)
    return g.MatMul(g.Softmax(masked, axis=g.unless("axis", g.pick([-1, 3]), 2)), x)


@piece("fuse_attention", "attention")
def attention_with_a_masked_row(g, x):
    mask = np.where(np.tri(g.h, k=-1), 0, -np.inf)
    p = g.Softmax(g.Add(scores(g, x, x), mask))
    return g.MatMul(g.Where(g.IsNaN(p), g.unless("filling", 0.0, 0.25), p), x)


@piece("fuse_attention merge_views", "attention")
def attention_of_joined_heads(g, x):
    batch, length = g.size(x, 0), g.size(x, 2)
    height = g.Mul(batch, g.c)
    stack = g.reshape(x, height, -1, g.w)
    p = g.Softmax(g.Mul(g.MatMul(stack, g.Transpose(stack, perm=[0, 2, 1])), 0.125))
    keys = g.size(stack, 1)
    parted = g.reshape(p, batch, g.c, length, keys)
    if g.unless("height", False, True):
        rejoined, values = g.reshape(parted, 1, -1, keys), g.Slice(stack, [0], [1], [0])
    else:
        rejoined, values = g.reshape(parted, height, length, keys), stack
    return g.Reshape(g.MatMul(rejoined, values), g.Shape(x))


def affine_chain(g, y):
    y = g.BatchNormalization(y, g.positive(g.c), g.normal(g.c), g.normal(g.c), g.positive(g.c))
    y = g.times(y, g.positive(*g.unless("scale's axis", g.pick([[], [g.c, 1, 1]]), [g.w])))
    shift = g.normal(1, g.c, 1, 1)
    y = g.Sub(*g.unless("order", (y, shift), (shift, y)))
    return g.Div(y, g.positive(*g.unless("divisor's axis", [1], [g.h, 1])))


@piece("fold_affine", "conv")
def conv_and_affine(g, x):
    return affine_chain(g, g.conv(x, g.pick([1, 3])))


@piece("fold_affine", "conv")
def transposed_conv_and_affine(g, x):
    weights = g.unless("fed", g.value, g.fed)(g.normal(g.c, g.c, 3, 3) / 16)
    bias = g.pick([[], [g.normal(g.c)]])
    return affine_chain(g, g.ConvTranspose(x, weights, *bias, pads=[1] * 4))


@piece("fold_affine", "chain of 3")
def lone_batch_norm(g, x):
    mean = g.unless("fed", g.value, g.fed)(g.normal(g.c))
    return g.Relu(g.BatchNormalization(x, g.positive(g.c), g.normal(g.c), mean, g.positive(g.c)))


@piece("extend_epilogue", "conv")
def residual_conv(g, x):
    y = g.LeakyRelu(g.conv(x, g.pick([1, 3])))
    y = g.Tanh(y) if g.unless("two activations", False, True) else y
    y = g.plus(y, g.unless("broadcast", x, g.fed(g.normal(g.c, 1, g.w))))
    return g.Clip(g.plus(y, x) if g.unless("two residuals", False, True) else y, -1.0, 2.0)


@piece("extend_epilogue fuse_linear fold_affine", "linear")
def residual_linear(g, x):
    y = g.Sigmoid(g.plus(g.linear(x), g.normal(g.w)))
    addend = g.unless("broadcast", g.pick([x, g.fed(g.normal(g.w))]), g.fed(g.normal(g.h, 1)))
    return g.unless("operator", g.plus, g.times)(y, addend)


def enlarged(g, x):
    small = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    mode = g.unless("mode", "nearest", "linear")
    return g.Resize(small, "", g.Constant(value_floats=[1.0, 1.0, 2.0, 2.0]), mode=mode)


@piece("hoist_selection", "linear, element-wise")
def row_of_linear(g, x):
    rows, start = g.linear(g.Flatten(x, axis=3)), g.pick([0, 2, -2])
    row = g.Relu(g.Slice(rows, [start], [start + 1], [g.pick([0, -2])]))
    return g.Sub(row, g.unless("other rows read", x, g.Reshape(rows, g.Shape(x))))


@piece("delay_upsampling", "max pool, copy, conv, resize")
def conv_of_enlarged(g, x):
    return g.Relu(g.conv(enlarged(g, x), g.unless("window", 1, 3)))


@piece("delay_upsampling", "max pool, copy, conv, resize, copy, conv")
def conv_of_enlarged_and_more(g, x):
    parts = [enlarged(g, x), x][:: g.pick([1, -1])]
    return g.Relu(g.conv(g.Concat(*parts, axis=1), g.unless("window", 1, 3), inputs=2 * g.c))


@piece("merge_siblings", "linear, element-wise")
def sibling_linears(g, x):
    return g.Mul(g.Tanh(g.linear(x)), g.unless("activation", g.Tanh, g.Sigmoid)(g.linear(x)))


@piece("merge_siblings", "conv, element-wise, conv")
def sibling_convs(g, x):
    a, b = g.conv(x, 3, outputs=16), g.conv(x, g.unless("window", 3, 1), outputs=16)
    return g.conv(g.Sub(a, b), inputs=16)


@piece("fuse_conv_block", "conv block", dynamic=True)
def inverted_residual(g, x):
    wide = g.Clip(g.conv(x, g.unless("first window", 1, 3), outputs=48), 0.0, 6.0)
    group = g.unless("groups", 1, 2)
    taps = g.normal(48, group, 3, 3) / 3
    filtered = g.HardSwish(g.Conv(wide, taps, g.normal(48), group=48 // group, pads=[1] * 4))
    return g.plus(g.conv(filtered, g.unless("last window", 1, 3), inputs=48), x)


def softmax_parts(g, x):
    axis = g.pick([1, -1])
    peak = g.unless("reduction", g.ReduceMax, g.ReduceMean)(x, [axis])
    lowered = g.Sub(x, peak)
    powers = g.Exp(lowered)
    return lowered, powers, g.ReduceSum(powers, g.unless("sum's axis", [axis], [2]))


@piece("fuse_softmax", "softmax")
def softmax(g, x):
    lowered, powers, total = softmax_parts(g, x)
    return g.Div(g.unless("numerator", powers, lowered), total)


@piece("fuse_softmax", "log softmax")
def log_softmax(g, x):
    lowered, _, total = softmax_parts(g, x)
    return g.Sub(g.unless("minuend", lowered, x), g.Log(total))


# Scales are powers of two here, so that sums of floats are as exact as those of integers. No
# window is 3x3, since Winograd's sums are not.


def to_bytes(g, x):
    return g.QuantizeLinear(x, 1 / 16, np.uint8(120))


def from_bytes(g, x):
    return g.DequantizeLinear(x, 1 / 16, np.uint8(120))


def byte_weights(g, *shape):
    return g.rng.integers(-128, 128, shape, np.int8)


def scales(g, count):
    return 2.0 ** -g.rng.integers(8, 11, count)


@piece(
    "holds_quantized_weights fuse_quantized_product extend_quantized_product",
    "quantize, copy, conv int8, dequantize",
    rounds=True,
)
def dequantized_conv(g, x):
    axis = g.unless("scales' axis", 0, 1)
    weights = g.DequantizeLinear(byte_weights(g, g.c, g.c, 1, 3), scales(g, g.c), axis=axis)
    y = g.Conv(from_bytes(g, to_bytes(g, x)), weights, scales(g, g.c) * 256, pads=[0, 1] * 2)
    return from_bytes(g, to_bytes(g, g.unless("activation", g.Relu, g.Abs)(y)))


@piece("dequantize_weights", "linear", rounds=True)
def dequantized_weights_alone(g, x):
    weights = g.unless("fed", g.value, g.fed)(byte_weights(g, g.w, g.w))
    return g.MatMul(x, g.DequantizeLinear(weights, scales(g, g.w), axis=g.pick([0, 1])))


# A GPU gets zero_blind_queries for attention, which test_gpu.py checks.
@piece("holds_blocks pack_blocks unpack_weights zero_blind_queries", "linear packed")
def weights_in_blocks(g, x):
    side = g.h * g.w
    weights = g.unless("fed", g.value, g.fed)(byte_weights(g, side, side))
    block, axis = g.unless("block's size", 16, 12), g.unless("blocks' axis", 0, 1)
    sizes = g.positive(-(-side // block), side) / 128
    floats = g.DequantizeLinear(weights, sizes.T if axis else sizes, axis=axis, block_size=block)
    return g.Reshape(g.MatMul(g.Reshape(x, [0, 0, side]), floats), g.Shape(x))


@piece("expand_quantized", "quantize, linear int8, dequantize", rounds=True)
def product_of_bytes(g, x):
    weights = g.unless("fed", g.value, g.fed)(byte_weights(g, g.w, g.w))
    scaling = 1 / 16, np.uint8(120)
    y = g.QLinearMatMul(to_bytes(g, x), *scaling, weights, 1 / 128, np.int8(3), *scaling)
    return from_bytes(g, y)


@piece(
    "share_dynamic_quantization extend_quantized_product",
    "quantize by range, linear int8, linear int8",
    rounds=True,
)
def dynamically_quantized_linears(g, x):
    def linear(source, axes):
        quantized, scale, zero = g.DynamicQuantizeLinear(source, outputs=3)
        sums = g.MatMulInteger(quantized, byte_weights(g, g.w, g.w), zero)
        y = g.times(g.Cast(sums, to=g.element), g.times(scale, g.positive(*axes) / 128))
        return g.plus(y, g.normal(g.w))

    first = linear(x, g.unless("scales' axis", [g.w], [g.h, 1]))
    return g.plus(first, linear(g.unless("source", x, g.Neg(x)), [g.w]))


@piece("fuse_quantized_binary", "quantize, arithmetic int8, dequantize", rounds=True)
def arithmetic_on_bytes(g, x):
    other = g.DequantizeLinear(g.fed(byte_weights(g, *g.shape)), 1 / 64, np.int8(-2))
    combine = g.unless("operator", g.pick([g.plus, g.times]), g.Sub)
    return from_bytes(g, to_bytes(g, g.Relu(combine(from_bytes(g, to_bytes(g, x)), other))))


@piece("awaits_quantized_weights", "quantize, linear int8", rounds=True)
def dequantized_gemm(g, x):
    axis = g.unless("scales' axis", 0, 1)
    weights = g.DequantizeLinear(byte_weights(g, g.w, g.w), scales(g, g.w), axis=axis)
    rows = from_bytes(g, to_bytes(g, g.Flatten(x, axis=3)))
    return g.Reshape(g.Gemm(rows, weights, transB=1), g.Shape(x))


# A GPU also gets the last two, which tests/passes checks.
@piece(
    "tabulate hoist_table tabulate_floats drop_requantization",
    "quantize, look up, dequantize",
    rounds=True,
)
def functions_of_bytes(g, x):
    x = from_bytes(g, to_bytes(g, x))
    shift = g.unless("shift's shape", 0.5, g.rng.integers(-8, 8, g.w) / 4)
    y = from_bytes(g, to_bytes(g, g.Abs(g.Sub(x, shift))))
    return from_bytes(g, to_bytes(g, g.times(y, y)))


@piece("fuse_table", "quantize, linear int8, dequantize", rounds=True)
def table_after_a_product(g, x):
    weights = g.DequantizeLinear(byte_weights(g, g.w, g.w), 1 / 128)
    y = from_bytes(g, to_bytes(g, g.MatMul(from_bytes(g, to_bytes(g, x)), weights)))
    return from_bytes(g, to_bytes(g, g.unless("function", g.Abs(y), g.CumSum(y, -1))))


# A GPU gets select_in_floats for this pattern, which tests/passes checks.
@piece("delay_dequantization select_in_floats", "quantize, copy, max pool, dequantize", rounds=True)
def pool_of_bytes(g, x):
    scale = g.unless("scale's sign", 1 / 16, -1 / 16)
    x = g.DequantizeLinear(to_bytes(g, x), scale, np.uint8(120))
    return g.MaxPool(x, kernel_shape=[3, 3], pads=[1] * 4)


# Only a GPU gets this rewrite, which tests/gpu checks.
@piece("count_results", "chain, plain NonZero, copy, plain GatherND, plain ScatterND")
def masked_assignment(g, x):
    negated = g.unless("function", g.Neg(x), g.Min(g.Neg(x), g.Softmax(x)))
    places = g.Transpose(g.NonZero(g.Less(negated, 0.0)))
    return g.ScatterND(x, places, g.GatherND(x, places), reduction="add")


@piece("average_bytes", "quantize, average int8, element-wise", rounds=True)
def average_of_bytes(g, x):
    axes = g.unless("axes", [2, 3], [1, 3])
    return g.plus(x, g.ReduceMean(from_bytes(g, to_bytes(g, x)), axes))


@piece("quantize_parts", "quantize, look up, look up, dequantize", rounds=True)
def concat_of_bytes(g, x):
    x = from_bytes(g, to_bytes(g, x))
    joined = g.Concat(g.Abs(x), g.Neg(x), axis=0)
    y = from_bytes(g, to_bytes(g, g.unless("reader", joined, g.CumSum(joined, -1))))
    return g.Slice(y, [1], [1 + g.n], [0])


@piece("fuse_quantized_matmul", "quantize, matmul int8", rounds=True)
def product_of_computed_bytes(g, x):
    zero = g.unless("zero point's shape", np.int8(3), byte_weights(g, g.w))
    sums = g.MatMulInteger(to_bytes(g, x), g.fed(byte_weights(g, g.w, g.w)), np.uint8(120), zero)
    return g.times(g.Cast(sums, to=g.element), 1 / 2048)
