"""Where ferrule differs from ONNX Runtime on purpose. docs/operators.md has a row for each.

Each predicate takes a node, its operands, ferrule's results and ONNX Runtime's. It holds only for
the inputs that its row names, and where it can it checks that the results differ in no other way.
"""

import numpy as np

from engines import ONNX_RUNTIME
from single_node import Node, f32

KNOWN = []
UNWRITTEN = "Results that ONNX Runtime never writes"


def known(case, operators, refused=False):
    """With `refused`, the predicate is for a node that ferrule refuses."""

    def add(predicate):
        KNOWN.append((case, operators.split(), refused, predicate))
        return predicate

    return add


def known_for(node, ours, theirs):
    """The case in the docs that covers this node, if one does."""
    operands = [node.feeds.get(name) for name in node.names] + [None] * 8
    is_refused = isinstance(ours, str)
    for case, operators, refused, predicate in KNOWN:
        applies = node.type in operators and refused == is_refused
        if applies and predicate(node, operands, ours, theirs):
            return case
    return None


def agree(ours, theirs, where=True, within=2e-3):
    if ours.shape != theirs.shape:
        return False
    same = np.isclose(ours.astype(float), theirs.astype(float), 2e-3, within, equal_nan=True)
    return bool(np.all(same | ~np.asarray(where)))


def run_on(node, inputs):
    """ONNX Runtime's result for other inputs, or None if it gives none."""
    operator = f"{node.domain}.{node.type}"
    other = Node(operator, *inputs, opset=node.opset, **node.attributes)
    results = ONNX_RUNTIME(other.model("weights"), {"x0": inputs[0]})
    return None if isinstance(results, str) else results[0]


NOT_FINITE = "NaN or an infinity in the input"


@known(NOT_FINITE, "Clip Gelu HardSwish Mish QuantizeLinear Sign Softsign Swish")
def element_is_not_finite(node, operands, ours, theirs):
    return not np.isfinite(operands[0]).all() and agree(
        ours[0], theirs[0], np.isfinite(operands[0])
    )


@known(NOT_FINITE, "GlobalMaxPool LogSoftmax MaxPool ReduceLogSumExp ReduceMax ReduceMin Softmax")
def group_is_not_finite(node, operands, ours, theirs):
    return not np.isfinite(operands[0]).all() and agree(ours[0], theirs[0], np.isfinite(ours[0]))


@known(NOT_FINITE, "ArgMax ArgMin Hardmax NonMaxSuppression TopK Unique")
def nan_is_ranked(node, operands, ours, theirs):
    x = operands[node.type == "NonMaxSuppression"]
    return x.dtype.kind == "f" and np.isnan(x).any()


@known(
    "Integers that are computed through floats",
    "QLinearAdd QLinearGlobalAveragePool QLinearMul QLinearSigmoid ReduceLogSumExp Resize Upsample",
)
def integers_round_differently(node, operands, ours, theirs):
    copies = (
        node.type in ("Resize", "Upsample") and node.attributes.get("mode", "nearest") == "nearest"
    )
    return ours[0].dtype.kind in "iu" and not copies and agree(ours[0], theirs[0], within=1)


@known("Integers that are computed through floats", "ReduceLogSumExp")
def each_term_is_truncated(node, operands, ours, theirs):
    x = operands[0]
    if x.dtype.kind not in "iu" or x.size == 0:
        return False
    exact = run_on(node, [x.astype(float), *operands[1 : len(node.names)]])
    return exact is not None and agree(ours[0], exact, within=1)


@known("The logarithm of an empty sum of unsigned integers", "ReduceLogSum ReduceLogSumExp")
def infinity_is_cast(node, operands, ours, theirs):
    x, y = operands[0], ours[0]
    return x.dtype.kind == "u" and x.size == 0 and y.shape == theirs[0].shape and not y.any()


@known("`Resize` of 8-bit integers with `cubic` or `antialias`", "Resize")
def each_axis_is_clamped(node, operands, ours, theirs):
    """ONNX Runtime does not clamp floats, and must then agree."""
    x = operands[0]
    is_wide = node.attributes.get("mode") == "cubic" or node.attributes.get("antialias")
    if not is_wide or x.dtype.itemsize != 1:
        return False
    exact = run_on(node, [f32(x), *operands[1 : len(node.names)]])
    limits = np.iinfo(x.dtype)
    return exact is not None and agree(ours[0], exact.clip(limits.min, limits.max), within=1)


@known("Other readers of the statistics that `BatchNormalization` trains", "BatchNormalization")
def statistics_are_overwritten(node, operands, ours, theirs):
    count = sum(map(bool, node.outputs))
    return count > 1 and all(map(agree, ours[:count], theirs[:count]))


