"""How to draw a node of each operator.

A recipe keeps to inputs that have a defined result: no index is out of range, no integer is divided
by zero, and no float is cast to an integer that cannot hold it.
"""

import math

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from draw import TYPES, Unfit
from single_node import MICROSOFT, ML, f32, i64

RECIPES = {}
LARGEST = np.iinfo(np.int64).max


def recipe(names):
    """A name with a dot in front is one of `com.microsoft`."""

    def add(make):
        RECIPES.update({MICROSOFT * name.startswith(".") + name: make for name in names.split()})
        return make

    return add


def element(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def any_type(d):
    return np.dtype(d.choice(list(TYPES.values())))


def index_type(d):
    return d.one_of(np.int64, np.int64, np.int32)


def some_outputs(d, most):
    return [1] + [int(d.chance(0.7)) for _ in range(d.randint(0, most - 1))]


# Element by element.


@recipe(
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Floor HardSwish Identity"
    " IsNaN Log Mish Neg Not Reciprocal Relu Round Sigmoid Sign Sin Sinh Size Softplus Softsign"
    " Sqrt Tan Tanh NonZero .Gelu"
)
def unary(d):
    return d.node(d.odd_x())


@recipe("Celu Elu Gelu HardSigmoid IsInf LeakyRelu Selu Shrink Swish ThresholdedRelu")
def activation(d):
    numbers = {name: d.maybe(d.one_of(0.25, 0.5, 1.0, 2.0, -0.5)) for name in ("beta", "gamma")}
    return d.node(
        d.x() if d.type.kind != "f" else d.odd_x(),
        alpha=d.maybe(d.one_of(0.25, 1.0, 2.0, -0.5)),
        approximate=d.one_of(None, "none", "tanh"),
        bias=d.maybe(1.0),
        lambd=d.maybe(1.5),
        detect_negative=d.flag(),
        detect_positive=d.flag(),
        **numbers,
    )


@recipe(
    "Add And BitwiseAnd BitwiseOr BitwiseXor Equal Greater GreaterOrEqual Less LessOrEqual Mul Or"
    " PRelu StringConcat Sub Xor"
)
def binary(d):
    x = d.odd_x()
    return d.node(*d.sample([x, d.partner(x)], 2))


@recipe("Div Mod")
def division(d):
    x = d.odd_x()
    divisor = d.values(d.against(x.shape))
    if d.type.kind != "f" or not d.has_odd_values:
        divisor[divisor == 0] = 3
    return d.node(x, divisor, fmod=d.flag())


@recipe("Pow")
def power(d):
    x = d.odd_x() if d.type.kind == "f" else d.x()
    dtype = d.type if d.chance(0.7) else d.one_of("f4", "f8", "i4", "i8")
    shape = d.against(x.shape)
    if d.type.kind != "f":
        return d.node(x, d.integers(shape, 0, 4, dtype))
    return d.node(x, np.asarray(d.integers(shape, -4, 6) / 2).astype(dtype))


@recipe("BitShift")
def shift(d):
    x = d.odd_x()
    distance = d.integers(d.against(x.shape), 0, 8 * d.type.itemsize - 1, d.type)
    return d.node(x, distance, direction=d.one_of("LEFT", "RIGHT"))


@recipe("Max Mean Min Sum")
def variadic(d):
    x = d.odd_x()
    others = [d.partner(x), d.values(d.within(x.shape)), x]
    return d.node(x, *others[: d.randint(0, 3)])


@recipe("Where")
def where(d):
    condition = d.x()
    d.type = d.one_of(np.dtype("f4"), any_type(d))
    x = d.with_odd_values(d.values(d.against(condition.shape)))
    return d.node(condition, x, d.values(d.within(x.shape)))


@recipe("Clip")
def clip(d):
    low, high = (d.maybe(d.scalar(d.values([])), 0.7) for _ in range(2))
    return d.node(d.odd_x(), min=low, max=high)


@recipe("Cast CastLike")
def cast(d):
    to = any_type(d)
    x = d.odd_x() if to.kind in "fbO" or d.type.kind != "f" else d.x()
    if d.type.kind == "O":
        texts = ["0", "1", "7", "+3", " 12", "2.75", "1e2"]
        texts += ["-4", "-0.5"] * (to.kind != "u") + ["NaN", "INF", "-inf"] * (to.kind == "f")
        x = np.array(d.choices(texts, k=x.size), object).reshape(x.shape)
    elif d.type.kind == "f" and to.kind == "u":
        x = np.asarray(abs(x))
    elif d.type.kind == "f" and to.kind in "fO" and d.given is None and d.chance():
        with np.errstate(over="ignore"):
            x = np.asarray(x.astype(float) * d.one_of(0.1, 1e-6, 1 / 3, 1e10)).astype(d.type)
    return d.node(x, to=element(to), target_type=d.values(d.shape(0, 1), to))


@recipe("BitCast")
def bit_cast(d):
    return d.node(d.x(), to=element(f"{d.choice('iu')}{d.type.itemsize}"))


@recipe("Dropout")
def dropout(d):
    ratio, training = d.maybe(f32(0.25)), d.maybe(np.array(False))
    return d.node(d.x(), ratio=ratio, training_mode=training, outputs=some_outputs(d, 2))


@recipe("Affine ParametricSoftplus Scale ScaledTanh")
def experimental(d):
    named = {"scale": 1.5} if d.operator == "Scale" else {"alpha": 0.5, "beta": 2.0}
    return d.node(d.x(), **named)


@recipe("ImageScaler")
def image_scaler(d):
    x = d.x(4, 4)
    return d.node(x, scale=0.5, bias=d.values([x.shape[1]]).tolist())


# Shapes and moves.


@recipe("Crop")
def crop(d):
    return d.node(d.x(4, 4), border=d.counts(4, 0, 1), scale=d.maybe(d.counts(2, 1, 2)))


@recipe("DynamicSlice")
def dynamic_slice(d):
    x = d.x(1)
    axes = d.axes(x.ndim)
    return d.node(x, *(i64(d.counts(len(axes), -4, 5)) for _ in range(2)), i64(axes))


@recipe("Shape")
def shape_of(d):
    return d.node(d.x(), start=d.maybe(d.randint(-5, 5)), end=d.maybe(d.randint(-5, 5)))


@recipe("Reshape")
def reshape(d):
    x = d.x()
    sizes = list(x.shape) if d.chance() else d.sample(x.shape, x.ndim)
    if len(sizes) > 1 and d.chance():
        at = d.randrange(len(sizes) - 1)
        sizes[at : at + 2] = [sizes[at] * sizes[at + 1]]
    if d.chance(0.3):
        sizes.insert(d.randint(0, len(sizes)), 1)
    sizes = [0 if x.shape[i : i + 1] == (n,) and d.chance(0.3) else n for i, n in enumerate(sizes)]
    if sizes and d.chance():
        sizes[d.randrange(len(sizes))] = -1
    return d.node(x, shape=sizes, allowzero=d.maybe(1, 0.2))


@recipe("Flatten")
def flatten(d):
    x = d.x()
    return d.node(x, axis=d.maybe(d.randint(-x.ndim, x.ndim), 0.8))


@recipe("Squeeze")
def squeeze(d):
    x = d.x()
    axes = [axis for axis in d.axes(x.ndim) if x.shape[axis] == 1]
    return d.node(x, axes=d.maybe(axes + axes[:1] * d.chance(0.1), 0.8))


@recipe("Unsqueeze")
def unsqueeze(d):
    x, count = d.x(), d.one_of(0, 1, 1, 1, 2, 3)
    axes = [at - (x.ndim + count) * d.chance(0.3) for at in d.sample(range(x.ndim + count), count)]
    return d.node(x, axes=i64(axes[0]) if count == 1 and d.opset > 12 and d.chance(0.2) else axes)


@recipe("Transpose")
def transpose(d):
    x = d.x(0, 5)
    return d.node(x, perm=d.maybe(d.sample(range(x.ndim), x.ndim), 0.8))


@recipe("Concat")
def concat(d):
    x = d.x(1)
    axis, parts = d.axis(x.ndim), [x]
    for _ in range(d.randint(0, 3)):
        shape = list(x.shape)
        shape[axis] = d.size()
        if d.chance(0.15):
            shape = d.shape(x.ndim, x.ndim)
            shape[d.one_of(axis, axis, axis, d.axis(x.ndim))] = 0
        twins = [y for y in d.earlier if y.dtype == x.dtype and y.shape == x.shape]
        parts.append(d.choice(twins) if twins and d.chance() else d.values(shape))
    return d.node(*d.sample(parts, len(parts)), axis=axis)


def parts_of(d, size, count):
    cuts = [0, *sorted(d.counts(count - 1, 0, size)), size]
    return np.diff(cuts).tolist()


@recipe("Split")
def split(d):
    x, count = d.x(1), d.randint(1, 4)
    axis = d.axis(x.ndim)
    sizes = d.one_of(None, None, parts_of(d, x.shape[axis], count), [])
    stated = None if sizes else count
    return d.node(x, axis=axis, split=sizes, num_outputs=stated, outputs=[1] * count)


@recipe("Slice")
def slice_of(d):
    x, dtype = d.x(), index_type(d)
    axes = d.axes(x.ndim)
    ends = [np.iinfo(dtype).max, np.iinfo(dtype).min, -np.iinfo(dtype).max, 2**31 - 1, -(2**31)]

    def places(*usual):
        return np.array([d.one_of(*usual, d.randint(-6, 6), d.choice(ends)) for _ in axes], dtype)

    steps = np.array([d.one_of(1, 1, 1, 2, 3, -1, -1, -2, 100) for _ in axes], dtype)
    named = {"axes": d.maybe(np.array(axes, dtype), 0.8), "steps": d.maybe(steps, 0.7)}
    return d.node(x, starts=places(0, 0, 1, -1), ends=places(ends[0], 3, -1), **named)


@recipe("Expand")
def expand(d):
    x = d.x()
    return d.node(x, shape=d.against(x.shape))


@recipe("Tile")
def tile(d):
    x = d.x()
    return d.node(x, repeats=d.counts(x.ndim, 1 - d.has_empty_axes, 2))


@recipe("Pad")
def pad(d):
    x = d.x()
    axes = d.maybe(d.axes(x.ndim), 0.3) if d.opset >= 18 else None
    pads = [d.one_of(0, 0, 0, 1, 1, 2, 4, -1, -2) for _ in range(2 * len(axes or x.shape))]
    value = d.maybe(d.scalar(d.values([]).item()))
    mode = d.one_of(None, "constant", "reflect", "edge", *["wrap"] * (d.opset >= 19))
    return d.node(x, pads=pads, value=value, constant_value=value, axes=axes, mode=mode)


@recipe("CenterCropPad")
def center_crop_pad(d):
    x = d.x(1)
    axes = d.maybe(d.axes(x.ndim)) or None
    return d.node(x, shape=d.counts(len(axes or x.shape), 1 - d.has_empty_axes, 6), axes=axes)


@recipe("DepthToSpace SpaceToDepth")
def blocks(d):
    n, (a, b, c, e) = d.randint(1, 3), d.shape(4, 4)
    shape = [a, b * n * n, c, e] if d.operator == "DepthToSpace" else [a, b, c * n, e * n]
    x = d.x(shape=shape) if d.given is None else d.x(4, 4)
    return d.node(x, blocksize=n, mode=d.one_of(None, "DCR", "CRD"))


@recipe("Trilu")
def trilu(d):
    return d.node(d.x(2), k=d.maybe(d.scalar(d.randint(-6, 6), np.int64)), upper=d.flag())


@recipe("EyeLike")
def eye_like(d):
    return d.node(d.x(2, 2), k=d.maybe(d.randint(-6, 6)), dtype=d.maybe(element(any_type(d))))


@recipe("ConstantOfShape")
def constant_of_shape(d):
    value = numpy_helper.from_array(d.values([1], any_type(d)))
    return d.node(i64(d.shape()), value=d.maybe(value, 0.8))


@recipe("Range")
def range_of(d):
    steps = [1, 1, 2, 3, -1, -2] + [0.5, -0.25, 0.1, 0.3] * (d.type.kind == "f")
    return d.node(*map(d.scalar, [d.randint(-5, 5), d.randint(-5, 9), d.choice(steps)]))


def indices_into(d, shape, size, dtype=None):
    if size == 0 and math.prod(shape):
        raise Unfit
    return d.integers(shape, -size * d.chance(), size - 1, dtype or index_type(d))


@recipe("Gather")
def gather(d):
    x = d.x(1)
    axis = d.axis(x.ndim)
    return d.node(x, indices_into(d, d.shape(0, 2), x.shape[axis]), axis=axis)


def reduction(d):
    names = ["add", "mul"] + ["max", "min"] * (d.opset >= 18)
    return d.maybe(d.choice(names)) if d.type.kind != "O" else None


@recipe("GatherElements Scatter ScatterElements")
def by_element(d):
    x = d.x(1)
    axis = d.axis(x.ndim)
    shape = [d.one_of(size, size, d.randint(min(size, 1), size)) for size in x.shape]
    shape[axis] = min(d.size(), 4)
    indices = indices_into(d, shape, x.shape[axis])
    return d.node(x, indices, updates=d.values(shape), axis=axis, reduction=reduction(d))


@recipe("GatherND ScatterND")
def by_tuple(d):
    x = d.x(1)
    batch = d.randrange(x.ndim) if d.operator == "GatherND" and d.opset >= 12 and d.chance() else 0
    depth = d.randint(1 - d.has_empty_axes, x.ndim - batch)
    outer = [*x.shape[:batch], *(min(size, 3) for size in d.shape(0, 2))]
    indices = np.zeros([*outer, depth], np.int64)
    for i in range(depth):
        indices[..., i] = indices_into(d, outer, x.shape[batch + i])
    updates = d.values([*outer, *x.shape[depth:]], high=2, low=-2)
    return d.node(x, indices, updates=updates, batch_dims=batch, reduction=reduction(d))


@recipe("TensorScatter")
def tensor_scatter(d):
    x = d.x(2)
    axis, shape = d.randrange(1, x.ndim), list(x.shape)
    shape[axis] = d.randint(0, shape[axis])
    mode = d.one_of(None, "circular")
    starts = d.integers(shape[:1], 0, 9 if mode else x.shape[axis] - shape[axis])
    return d.node(x, d.values(shape), d.maybe(starts), axis=axis - x.ndim * d.chance(), mode=mode)


@recipe("Compress")
def compress(d):
    x = d.x()
    axis = d.maybe(d.axis(x.ndim))
    size = x.size if axis is None or not x.ndim else x.shape[axis]
    return d.node(x, d.values([max(size + d.one_of(0, 0, -1, 2), 0)], bool), axis=axis)


@recipe("OneHot")
def one_hot(d):
    depth = d.scalar(d.randint(1, 5), d.one_of("i8", "i8", "i4", "f4"))
    return d.node(
        d.x(0, 3), depth, d.values([2], d.one_of("f4", "i8", "i4")), axis=d.maybe(d.axis(2))
    )


@recipe("ReverseSequence")
def reverse_sequence(d):
    x, time = d.x(2), d.randint(0, 1)
    lengths = d.integers([x.shape[1 - time]], 0, x.shape[time])
    return d.node(x, lengths, time_axis=time, batch_axis=1 - time)


@recipe("Unique")
def unique(d):
    x = d.odd_x()
    return d.node(x, axis=d.maybe(d.axis(x.ndim)), sorted=d.flag(), outputs=some_outputs(d, 4))


# Along axes.


@recipe(
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd"
    " ReduceSum ReduceSumSquare"
)
def reduce(d):
    if d.operator == "ReduceProd":
        x = d.x(shape=[min(size, 2) for size in d.shape()], low=-1, high=1)
    elif d.operator == "ReduceLogSum":
        x = d.x(low=1)
    else:
        x = d.odd_x() if d.type.kind == "f" else d.x()
    axes = d.axes(x.ndim)
    axes = d.maybe(axes + axes[:1] * d.chance(0.05), 0.8)
    return d.node(x, axes=axes, keepdims=d.flag(), noop_with_empty_axes=d.maybe(1, 0.3))


@recipe("ArgMax ArgMin Hardmax LogSoftmax LpNormalization Softmax")
def along_axis(d):
    x = d.odd_x(1)
    named = {"keepdims": d.flag(), "select_last_index": d.flag(), "p": d.one_of(None, 1, 2)}
    return d.node(x, axis=d.maybe(d.axis(x.ndim), 0.8), **named)


@recipe("CumProd CumSum")
def cumulative(d):
    x = d.x(1) if d.operator == "CumSum" else d.x(1, low=-1, high=1)
    axis = d.scalar(d.axis(x.ndim), index_type(d))
    return d.node(x, axis, exclusive=d.flag(), reverse=d.flag())


@recipe("TopK")
def top_k(d):
    x = d.odd_x(1)
    axis = d.axis(x.ndim)
    k = i64([d.randint(0, x.shape[axis])])
    return d.node(x, K=k, k=k, axis=axis, largest=d.flag(), outputs=(1, 1))


def epsilon(d):
    """Large enough that rounding does not decide what becomes of a row of equal values."""
    return d.one_of(0.01, 0.5)


@recipe("BatchNormalization InstanceNormalization")
def by_channel(d):
    x = d.x(1, 5)
    channels = x.shape[1:2] or [1]
    operands = [x, d.values(channels), d.values(channels)]
    if d.operator == "InstanceNormalization":
        return d.node(*operands, epsilon=epsilon(d))
    operands += [d.values(channels), d.positive(channels)]
    if d.opset >= 14 and d.chance(0.2):
        named = {"training_mode": 1, "momentum": d.maybe(0.5), "outputs": (1, 1, 1)}
        return d.node(*operands, epsilon=epsilon(d), **named)
    return d.node(*operands, epsilon=d.maybe(0.01))


@recipe("GroupNormalization")
def group_normalization(d):
    x = d.x(2)
    groups = d.choice([n for n in (1, 2, 3, 4) if x.shape[1] % n == 0])
    shape = [groups if d.opset < 21 else x.shape[1]]
    return d.node(x, d.values(shape), d.values(shape), num_groups=groups, epsilon=epsilon(d))


@recipe("LayerNormalization RMSNormalization SimplifiedLayerNormalization")
def layer_normalization(d):
    x = d.x(1)
    axis = d.one_of(-1, d.axis(x.ndim))
    shape = x.shape[axis:] if d.chance(0.7) else d.within(x.shape)
    operands, outputs = [x, d.values(shape)], [1]
    if d.operator == "LayerNormalization":
        operands, outputs = [*operands, d.maybe(d.values(shape))], some_outputs(d, 3)
    return d.node(*operands, axis=axis, epsilon=epsilon(d), outputs=outputs)


@recipe("MeanVarianceNormalization")
def mean_variance(d):
    x = d.x(1)
    return d.node(x, axes=d.maybe(d.axes(x.ndim), 0.8))


@recipe("LRN")
def lrn(d):
    named = {name: d.maybe(d.one_of(0.5, 2.0)) for name in ("alpha", "beta", "bias")}
    return d.node(d.x(3, 5), size=d.one_of(1, 2, 3, 5, 7), **named)


@recipe("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def loss(d):
    x = d.x(2)
    if x.shape[1] == 0:
        raise Unfit
    labels = d.integers([x.shape[0], *x.shape[2:]], 0, x.shape[1] - 1, index_type(d))
    return d.node(
        x,
        labels,
        d.maybe(d.positive([x.shape[1]])),
        reduction=d.one_of(None, "none", "sum"),
        ignore_index=d.one_of(None, 1, -100),
        outputs=some_outputs(d, 1 + d.operator.startswith("Softmax")),
    )


# Products.


def right_factor(d, x):
    """A shape that x can be multiplied by."""
    if d.chance(0.15):
        return [x.shape[-1]]
    return [*(d.against(x.shape[:-2]) if d.chance() else []), x.shape[-1], d.size()]


@recipe("MatMul")
def mat_mul(d):
    x = d.x(1)
    return d.node(x, d.weights(*right_factor(d, x)))


@recipe("Gemm .FusedGemm")
def gemm(d):
    x, flips = d.x(2, 2), (d.flag(), d.flag())
    rows, depth = x.shape[:: -1 if flips[0] else 1]
    columns = d.size()
    return d.node(
        x,
        d.weights(*[depth, columns][:: -1 if flips[1] else 1]),
        d.maybe(d.values(d.within([rows, columns])), 0.7),
        transA=flips[0],
        transB=flips[1],
        alpha=d.one_of(None, None, 0.5, 0.0),
        beta=d.one_of(None, None, 2.0, 0.0),
        activation=d.one_of("Relu", "Tanh", "Sigmoid"),
    )


@recipe(".FusedMatMul")
def fused_mat_mul(d):
    x, flips = d.x(1), (d.flag(), d.flag())
    shape = right_factor(d, x.swapaxes(-1, -2) if flips[0] and x.ndim > 1 else x)
    shape[-2:] = shape[-2:][:: -1 if flips[1] else 1]
    return d.node(x, d.weights(*shape), transA=flips[0], transB=flips[1], alpha=d.maybe(0.5))


@recipe("Einsum")
def einsum(d):
    x = d.x()
    sizes = dict(zip("ijkL", [*x.shape, *d.shape(4, 4)], strict=False))
    dotted = d.randint(0, x.ndim) if d.chance(0.4) else None
    batch = x.shape[: dotted or 0]
    letters = "ijkL"[len(batch) : x.ndim]
    operands, terms = [x], ["..." * (dotted is not None) + letters]
    for _ in range(d.one_of(0, 1, 1, 1, 2)):
        letters = d.choices("ijkL", k=d.randint(0, 3))
        shape = [sizes[letter] for letter in letters]
        if dotted is not None and d.chance(0.7):
            at = d.randint(0, len(letters))
            letters[at:at], shape[at:at] = ["..."], [d.one_of(n, n, 1) for n in batch]
        operands.append(d.weights(*shape))
        terms.append("".join(letters))
    used = sorted(set("".join(terms)) - {"."})
    kept = d.sample(used, d.randint(0, len(used))) + ["..."] * (dotted is not None)
    result = "->" + "".join(d.sample(kept, len(kept))) if d.chance(0.8) else ""
    return d.node(*operands, equation=d.one_of(",", ", ").join(terms) + result)


@recipe("Det")
def det(d):
    side = min(d.size(), 4)
    return d.node(d.x(shape=[*d.shape(0, 2), side, side], low=-1, high=1))


# Windows.


def window(d, rank):
    """A kernel's shape, and the attributes that slide it."""
    kernel = [d.one_of(1, 1, 2, 3, 3, 3, 4, 5) for _ in range(rank)]
    kernel = kernel[:1] * rank if d.chance() else kernel
    automatic = d.maybe(d.one_of("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"), 0.3)
    pads = [d.randint(0, size - d.chance(0.9)) for size in kernel * 2]
    return kernel, {
        "auto_pad": automatic,
        "pads": d.maybe(pads, 0.7 if automatic in (None, "NOTSET") else 0.1),
        "strides": d.maybe(d.counts(rank, 1, 3)),
        "dilations": d.maybe(d.counts(rank, 1, 2), 0.3),
    }


def picture(d):
    return d.x(4, 4) if d.chance(0.6) else d.x(3, 5)


@recipe("AveragePool LpPool MaxPool")
def pool(d):
    x = d.with_odd_values(picture(d))
    kernel, sliding = window(d, x.ndim - 2)
    return d.node(
        x,
        kernel_shape=kernel,
        ceil_mode=d.flag(),
        count_include_pad=d.flag(),
        storage_order=d.flag(),
        p=d.one_of(None, 1, 2, 3),
        outputs=[1] + [1] * (d.operator == "MaxPool" and d.chance(0.3)),
        **sliding,
    )


@recipe("GlobalAveragePool GlobalLpPool GlobalMaxPool")
def global_pool(d):
    return d.node(d.odd_x(2, 5), p=d.one_of(None, 1, 2, 3))


def filters(d, x):
    """The shape of a convolution's weights, and its attributes."""
    kernel, sliding = window(d, x.ndim - 2)
    channels = x.shape[1]
    group = d.choice([n for n in (1, 1, 1, 2, 3, channels) if n and channels % n == 0])
    shape = [group * (d.size() if group < 4 else d.one_of(1, 1, 2)), channels // group, *kernel]
    return shape, {"group": group, "kernel_shape": d.maybe(kernel), **sliding}


@recipe("Conv .FusedConv")
def conv(d):
    x = picture(d)
    shape, named = filters(d, x)
    bias = d.maybe(d.values(shape[:1]))
    return d.node(x, d.weights(*shape), bias, activation=d.one_of("Relu", "Tanh"), **named)


@recipe("ConvTranspose")
def conv_transpose(d):
    x = picture(d)
    (outputs, _, *kernel), named = filters(d, x)
    strides = named["strides"] or [1] * len(kernel)
    sizes = [max(n * s + d.randint(-1, 2), 0) for n, s in zip(x.shape[2:], strides, strict=True)]
    return d.node(
        x,
        d.weights(x.shape[1], outputs // named["group"], *kernel),
        d.maybe(d.values([outputs])),
        output_padding=d.maybe([d.randrange(stride) for stride in strides], 0.3),
        output_shape=d.maybe(d.one_of(sizes, [x.shape[0], outputs, *sizes]), 0.2),
        **named,
    )


def places(sizes, kernel, named):
    """How many places a window with explicit pads has along each axis."""
    rank = len(kernel)
    pads = np.reshape(named["pads"] or [0] * 2 * rank, (2, rank)).sum(0)
    reach = (np.array(kernel) - 1) * (named["dilations"] or 1) + 1
    counts = (sizes + pads - reach) // (named["strides"] or 1) + 1
    if min(counts) < 0:
        raise Unfit
    return counts.tolist()


@recipe("DeformConv")
def deform_conv(d):
    x = d.x(4, 4)
    shape, named = filters(d, x)
    groups = d.one_of(1, 2 - x.shape[1] % 2)
    taps, sizes = groups * math.prod(shape[2:]), places(x.shape[2:], shape[2:], named)
    offsets, mask = d.values([len(x), 2 * taps, *sizes]), d.weights(len(x), taps, *sizes)
    rest = d.maybe(d.values(shape[:1])), d.maybe(mask)
    return d.node(x, d.weights(*shape), offsets, *rest, offset_group=groups, **named)


@recipe("Col2Im")
def col2im(d):
    image = d.shape(1, 3)
    kernel, named = window(d, len(image))
    shape = [d.size(), d.randint(1, 2) * math.prod(kernel), math.prod(places(image, kernel, named))]
    return d.node(d.x(shape=shape), i64(image), i64(kernel), **named)


@recipe("MaxUnpool")
def max_unpool(d):
    x = d.x(3)
    kernel = d.counts(x.ndim - 2, 1, 3)
    shape = [*x.shape[:2], *(n * k for n, k in zip(x.shape[2:], kernel, strict=True))]
    indices = d.integers(x.shape, 0, math.prod(shape) - 1)
    larger = d.maybe([*shape[:-1], shape[-1] + d.randint(0, 1)])
    return d.node(x, indices, output_shape=larger, kernel_shape=kernel, strides=kernel)


# Sampling.


@recipe("Resize Upsample")
def resize(d):
    x = d.x(4, 4) if d.chance(0.6) else d.x(1, 5)
    mode = d.one_of(None, "nearest", "linear", "linear", *["cubic"] * (d.opset > 10))
    axes = list(range(x.ndim))[d.one_of(-2, -2, -2, -3, -1, 0) :]
    axes = [1, 2] if x.ndim == 4 and d.chance(0.1) else axes
    factors = [1, 1.5, 2, 2, 3, 1.25, 1.7] + [0.5, 0.75, 0.6] * (d.operator == "Resize")
    scales = [d.choice(factors) if axis in axes else 1 for axis in range(x.ndim)]
    sizes = [d.randint(1, 9) if axis in axes else size for axis, size in enumerate(x.shape)]
    if d.opset < 11:
        return d.node(x, scales=f32(scales), mode=mode)
    listed = axes if d.opset >= 18 and d.chance(0.3) else range(x.ndim)
    coordinates = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]
    coordinates += ["tf_crop_and_resize"] + ["half_pixel_symmetric"] * (d.opset >= 19)
    coordinates += ["tf_half_pixel_for_nn"] * (d.opset < 13)
    coordinates = d.maybe(d.choice(coordinates), 0.8)
    nothing = f32([]) if d.opset < 13 or d.chance(0.3) else None
    named = {"roi": nothing, "scales": nothing}
    if coordinates == "tf_crop_and_resize":
        starts = [d.one_of(0, 0.25, -0.25) if axis in axes else 0 for axis in listed]
        ends = [d.one_of(1, 0.75, 1.5) if axis in axes else 1 for axis in listed]
        named |= {"roi": f32(starts + ends), "extrapolation_value": d.maybe(9.0)}
    if d.chance():
        named["scales"] = f32([scales[axis] for axis in listed])
    else:
        named["sizes"] = [sizes[axis] for axis in listed]
        if listed is axes:
            named["keep_aspect_ratio_policy"] = d.one_of(None, "not_larger", "not_smaller")
    return d.node(
        x,
        mode=mode,
        axes=listed if listed is axes else None,
        coordinate_transformation_mode=coordinates,
        nearest_mode=d.one_of(None, "round_prefer_ceil", "floor", "ceil"),
        cubic_coeff_a=d.maybe(-0.5),
        exclude_outside=d.maybe(1, 0.2),
        antialias=d.maybe(1, 0.2),
        **named,
    )


@recipe("GridSample")
def grid_sample(d):
    x = d.x(4, 5)
    grid = d.values([len(x), *d.shape(x.ndim - 2, x.ndim - 2), x.ndim - 2], "f4", -2, 2)
    prefix = "bi" * (d.opset < 20)
    return d.node(
        x,
        grid.astype(d.type) if d.type.kind == "f" else grid,
        mode=d.one_of(None, prefix + "linear", "nearest", prefix + "cubic"),
        padding_mode=d.one_of(None, "border", "reflection"),
        align_corners=d.flag(),
    )


@recipe("AffineGrid")
def affine_grid(d):
    size = d.shape(4, 5)
    theta = d.x(shape=[size[0], len(size) - 2, len(size) - 1])
    return d.node(theta, i64(size), align_corners=d.flag())


@recipe("MaxRoiPool RoiAlign")
def regions(d):
    x, count = d.x(4, 4), d.size()
    if len(x) == 0 and count:
        raise Unfit
    corners = d.values([count, 2], None, -2, 5)
    boxes = np.hstack([corners, corners + d.values([count, 2], None, -1, 6)])
    pictures, sides = d.integers([count], 0, len(x) - 1), [d.one_of(1, 2, 4) for _ in "hw"]
    scale = d.one_of(None, 0.5, 2.0)
    if d.operator == "MaxRoiPool":
        rows = np.hstack([pictures[:, None].astype(d.type), boxes])
        return d.node(x, rows, pooled_shape=sides, spatial_scale=scale)
    return d.node(
        x,
        boxes,
        pictures,
        output_height=sides[0],
        output_width=sides[1],
        spatial_scale=scale,
        mode=d.one_of(None, "max"),
        sampling_ratio=d.one_of(None, 1, 2),
        coordinate_transformation_mode=d.one_of(None, "output_half_pixel"),
    )


@recipe("NonMaxSuppression")
def suppression(d):
    batch, classes, count = d.shape(3, 3)
    return d.node(
        d.x(shape=[batch, count, 4], low=0, high=2),
        d.with_odd_values(d.values([batch, classes, count])),
        d.maybe(d.scalar(d.one_of(0, 2, 100, LARGEST, -1), np.int64), 0.9),
        d.maybe(d.scalar(d.one_of(0, 0.25, 0.5, 1))),
        d.maybe(d.scalar(d.one_of(0, -1, 0.5))),
        center_point_box=d.flag(),
    )


# Signals.


@recipe("BlackmanWindow HammingWindow HannWindow")
def cosine_window(d):
    to = d.one_of(None, TensorProto.DOUBLE)
    return d.node(np.array(d.size(), index_type(d)), periodic=d.flag(), output_datatype=to)


@recipe("DFT")
def dft(d):
    x = d.x(shape=[*d.shape(2, 3), d.randint(1, 2)], low=-1, high=1)
    axis = d.maybe(i64(d.one_of(-2, d.randrange(x.ndim - 1))))
    length = d.maybe(i64(d.randint(1, 9)))
    return d.node(x, length, axis=axis, inverse=d.flag(), onesided=d.flag())


@recipe("STFT")
def stft(d):
    length = d.randint(1, 9)
    x = d.x(shape=[d.size(), length + d.randint(0, 9), d.randint(1, 2)], low=-1, high=1)
    shape = d.one_of(
        (d.weights(length), None), (None, i64(length)), (d.weights(length), i64(length))
    )
    return d.node(x, d.scalar(d.randint(1, 4), np.int64), *shape, onesided=d.flag())


@recipe("MelWeightMatrix")
def mel_weight_matrix(d):
    sizes = d.size(), d.one_of(8, 16, 31, 400), d.one_of(8000, 16000)
    return d.node(*map(i64, sizes), f32(d.one_of(0, 20, 300)), f32(d.one_of(3000, 3800, 4000)))


# Recurrent layers and attention.


@recipe("GRU LSTM RNN")
def recurrent(d):
    x, hidden = d.x(3, 3), d.one_of(1, 2, 3, 5, 8)
    steps, batch, width = x.shape
    gates, functions = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[d.operator]
    direction = d.one_of(None, "reverse", "bidirectional")
    ways = 2 if direction == "bidirectional" else 1
    names = d.choices(["Sigmoid", "Tanh", "HardSigmoid", "Softsign"], k=ways * functions)
    named = {"activations": names} if d.chance(0.3) else {}
    if named and d.chance(0.7):
        count = names.count("HardSigmoid")
        named |= {"activation_alpha": [0.25] * count, "activation_beta": [0.375] * count}
    return d.node(
        x,
        d.weights(ways, gates * hidden, width) / 2,
        d.weights(ways, gates * hidden, hidden) / 8,  # Small, so that errors die away.
        B=d.maybe(d.weights(ways, 2 * gates * hidden)),
        sequence_lens=d.maybe(d.integers([batch], 0, steps, np.int32)),
        initial_h=d.maybe(d.weights(ways, batch, hidden)),
        initial_c=d.maybe(d.weights(ways, batch, hidden)),
        P=d.maybe(d.weights(ways, 3 * hidden) / 4, 0.2),
        hidden_size=hidden,
        direction=direction,
        clip=d.maybe(0.75, 0.2),
        input_forget=d.maybe(1, 0.2),
        linear_before_reset=d.flag(),
        outputs=[int(d.chance(0.8)), 1, *[1] * (d.operator == "LSTM" and d.chance())],
        **named,
    )


def fold_heads(x):
    batch, heads, length, size = x.shape
    return x.transpose(0, 2, 1, 3).reshape(batch, length, heads * size).copy()


@recipe("Attention")
def attention(d):
    batch, queries, keys, past = d.shape(4, 4)
    shared, size, width = d.randint(1, 2), d.one_of(1, 2, 4, 8), d.one_of(1, 3, 8)
    heads = shared * d.randint(1, 2)
    operands = [d.x(shape=[batch, heads, queries, size], low=-1, high=1)]
    operands += [d.weights(batch, shared, keys, n) for n in (size, width)]
    named, outputs = {}, [1]
    if d.chance():
        operands = list(map(fold_heads, operands))
        named |= {"q_num_heads": heads, "kv_num_heads": shared}
    if d.chance(0.4):
        named["past_key"] = d.weights(batch, shared, past, size)
        named["past_value"] = d.weights(batch, shared, past, width)
        keys, outputs = keys + past, [1, 1, 1]
    elif d.chance(0.2):
        named["nonpad_kv_seqlen"] = d.integers([batch], 0, keys)
    if d.chance(0.3):
        outputs = [1, 1, 1, 1] if len(outputs) == 3 else [1, 0, 0, 1]
        named["qk_matmul_output_mode"] = d.randint(0, 3)
    mask = d.values([*d.within([batch, heads]), queries, keys], d.one_of(bool, d.type))
    return d.node(
        *operands,
        attn_mask=d.maybe(mask),
        is_causal=d.flag(),
        scale=d.maybe(0.25),
        softcap=d.maybe(2.0, 0.2),
        outputs=outputs,
        **named,
    )


@recipe("RotaryEmbedding")
def rotary_embedding(d):
    batch, heads, length = d.shape(3, 3)
    half = d.randint(1, 4)
    x, turned = d.x(shape=[batch, heads, length, 2 * half]), d.maybe(2 * d.randint(1, half))
    places = d.maybe(d.integers([batch, length], 0, 39))
    table = [*([batch, length] if places is None else [40]), (turned or 2 * half) // 2]
    x, heads = (fold_heads(x), heads) if d.chance() else (x, None)
    named = {"num_heads": heads, "rotary_embedding_dim": turned, "interleaved": d.flag()}
    return d.node(x, d.weights(*table), d.weights(*table), places, **named)


@recipe("SwiGLU")
def gated(d):
    x = d.x()
    return d.node(x, d.values(x.shape), alpha=d.maybe(0.5))


def key_mask(d, batch, queries, keys):
    """In one of the forms of `com.microsoft`. Every query sees the first key."""
    if d.chance(0.3):
        return d.integers([batch], 1, keys, np.int32)
    mask = d.integers(d.one_of([batch, keys], [batch, queries, keys]), 0, 1, np.int32)
    mask[..., :1] = 1
    return mask


@recipe(".Attention")
def projected_attention(d):
    x, heads, size = d.x(3, 3), d.randint(1, 3), d.one_of(1, 2, 4)
    batch, length, width = x.shape
    past = d.maybe(d.weights(2, batch, heads, d.size(), size), 0.3)
    keys = length + (0 if past is None else past.shape[3])
    return d.node(
        x,
        d.weights(width, 3 * heads * size) / 8,
        d.weights(3 * heads * size),
        d.maybe(key_mask(d, batch, length, keys)),
        past,
        d.maybe(d.weights(d.one_of(1, batch), heads, length, keys), 0.3),
        num_heads=heads,
        unidirectional=d.flag(),
        scale=d.maybe(0.25),
        outputs=[1] if past is None else [1, 1],
    )


@recipe(".MultiHeadAttention")
def multi_head_attention(d):
    batch, queries, keys = d.shape(3, 3)
    heads, size = d.randint(1, 3), d.one_of(1, 2, 4)
    q = fold_heads(d.x(shape=[batch, heads, queries, size], low=-1, high=1))
    pair, bias = [d.weights(batch, heads, keys, size) for _ in "kv"], None
    if d.chance(0.7):
        pair, bias = map(fold_heads, pair), d.maybe(d.weights(3 * heads * size))
    mask = d.maybe(key_mask(d, batch, queries, keys))
    scores = d.maybe(d.weights(batch, d.one_of(1, heads), queries, keys))
    causal = d.flag() if queries == keys else None
    return d.node(q, *pair, bias, mask, scores, num_heads=heads, unidirectional=causal)


@recipe(".BiasGelu .FastGelu")
def biased_gelu(d):
    x = d.x(1)
    return d.node(x, d.maybe(d.values(x.shape[-1:]), 0.8))


@recipe(".QuickGelu")
def quick_gelu(d):
    return d.node(d.x(), alpha=d.maybe(1.0))


@recipe(".SkipLayerNormalization .SkipSimplifiedLayerNormalization")
def skip_normalization(d):
    x = d.x(2, 3)
    skip = d.values(d.one_of(x.shape, x.shape, x.shape[-2:]))
    rest = [d.maybe(d.values(x.shape[-1:])) for _ in range(2 - ("Simplified" in d.operator))]
    outputs = d.one_of([1], [1, 0, 0, 1])
    return d.node(x, skip, d.values(x.shape[-1:]), *rest, epsilon=epsilon(d), outputs=outputs)


# Quantised operators. Scales are powers of two, so that no result is merely near a half.


def byte_type(d):
    return d.one_of(np.uint8, np.int8)


def quantized(d, shape, dtype):
    return d.integers(shape, np.iinfo(dtype).min, np.iinfo(dtype).max, dtype)


def scales(d, shape=(), least=3):
    return f32(2.0 ** -d.integers(shape, least, least + 2))


def encoded(d, shape, dtype):
    return quantized(d, shape, dtype), scales(d), quantized(d, [], dtype)


@recipe("DequantizeLinear QuantizeLinear")
def scaling(d):
    quantizes = d.operator == "QuantizeLinear"
    x = d.odd_x() if quantizes else d.x()
    shape, named = d.one_of([], [], [1]), {}
    if x.ndim and d.opset >= 13 and d.chance():
        named["axis"] = axis = d.axis(x.ndim)
        shape = [x.shape[axis]]
        if d.opset >= 21 and d.chance(0.4):
            shape, named["block_size"] = list(x.shape), d.randint(1, 4)
            shape[axis] = -(-shape[axis] // named["block_size"])
    dtype = d.one_of(byte_type(d), byte_type(d), np.int16, np.uint16) if quantizes else d.type
    zero = np.zeros(shape, dtype) if dtype == np.int32 else quantized(d, shape, dtype)
    scale = scales(d, shape, d.one_of(0, 4)).astype(d.type if quantizes else "f4")
    return d.node(x, scale, d.maybe(zero, 0.8), **named)


@recipe("DynamicQuantizeLinear")
def dynamic_quantize(d):
    return d.node(d.x(), outputs=(1, 1, 1))


def byte_weights(d, shape, channels):
    """With their scale and zero point. Most have 7 bits, as ONNX Runtime's sums may saturate."""
    dtype, per = byte_type(d), d.one_of([], [], [1], [channels])
    zero = np.full(per, d.randint(0, 9), dtype)
    return (
        np.asarray(quantized(d, shape, dtype) // d.one_of(1, 2, 4, 4, 4)),
        scales(d, per, 5),
        zero,
    )


@recipe("ConvInteger MatMulInteger QLinearConv QLinearMatMul")
def byte_product(d):
    if d.given is not None or d.type.kind == "f":
        raise Unfit
    if "Conv" in d.operator:
        x = encoded(d, d.shape(3, 4), d.type)
        shape, named = filters(d, x[0])
        weights = byte_weights(d, shape, shape[0])
        named["B"] = d.maybe(d.integers(shape[:1], -999, 999, np.int32))
    else:
        x, named = encoded(d, d.shape(1), d.type), {}
        shape = right_factor(d, x[0])
        weights = byte_weights(d, shape, shape[-1] if len(shape) == 2 else 1)
    if "Integer" in d.operator:
        return d.node(x[0], weights[0], d.maybe(x[2]), d.maybe(weights[2]), **named)
    return d.node(*x, *weights, scales(d, (), 0), quantized(d, [], d.type), **named)


@recipe(".DynamicQuantizeMatMul .MatMulIntegerToFloat")
def scaled_product(d):
    x, columns = d.x(1), d.size()
    weights, scale, zero = byte_weights(d, [x.shape[-1], columns], columns)
    bias = d.maybe(d.values([columns]))
    if "Dynamic" in d.operator:
        return d.node(x, weights, scale, d.maybe(zero), bias)
    x, x_scale, x_zero = encoded(d, x.shape, np.uint8)
    return d.node(x, weights, x_scale, scale, d.maybe(x_zero), d.maybe(zero), bias)


@recipe(".MatMulNBits")
def n_bits(d):
    x, columns, bits = d.x(1), d.size(), d.one_of(2, 4, 4, 8)
    blocks = -(-x.shape[-1] // 16)
    return d.node(
        x,
        quantized(d, [columns, blocks, 2 * bits], np.uint8),
        scales(d, d.one_of([columns, blocks], [columns * blocks])),
        d.maybe(quantized(d, [columns, -(-blocks * bits // 8)], np.uint8)),
        K=x.shape[-1],
        N=columns,
        bits=bits,
        block_size=16,
    )


@recipe(".QLinearAdd .QLinearMul .QLinearLeakyRelu .QLinearSigmoid .QLinearGlobalAveragePool")
def on_bytes(d):
    dtype, named = byte_type(d), {}
    operands = encoded(d, d.x().shape, dtype)
    if d.operator.endswith(("Add", "Mul")):
        operands += encoded(d, d.against(operands[0].shape), dtype)
    if d.operator.endswith("Pool"):
        named["channels_last"] = d.flag()
    return d.node(*operands, *encoded(d, [], dtype)[1:], **named)


# Strings.


@recipe("StringSplit")
def string_split(d):
    named = {"delimiter": d.one_of(None, "", " ", ",", "a"), "maxsplit": d.one_of(None, 0, 1, 2)}
    return d.node(d.x(0, 2), outputs=(1, 1), **named)


@recipe("StringNormalizer")
def string_normalizer(d):
    return d.node(
        d.x(shape=[1] * d.chance() + [d.size()]),
        case_change_action=d.one_of(None, "LOWER", "UPPER"),
        is_case_sensitive=d.flag(),
        stopwords=d.maybe(d.sample(["a", "b", "AB", ""], 2)),
        locale="C.UTF-8",
    )


@recipe("RegexFullMatch")
def regex(d):
    return d.node(
        d.x(), pattern=d.one_of("", "a.*", "(?i)[a-b]+", r"\s*\w\s+\w.?", ".", r"\d,\d|b")
    )


@recipe("TfIdfVectorizer")
def tf_idf(d):
    words = np.unique(d.values([40]))[:3].tolist()
    pool = words + words[:2] + words[:0:-1]
    shortest = d.randint(1, 2)
    return d.node(
        d.x(1, 2),
        mode=d.one_of("TF", "IDF", "TFIDF"),
        min_gram_length=shortest,
        max_gram_length=d.randint(shortest, 2),
        max_skip_count=d.randint(0, 2),
        ngram_counts=[0, 3],
        ngram_indexes=d.sample(range(5), 5),
        weights=d.maybe([0.5, 1.0, 2.0, 3.0, 4.0]),
        **{"pool_strings" if d.type.kind == "O" else "pool_int64s": pool},
    )


# Containers and bodies.


@recipe("SequenceConstruct")
def sequence_construct(d):
    return d.node(d.x(), *(d.values(d.shape()) for _ in range(d.randint(0, 2))))


@recipe("SequenceEmpty")
def sequence_empty(d):
    return d.node(dtype=d.maybe(element(any_type(d))))


@recipe("SplitToSequence")
def split_to_sequence(d):
    x = d.x(1)
    axis = d.axis(x.ndim)
    sizes = d.one_of(None, i64(d.randint(1, 3)), parts_of(d, x.shape[axis], d.randint(1, 3)))
    return d.node(x, split=sizes, axis=axis, keepdims=d.flag())


def body(nodes, inputs, outputs):
    """From (operator, inputs, output), and the types of the body's inputs and outputs by name."""
    declared = [
        [
            helper.make_tensor_value_info(name, element(t), [] if name in "ic" else None)
            for name, t in side.items()
        ]
        for side in (inputs, outputs)
    ]
    made = [helper.make_node(operator, list(reads), [output]) for operator, reads, output in nodes]
    return helper.make_graph(made, "body", *declared)


@recipe("ConcatFromSequence SequenceAt SequenceErase SequenceInsert SequenceLength SequenceMap")
def on_sequence(d):
    x = d.x(1, 3)
    items = [x.copy()] + [d.values(x.shape) for _ in range(d.randint(0, 3))]
    return d.node(
        items,
        tensor=d.values(d.shape()),
        position=d.maybe(d.scalar(d.axis(len(items)), index_type(d)), 0.8),
        axis=d.axis(x.ndim),
        new_axis=d.flag(),
        body=body([("Shape", "a", "b")], {"a": d.type}, {"b": "i8"}),
    )


@recipe("Optional OptionalGetElement OptionalHasElement")
def optional(d):
    return d.node(d.x())


@recipe("If")
def branch(d):
    def giving(value):
        graph = body([], {}, {"b": value.dtype})
        graph.node.append(
            helper.make_node("Constant", [], ["b"], value=numpy_helper.from_array(value))
        )
        return graph

    dtype = any_type(d)
    then, otherwise = (giving(d.values(d.shape(), dtype)) for _ in range(2))
    return d.node(d.x(shape=[1] * d.randint(0, 2)), then_branch=then, else_branch=otherwise)


@recipe("Loop")
def loop(d):
    x = d.values(d.shape(), "f4")
    nodes = [("Identity", "c", "k"), ("Add", "ss", "t"), ("Neg", "s", "u")]
    graph = body(nodes, {"i": "i8", "c": bool, "s": "f4"}, {"k": bool, "t": "f4", "u": "f4"})
    count, go = d.scalar(d.randint(0, 3)), d.maybe(d.scalar(d.chance(0.8), bool))
    return d.node(count, go, x, body=graph, outputs=(1, 1))


@recipe("Scan")
def scan(d):
    if d.opset < 9:
        raise Unfit
    x = d.x(1)
    axis = d.axis(x.ndim)
    types = dict.fromkeys("sa", d.type), dict.fromkeys("tu", d.type)
    return d.node(
        d.values(np.delete(x.shape, axis).tolist()),
        x,
        body=body([("Add", "sa", "t"), ("Mul", "sa", "u")], *types),
        num_scan_inputs=1,
        scan_input_axes=[axis],
        scan_input_directions=d.maybe([1]),
        scan_output_axes=d.maybe([d.axis(x.ndim)]),
        scan_output_directions=d.maybe([1]),
        outputs=(1, 1),
    )


# ai.onnx.ml.


def numbers(d, *shape):
    return d.values(shape, "f4", -1, 1).ravel().tolist()


def labels(d, count, integers="classlabels_ints"):
    if d.chance():
        return {"classlabels_strings": list("abcd"[:count])}
    return {integers: d.one_of(list(range(count)), d.sample(range(9), count))}


def transform(d):
    return d.one_of(None, "NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO")


@recipe(f"{ML}.Binarizer {ML}.Imputer {ML}.Normalizer {ML}.Scaler")
def preprocessing(d):
    x = d.x(1, 2)
    count = d.one_of(1, x.shape[-1])
    named = {
        "Binarizer": {"threshold": d.maybe(0.5)},
        "Imputer": {"imputed_value_floats": numbers(d, count), "replaced_value_float": 0.5},
        "Normalizer": {"norm": d.one_of("MAX", "L1", "L2")},
        "Scaler": {"offset": numbers(d, count), "scale": numbers(d, count)},
    }
    return d.node(x, **named[d.operator.rpartition(".")[2]])


@recipe(f"{ML}.ArrayFeatureExtractor")
def feature_extractor(d):
    x = d.x(1, 3)
    return d.node(x, d.integers(d.shape(0, 2), 0, x.shape[-1] - 1))


@recipe(f"{ML}.OneHotEncoder")
def one_hot_encoder(d):
    return d.node(d.values(d.shape(), "i8"), cats_int64s=d.sample(range(-2, 5), 3))


@recipe(f"{ML}.LinearClassifier {ML}.LinearRegressor")
def linear_model(d):
    x, rows = d.x(1, 2), d.randint(1, 3)
    named = {"coefficients": numbers(d, rows, x.shape[-1]), "intercepts": numbers(d, rows)}
    if d.operator.endswith("Regressor"):
        return d.node(x, targets=rows, **named)
    named |= labels(d, max(rows, 2))
    return d.node(x, post_transform=transform(d), outputs=(1, 1), **named)


@recipe(f"{ML}.TreeEnsembleClassifier {ML}.TreeEnsembleRegressor")
def trees(d):
    """Stumps, whose leaves vote for every target, or for one of two classes."""
    x, count, targets = d.odd_x(2, 2), d.randint(1, 3), d.randint(1, 3)
    modes = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
    named = {
        "nodes_treeids": sorted([*range(count)] * 3),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_featureids": d.counts(3 * count, 0, max(x.shape[1] - 1, 0)),
        "nodes_modes": [mode for _ in range(count) for mode in (d.choice(modes), "LEAF", "LEAF")],
        "nodes_values": numbers(d, 3 * count),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        "nodes_missing_value_tracks_true": d.maybe(d.counts(3 * count, 0, 1)),
    }
    votes = np.array(list(np.ndindex(count, 2, targets))) + np.array([0, 1, 0])
    prefix = "target" if d.operator.endswith("Regressor") else "class"
    for name, column in zip(("treeids", "nodeids", "ids"), votes.T, strict=True):
        named[f"{prefix}_{name}"] = column.tolist()
    are_shares = d.chance()
    weights = d.integers([len(votes)], 1, 10, "f4") / 32 if are_shares else numbers(d, len(votes))
    named[f"{prefix}_weights"] = list(map(float, weights))
    if prefix == "class":
        named |= labels(d, max(targets, 2), "classlabels_int64s")
        return d.node(x, post_transform=transform(d), outputs=(1, 1), **named)
    return d.node(
        x,
        n_targets=targets,
        aggregate_function=d.one_of(None, "AVERAGE", "MIN", "MAX"),
        base_values=None if are_shares else d.maybe(numbers(d, targets)),
        post_transform=d.maybe("PROBIT", 0.2 * are_shares),
        **named,
    )
