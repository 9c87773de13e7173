"""The small types, complex numbers and strings: in Cast, in weights and in every operator."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import ferrule
from single_node import Node, f32, i64, real

FLOAT8 = ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"]
FINITE = ["float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
INTEGERS = ["int4", "uint4", "int2", "uint2"]
SMALL = [*FLOAT8, *FINITE, *INTEGERS, "float8_e8m0fnu"]
RARE = [*SMALL, "complex64", "complex128", "object"]


def number(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def run(operator, *inputs, form="static", **attributes):
    return Node(operator, *inputs, opset=28, **attributes).run(form)[0]


def cast(x, dtype, **attributes):
    return run("Cast", x, to=number(dtype), **attributes)


def every_value(dtype):
    bits = (ml_dtypes.iinfo if dtype in INTEGERS else ml_dtypes.finfo)(dtype).bits
    return np.arange(2**bits, dtype=f"u{np.dtype(dtype).itemsize}").view(dtype)


def hard_floats(dtype):
    """Each finite value, each tie between two, their neighbours, and what is out of range."""
    with np.errstate(all="ignore"):
        values = every_value(dtype).astype(np.float64)
        values = np.unique(values[np.isfinite(values)])
        steps = np.concatenate([values, (values[1:] + values[:-1]) / 2, values * 1.04, values * 2])
        steps = steps.astype(np.float32)
    around = [np.nextafter(steps, f32(way)) for way in (-np.inf, np.inf)]
    return np.concatenate([steps, *around, f32([-0.0, 1e-30, 3e38, np.inf, -np.inf])])


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind in "Oc":
        assert_array_equal(actual, expected)
        return
    with np.errstate(invalid="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    assert_array_equal(actual, expected)
    assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def sample(dtype, *shape):
    """Different neighbours, and no NaN."""
    codes = (np.arange(np.prod(shape, dtype=int)) * 7 % 11).reshape(shape)
    if dtype == "object":
        return np.array(["é" * code for code in codes.flat], object).reshape(shape)
    if "complex" in dtype:
        return (codes % 3 + 1j * (codes // 3)).astype(dtype)
    return every_value(dtype)[codes % len(every_value(dtype))]


@pytest.mark.parametrize("dtype", [*SMALL, "float16", "bfloat16"])
def test_every_value_widens(dtype):
    x = every_value(dtype)
    # The smallest float8_e8m0 is a subnormal float32, which a run flushes to zero.
    wide = np.float64 if dtype == "float8_e8m0fnu" else np.float32
    assert_same(cast(x, wide), x.astype(wide))


@pytest.mark.parametrize("dtype", [*FLOAT8, *FINITE, "float16", "bfloat16"])
@pytest.mark.parametrize("source", [np.float32, np.float64])
def test_floats_round_to_the_nearest_even(source, dtype):
    x = hard_floats(dtype)
    x = x if dtype in FINITE else np.append(x, f32(np.nan))
    with np.errstate(all="ignore"):
        assert_same(cast(x.astype(source), dtype, saturate=0), x.astype(dtype))
    if dtype in FLOAT8:
        assert_same(cast(x.astype(source), dtype), numpy_helper.saturate_cast(x, np.dtype(dtype)))


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_round_as_asked(mode):
    x = f32([0, 1, 1.25, 1.5, 1.75, 3, 1e-30, 3e38, np.nan])
    assert_same(
        cast(x, "float8_e8m0fnu", round_mode=mode), numpy_helper.to_float8e8m0(x, True, mode)
    )


def test_powers_of_two_out_of_range():
    x = np.float64([0, 2.0**-128, 2.0**127 * 1.1, np.inf])
    assert cast(x, "float8_e8m0fnu").view(np.uint8).tolist() == [0, 0, 254, 254]
    unsaturated = cast(x, "float8_e8m0fnu", saturate=0, round_mode="nearest")
    assert unsaturated.view(np.uint8).tolist() == [255] * 4


def test_casts_that_differ_in_an_attribute_stay_apart():
    to = TensorProto.FLOAT8E5M2
    nodes = [helper.make_node("Cast", ["x"], [f"y{i}"], to=to, saturate=i) for i in (0, 1)]
    outputs = [helper.make_empty_tensor_value_info(f"y{i}") for i in (0, 1)]
    graph = helper.make_graph(nodes, "", [helper.make_tensor_value_info("x", 1, [1])], outputs)
    session = ferrule.InferenceSession(helper.make_model(graph).SerializeToString())
    assert [float(y[0]) for y in session.run(None, {"x": f32([1e9])})] == [np.inf, 57344]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_small_integers_keep_the_low_bits_and_truncate(dtype):
    info = ml_dtypes.iinfo(dtype)
    whole = np.arange(-20, 20)
    wrapped = (whole - info.min) % 2**info.bits + info.min
    assert_same(cast(whole, dtype), wrapped.astype(dtype))
    x = f32([info.min - 0.9, info.max + 0.9, info.min - 1, info.max + 1, np.nan, np.inf])
    assert cast(x, dtype).astype(int).tolist() == [info.min, info.max, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("x", "texts"),
    [
        (
            f32([314.15927, 0.1, -0.0, 1e-7, 1e6]),
            ["314.15927", "0.1", "-0", "1e-07", "1000000"],
        ),
        (np.float64([0.1, np.nan, np.inf, -np.inf]), ["0.1", "NaN", "INF", "-INF"]),
        (np.float64([-3e-308]), ["-3e-308"]),
        (i64([-(2**63), 2**63 - 1]), [str(-(2**63)), str(2**63 - 1)]),
        (np.uint64([2**64 - 1]), [str(2**64 - 1)]),
        (np.array([True, False]), ["1", "0"]),
        (np.array([-8, 7], "int4"), ["-8", "7"]),
        (np.array([1.5, 448], "float8_e4m3fn"), ["1.5", "448"]),
    ],
)
def test_numbers_become_text_and_come_back(x, texts):
    assert cast(x, object).tolist() == texts
    assert_same(cast(np.array(texts, object), x.dtype), x)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" +1E8\n", f32(1e8)),
        ("+inf", f32(np.inf)),
        ("nAn", f32(np.nan)),
        ("-1e39", f32(-np.inf)),
        ("0.001e-99", f32(0)),
        ("1" + "0" * 60 + "e-5", f32(np.inf)),
        ("1e99999999999999999999", f32(np.inf)),
        ("1.00000005960464477539062500001", np.nextafter(f32(1), f32(2))),
        ("100.5", i64(100)),
        ("0.5", np.True_),
    ],
)
def test_text_becomes_a_number(text, expected):
    assert_same(run("CastLike", np.array(text, object), np.asarray(expected)), np.asarray(expected))


@pytest.mark.parametrize("text", ["", "one", "1,5", "1 2", "+-1", "0x10", "1e"])
def test_other_text_is_refused(text):
    with pytest.raises(ferrule.InvalidArgument, match="text of a number"):
        cast(np.array([text], object), np.float32)


def test_bit_cast_needs_one_width_and_no_strings():
    x = every_value("int4")
    assert_same(run("BitCast", x, to=TensorProto.FLOAT4E2M1), x.view("float4_e2m1fn"))
    assert_same(run("BitCast", i64([1, 2]), to=TensorProto.COMPLEX64), i64([1, 2]).view("c8"))
    for dtype, to in [("int4", "uint8"), ("object", "complex128"), ("complex128", "object")]:
        with pytest.raises(ferrule.InvalidModel, match="expected types"):
            run("BitCast", sample(dtype, 2), to=number(to))


def test_a_container_is_no_element_type():
    with pytest.raises(ferrule.InvalidModel, match="not the number of an element type"):
        run("Cast", f32([1]), to=2**16 + 1)


def read_weight(weight, folder=None):
    output = helper.make_empty_tensor_value_info("w")
    model = helper.make_model(helper.make_graph([], "", [], [output], [weight]))
    options = ferrule.SessionOptions(data_folder=folder)
    return ferrule.InferenceSession(model.SerializeToString(), options).run(None, {})[0]


@pytest.mark.parametrize("dtype", RARE)
@pytest.mark.parametrize("size", [0, 1, 2, 3, 4, 5, 67])
def test_weights_are_read_from_every_field(size, dtype, tmp_path):
    x = sample(dtype, size) if dtype in RARE[-3:] else np.resize(every_value(dtype)[::-1][4:], size)
    weight = numpy_helper.from_array(x, "w")
    assert_same(read_weight(weight), x)
    listed = helper.make_tensor("w", number(dtype), x.shape, x)
    assert_same(read_weight(listed), numpy_helper.to_array(listed))
    if dtype != "object" and size > 0:
        (tmp_path / "data").write_bytes(weight.raw_data)
        onnx.external_data_helper.set_external_data(weight, "data")
        weight.ClearField("raw_data")
        assert_same(read_weight(weight, tmp_path), x)


@pytest.mark.parametrize("dtype", ["int4", "float6_e2m3fn", "complex64", "object"])
def test_a_weight_that_is_too_short_is_refused(dtype):
    x = sample(dtype, 8)
    for weight in numpy_helper.from_array(x, "w"), helper.make_tensor("w", number(dtype), [8], x):
        weight.dims[0] = 9
        with pytest.raises(ferrule.InvalidModel, match="the model gives"):
            read_weight(weight)


def test_raw_bytes_are_never_taken_for_strings():
    weight = TensorProto(name="w", data_type=TensorProto.STRING, dims=[1], raw_data=b"x" * 16)
    with pytest.raises(ferrule.InvalidModel, match="string_data"):
        read_weight(weight)


MASK = np.array([True, False, True, True])
PICTURE = (1, 4, 2, 2)
# A tuple stands for a tensor of that shape, of the type under test.
MOVERS = {
    "CenterCropPad": ([(3, 4), i64([5, 2])], {}),
    "Compress": ([(3, 4), MASK], {"axis": 1}),
    "Concat": ([(3, 4), (3, 2)], {"axis": 1}),
    "DepthToSpace": ([PICTURE], {"blocksize": 2}),
    "Expand": ([(3, 1), i64([2, 3, 4])], {}),
    "Flatten": ([PICTURE], {}),
    "Gather": ([(3, 4), i64([[2, 0], [-1, 1]])], {"axis": 1}),
    "GatherElements": ([(3, 4), i64([[2, 0], [-1, 1]])], {}),
    "GatherND": ([(3, 4), i64([[2], [0]])], {}),
    "GridSample": ([PICTURE, real(1, 3, 3, 2)], {"mode": "nearest"}),
    "Identity": ([(3, 4)], {}),
    "OneHot": ([i64([0, 2]), i64(3), (2,)], {}),
    "Pad": ([(3, 4), i64([1, 0, 0, 2]), ()], {}),
    "Reshape": ([(3, 4), i64([2, 6])], {}),
    "Resize": ([PICTURE, None, f32([1, 1, 2, 1.5])], {}),
    "ReverseSequence": ([(3, 2), i64([3, 2])], {}),
    "ScatterElements": ([(3, 4), i64([[2, 0]]), (1, 2)], {}),
    "ScatterND": ([(3, 4), i64([[2]]), (1, 4)], {}),
    "Slice": ([(3, 4), i64([2, 1]), i64([-9, 4]), i64([0, 1]), i64([-1, 2])], {}),
    "SpaceToDepth": ([PICTURE], {"blocksize": 2}),
    "Split": ([(3, 4), i64([1, 3])], {"axis": 1, "outputs": (1, 1)}),
    "Squeeze": ([PICTURE], {}),
    "TensorScatter": ([(2, 4, 2), (2, 1, 2), i64([3, 1])], {}),
    "Tile": ([(3, 4), i64([2, 2])], {}),
    "Transpose": ([(3, 4)], {}),
    "Trilu": ([(3, 4)], {}),
    "Unsqueeze": ([(3, 4), i64([1])], {}),
    "Where": ([MASK, (3, 4), (1,)], {}),
}


@pytest.mark.parametrize("dtype", ["object", "complex64", "complex128", "float8_e5m2", "int4"])
@pytest.mark.parametrize("operator", MOVERS)
def test_elements_move_as_their_positions_do(operator, dtype):
    operands, attributes = MOVERS[operator]
    if operator == "GridSample" and dtype in SMALL:
        with pytest.raises(ferrule.InvalidModel, match=dtype):
            run(operator, sample(dtype, *PICTURE), operands[1], **attributes)
        return
    elements = sample(dtype, 200)  # The first is zero, or empty.
    positions = [
        np.arange(np.prod(x), dtype=np.float32).reshape(x) + 1 + 30 * i if type(x) is tuple else x
        for i, x in enumerate(operands)
    ]
    inputs = [
        np.asarray(elements[p.astype(int)], dtype) if type(x) is tuple else x
        for x, p in zip(operands, positions, strict=True)
    ]
    expected = elements[run(operator, *map(as_operand, positions), **attributes).astype(int)]
    for form in ("static", "weights", "rankless"):
        assert_same(run(operator, *inputs, form=form, **attributes), expected)


def as_operand(x):
    return None if x is None else np.asarray(x)


@pytest.mark.parametrize("dtype", ["object", "complex64", "float8_e5m2"])
def test_unique_and_non_zero(dtype):
    x = sample(dtype, 3, 5)
    assert_same(run("Unique", x), np.unique(x))
    assert_array_equal(run("NonZero", x), np.nonzero(x))


def test_equal_compares_text():
    a, b = np.array([["a"], ["a\0"], [""]], object), np.array(["a", "", "b"], object)
    assert run("Equal", a, b).tolist() == [[x == y for y in b] for (x,) in a]


@pytest.mark.parametrize(
    ("operator", "shape", "others", "attributes"),
    [
        ("Col2Im", (1, 4, 4), [i64([3, 3]), i64([2, 2])], {}),
        ("GridSample", PICTURE, [real(1, 3, 3, 2)], {}),
        ("Resize", PICTURE, [None, f32([1, 1, 2, 1.5])], {"mode": "cubic"}),
    ],
)
def test_linear_operators_take_complex_numbers(operator, shape, others, attributes):
    parts = real(*shape), real(*shape)
    first, second = (run(operator, part, *others, **attributes) for part in parts)
    actual = run(operator, parts[0] + 1j * parts[1], *others, **attributes)
    assert_allclose(actual, first + 1j * second, atol=1e-5, strict=True)


def test_scatter_sums_complex_numbers():
    x = np.complex64([1j, 2])
    assert run("ScatterND", x, i64([[1], [1]]), x, reduction="add").tolist() == [1j, 4 + 1j]


@pytest.mark.parametrize("dtype", FLOAT8)
def test_float8_can_be_nan_or_infinite(dtype):
    x = every_value(dtype)
    assert_array_equal(run("IsNaN", x), np.isnan(x.astype(np.float32)))
    assert_array_equal(run("IsInf", x), np.isinf(x.astype(np.float32)))


@pytest.mark.parametrize("dtype", ["object", "complex64", "float4_e2m1fn", "int4"])
@pytest.mark.parametrize(
    ("operator", "inputs"),
    [(name, 1) for name in ["Abs", "ArgMax", "BitwiseNot", "Clip", "Det", "EyeLike", "IsNaN"]]
    + [(name, 1) for name in ["Dropout", "Max", "Not", "ReduceMax", "ReduceSum", "Softmax"]]
    + [(name, 2) for name in ["Add", "BitwiseOr", "Gemm", "Less", "MatMul", "Pow"]],
)
def test_arithmetic_refuses_other_types_at_load(operator, inputs, dtype):
    with pytest.raises(ferrule.InvalidModel, match="string" if dtype == "object" else dtype):
        run(operator, *[sample(dtype, 2, 2)] * inputs)