@known("`Gather` of rows of strings", "Gather")
def only_first_strings_are_copied(node, operands, ours, theirs):
    y = theirs[0]
    return y.dtype.kind == "O" and ours[0].shape == y.shape and np.all((ours[0] == y) | (y == ""))


@known(
    "Products of `uint8` and `int8`",
    "ConvInteger DynamicQuantizeMatMul MatMulInteger MatMulIntegerToFloat"
    " QLinearConv QLinearMatMul",
)
def sums_saturate(node, operands, ours, theirs):
    """ONNX Runtime is exact on the same numbers without their signs, and must then agree."""
    requantizes = node.type.startswith("QLinear")
    zero_points = {
        "DynamicQuantizeMatMul": {1: 3},
        "MatMulIntegerToFloat": {0: 4, 1: 5},
    }.get(node.type, {0: 2, 3: 5, 7: 7} if requantizes else {0: 2, 1: 3})
    signed = {at: zero for at, zero in zero_points.items() if operands[at].dtype == np.int8}
    if not signed:
        return False

    def unsigned(x):
        return np.array(128 if x is None else x.astype(int) + 128, np.uint8)

    shifted = {*signed, *signed.values()}
    count = max(len(node.names), max(shifted) + 1)
    inputs = [unsigned(x) if at in shifted else x for at, x in enumerate(operands[:count])]
    exact = run_on(node, inputs)
    if exact is None:
        return False
    y = unsigned(ours[0]) if 7 in signed else ours[0]
    if y.dtype == np.int32:
        return np.array_equal(y, exact)
    return agree(y, exact, within=1 if requantizes else 2e-3)


@known("A pool with `SAME_*`, and dilations or gaps between windows", "AveragePool LpPool MaxPool")
def padding_is_miscounted(node, operands, ours, theirs):
    kernel = np.array(node.attributes["kernel_shape"])
    dilations, strides = (
        np.array(node.attributes.get(name, 1)) for name in ("dilations", "strides")
    )
    is_odd = ((dilations > 1) & (kernel > 1)) | (strides > kernel + 1)
    return is_odd.any() and node.attributes.get("auto_pad", "").startswith("SAME")


@known(
    "The other sizes of an empty result",
    "AveragePool GroupNormalization Loop LpPool MaxPool Reshape",
)
def empty_result(node, operands, ours, theirs):
    if node.type == "Loop":
        return agree(ours[0], theirs[0]) and len(ours[1]) == len(theirs[1]) == 0
    if node.type == "GroupNormalization":
        return ours[0].shape == operands[0].shape and ours[0].size == theirs[0].size == 0
    if node.type == "Reshape":
        return node.attributes.get("allowzero") and -1 in operands[1] and 0 in operands[1]
    return 0 in operands[0].shape[2:] and ours[0].size == theirs[0].size == 0


INVALID = "An invalid node whose result would be empty"


@known(INVALID, "Hardmax LogSoftmax Softmax", refused=True)
def axis_does_not_exist(node, operands, ours, theirs):
    return operands[0].shape == (0,) and "axis 1 is out of range" in ours


@known("`Softplus` of a large `float16`", "Softplus")
def exponential_overflows(node, operands, ours, theirs):
    return operands[0].dtype == np.float16 and agree(ours[0], theirs[0], ~np.isposinf(theirs[0]))


@known(INVALID, "DeformConv", refused=True)
def kernel_does_not_fit(node, operands, ours, theirs):
    return "does not fit" in ours and 0 in theirs[0].shape[2:]


@known(
    "`Resize` by `tf_crop_and_resize`: with `antialias`, with `cubic` on channels last, or on an"
    " axis of unchanged size",
    "Resize",
)
def crop_is_ignored(node, operands, ours, theirs):
    if node.attributes.get("coordinate_transformation_mode") != "tf_crop_and_resize":
        return False
    x, bounds = operands[0], operands[1].reshape(2, -1).T.tolist()
    has_channels_last = x.ndim == 4 and x.shape[1] != ours[0].shape[1]
    is_cubic = node.attributes.get("mode") == "cubic"
    if node.attributes.get("antialias") or (is_cubic and has_channels_last):
        return ours[0].shape == theirs[0].shape
    axes = zip(node.attributes.get("axes", range(x.ndim)), bounds, strict=True)
    return any(x.shape[axis] == ours[0].shape[axis] and crop != [0, 1] for axis, crop in axes)


def scale_of(node, operands, axis, real=np.float64):
    """A Resize's scale along an axis, computed in the type `real`."""
    named, x = node.attributes, operands[0]
    scales, sizes = (operands[1], None) if node.opset < 11 else operands[2:4]
    axes = list(named.get("axes", range(x.ndim)))
    if axis not in axes:
        return real(1)
    if sizes is None:
        return real(str(f32(named.get("scales", scales))[axes.index(axis)]))
    ratios = sizes.astype(real) / np.take(x.shape, axes).astype(real)
    policies = {"not_larger": ratios.min(), "not_smaller": ratios.max()}
    return policies.get(named.get("keep_aspect_ratio_policy"), ratios[axes.index(axis)])


@known("`Resize` with `cubic` on channels last, by a scale that changes no size", "Resize")
def axis_is_skipped(node, operands, ours, theirs):
    x, y = operands[0], ours[0]
    if node.attributes.get("mode") != "cubic" or x.ndim != 4 or y.size == 0:
        return False
    scaled = [axis for axis in (1, 2) if scale_of(node, operands, axis) != 1]
    is_skipped = any(x.shape[axis] == y.shape[axis] for axis in scaled)
    return 1 in scaled and is_skipped and y.shape == theirs[0].shape


def source_positions(node, operands, axis, size, real):
    """Where a Resize reads along an axis that gets this size, computed in the type `real`."""
    named, x = node.attributes, operands[0]
    side, half, scale = real(x.shape[axis]), real(0.5), scale_of(node, operands, axis, real)
    y, steps = np.arange(size, dtype=real), real(max(size - 1, 1))
    match named.get("coordinate_transformation_mode", "half_pixel" if node.opset > 10 else ""):
        case "half_pixel" | "pytorch_half_pixel":
            return (y + half) / scale - half
        case "half_pixel_symmetric":
            offset = side / 2 * (1 - real(size) / (scale * side))
            return offset + (np.arange(size) + 0.5) / scale - 0.5
        case "tf_half_pixel_for_nn":
            return (y + half) / scale
        case "align_corners":
            return y * (side - 1) / steps
        case "tf_crop_and_resize":
            at = list(named.get("axes", range(x.ndim))).index(axis)
            start, end = operands[1].astype(real).reshape(2, -1)[:, at]
            return start * (side - 1) + y * (end - start) * (side - 1) / steps
    return y / scale


ROUNDED_POSITION = "`Resize` at a position that `float32` cannot hold"


@known(ROUNDED_POSITION, "Resize Upsample")
def position_is_rounded(node, operands, ours, theirs):
    crops = node.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    is_stepped = crops or node.attributes.get("mode", "nearest") == "nearest"
    if not is_stepped or ours[0].shape != theirs[0].shape or ours[0].size == 0:
        return False
    for axis in node.attributes.get("axes", range(operands[0].ndim)):
        exact, rounded = (
            2 * source_positions(node, operands, axis, ours[0].shape[axis], real)
            for real in (np.float64, np.float32)
        )
        if np.any((abs(exact - exact.round()) < 1e-9) & (rounded != exact.round())):
            return True
    return False


@known(ROUNDED_POSITION, "Resize Upsample")
def weights_are_rounded(node, operands, ours, theirs):
    """The results differ by no more than the input's slope over the error of the position."""
    x, y = operands[0], ours[0]
    is_smooth = node.attributes.get("mode", "nearest") != "nearest" and x.dtype.kind == "f"
    if not is_smooth or y.shape != theirs[0].shape or y.size == 0 or x.size == 0:
        return False
    drift = 0
    for axis in node.attributes.get("axes", range(x.ndim)):
        exact, rounded = (
            source_positions(node, operands, axis, y.shape[axis], real)
            for real in (np.float64, np.float32)
        )
        drift += abs(exact - rounded).max()
    noise = 2e-5
    return noise < abs(y - theirs[0]).max() <= noise + 1.5 * np.ptp(x) * drift


@known("A pool's window that lies wholly on the padding", "AveragePool MaxPool")
def window_sees_nothing(node, operands, ours, theirs):
    if max(node.attributes.get("dilations", [1])) == 1 or ours[0].shape != theirs[0].shape:
        return False
    blind = ours[1] == -1 if "y1" in node.outputs else ~np.isfinite(ours[0])
    return blind.any() and agree(ours[0], theirs[0], ~blind)


@known("`FusedMatMul` of a transposed matrix and a vector", "FusedMatMul")
def matrix_is_misread(node, operands, ours, theirs):
    return node.attributes.get("transA") and operands[1].ndim == 1 < operands[0].ndim


@known("The inverse one-sided `DFT`, with a length that does not suit its bins", "DFT")
def bins_do_not_suit(node, operands, ours, theirs):
    if not (node.attributes.get("inverse") and node.attributes.get("onesided")):
        return False
    axis = node.attributes.get("axis", 1) if node.opset < 20 else operands[2]
    bins = operands[0].shape[-2 if axis is None else axis]
    return operands[1] is not None and operands[1] // 2 + 1 != bins


@known(
    "Results of 0 / 0",
    "AffineGrid BlackmanWindow HammingWindow HannWindow MeanVarianceNormalization"
    " NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss",
)
def zero_by_zero(node, operands, ours, theirs):
    undefined = np.isnan(theirs[0])
    if not undefined.any() or not agree(ours[0], theirs[0], ~undefined):
        return False
    if node.type == "AffineGrid":
        return 1 in operands[1][2:]
    if node.type.endswith("Window"):
        return operands[0] == 1
    return not ours[0][undefined].any() and (operands[1] is None or operands[1].size == 0)


@known("Results of 0 / 0", "LinearClassifier TreeEnsembleClassifier")
def all_scores_are_zero(node, operands, ours, theirs):
    undefined = np.isnan(theirs[1])
    if node.attributes.get("post_transform") != "SOFTMAX_ZERO" or not undefined.any():
        return False
    is_same = np.array_equal(ours[0], theirs[0]) and agree(ours[1], theirs[1], ~undefined)
    return is_same and not ours[1][undefined].any()


@known("`Col2Im` with dilations, unless it has two axes", "Col2Im")
def channels_are_mixed(node, operands, ours, theirs):
    is_dilated = max(node.attributes.get("dilations", [1])) > 1
    return is_dilated and len(operands[1]) != 2 and ours[0].shape == theirs[0].shape


@known("Classifiers of two classes", "LinearClassifier TreeEnsembleClassifier")
def two_classes(node, operands, ours, theirs):
    named = node.attributes
    names = next(value for name, value in named.items() if name.startswith("classlabels"))
    scores = len(named.get("intercepts") or set(named["class_ids"]))
    if len(names) != 2:
        return False
    if scores == 1 and named.get("post_transform", "").startswith("SOFTMAX"):
        return True
    is_margin = (
        named.get("post_transform") == "LOGISTIC" and min(named.get("class_weights", [-1])) >= 0
    )
    is_unusual = scores == 2 or is_margin or names not in ([0, 1], ["a", "b"])
    is_undefined = np.isnan(theirs[1]) & (named.get("post_transform") == "SOFTMAX_ZERO")  # 0 / 0
    return node.type.startswith("Tree") and is_unusual and agree(ours[1], theirs[1], ~is_undefined)


@known("The mask of `Dropout` before opset 12", "Dropout")
def mask_drops_all(node, operands, ours, theirs):
    return node.opset < 12 and "y1" in node.outputs and agree(ours[0], theirs[0]) and ours[1].all()


@known("Masked scores that `Attention` gives out", "Attention")
def masked_scores(node, operands, ours, theirs):
    pairs = zip(ours, theirs, strict=True)
    gives_them = node.attributes.get("qk_matmul_output_mode") == 2
    return gives_them and all(agree(a, b, ~np.isneginf(a) | (b > -6e4)) for a, b in pairs)


@known("Causal `Attention` of one query, a past and several new keys", "Attention")
def lone_query_sees_all(node, operands, ours, theirs):
    if node.domain or not node.attributes.get("is_causal") or operands[4] is None:
        return False
    return operands[0].shape[-2] == 1 < operands[1].shape[-2]


@known('`Cast` of "1e2" to an integer, or of "-0.5" to `bool`', "Cast CastLike")
def only_first_digits_are_read(node, operands, ours, theirs):
    x, y = operands[0], ours[0]
    text = "-0.5" if y.dtype == bool else "1e2"
    return (
        x.dtype.kind == "O"
        and y.dtype.kind in "biu"
        and text in x
        and agree(y, theirs[0], x != text)
    )


@known("`SplitToSequence` with `keepdims=0` into parts longer than 1", "SplitToSequence")
def long_axis_is_dropped(node, operands, ours, theirs):
    is_long = operands[1] is not None and operands[1].ndim == 0 and operands[1] > 1
    return is_long and node.attributes.get("keepdims") == 0


@known("The `PROBIT` transform", "TreeEnsembleRegressor")
def probit_is_approximate(node, operands, ours, theirs):
    return node.attributes.get("post_transform") == "PROBIT" and agree(
        ours[0], theirs[0], within=0.01
    )


@known(UNWRITTEN, "Concat", refused=True)
def part_has_no_elements(node, operands, ours, theirs):
    axis = node.attributes["axis"]
    return theirs[0].size and any(x.size == 0 and x.shape[axis] for x in node.feeds.values())
