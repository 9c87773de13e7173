"""Outliers, denormals and means give the right values under default settings."""

import numpy as np
import pytest
from onnx import helper, numpy_helper, parser

import ferrule
from single_node import Node, f32, i64, real

TINIEST = f32(1e-45)


def model_of(body, x, **weights):
    """The nodes, in ONNX's text, go from x to y."""
    graph = parser.parse_graph(f"g () => () {{ {body} }}")
    element = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph.input.append(helper.make_tensor_value_info("x", element, x.shape))
    graph.output.append(helper.make_tensor_value_info("y", element, None))
    graph.initializer.extend(numpy_helper.from_array(w, name) for name, w in weights.items())
    opsets = [helper.make_opsetid("", 20)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10).SerializeToString()


def run(body, x, device="cpu", **weights):
    return ferrule.InferenceSession(model_of(body, x, **weights), device=device).run([], {"x": x})[
        0
    ]


def windows_over(mask, stride=1):
    """The sum of each 3x3 window of a picture that is padded by one."""
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(mask, 1), (3, 3))
    return windows[::stride, ::stride].sum((2, 3))


CONV = "y = Conv <pads = [1, 1, 1, 1]> (x, w)"


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("outlier", [np.nan, np.inf, -3.4e38, 1e20, 1e9, 65535, -9999])
def test_an_outlier_changes_no_output_whose_window_misses_it(outlier, stride):
    conv = f"y = Conv <pads = [1, 1, 1, 1], strides = [{stride}, {stride}]> (x, w)"
    x, w = real(1, 64, 40, 40), real(128, 64, 3, 3) / 24
    clean = run(conv, x, w=w)
    marked = np.zeros((40, 40))
    marked[17, 22] = marked[39, 0] = 1
    x[0, 5, marked == 1] = outlier
    missed = windows_over(marked, stride) == 0
    np.testing.assert_allclose(run(conv, x, w=w)[..., missed], clean[..., missed], atol=5e-5)


def test_a_channel_in_large_units_hides_no_outlier_of_another():
    x, w = real(1, 64, 24, 24), real(64, 64, 3, 3) / 24
    x[:, 0] *= 1e6
    w[:, 0] /= 1e6
    clean = run(CONV, x, w=w)
    x[0, 1, 9, 9] = 1e6
    missed = windows_over(x[0, 1] == 1e6) == 0
    np.testing.assert_allclose(run(CONV, x, w=w)[..., missed], clean[..., missed], atol=5e-5)


@pytest.mark.parametrize("channels", [8, 64])
def test_a_channel_that_a_filter_does_not_read_fills_none_of_its_windows(channels):
    w = f32(np.eye(channels)[..., None, None] * np.full((3, 3), 1 / 9))
    mask = f32(real(1, channels, 32, 32) > 1.6)
    empty = np.array([windows_over(plane) == 0 for plane in mask[0]])
    assert (run(CONV, mask, w=w)[0, empty] == 0).all()

    x = np.ones_like(mask)
    x[0, 0], x[0, 1, 9, 9] = 1e8, 1e9
    missed = windows_over(x[0, 1] > 1) == 0
    expected = windows_over(np.ones((32, 32))) / 9
    np.testing.assert_allclose(run(CONV, x, w=w)[0, 1, missed], expected[missed], rtol=1e-5)


@pytest.mark.parametrize("side", [3, 7, 41])
def test_a_mean_that_is_spelled_as_a_sum_and_a_division_is_exact(side):
    x, ones = np.full((1, 1, 41, 41), 255, np.float32), np.ones((1, 1, side, side), np.float32)
    assert (run("s = Conv(x, w) y = Div(s, n)", x, w=ones, n=f32(side * side)) == 255).all()


def test_a_scale_does_not_turn_weights_into_denormals():
    x, w = np.full((3, 8), 1e10, np.float32), f32(np.eye(8) * 1e-9)
    y = run("p = MatMul(x, w) y = Mul(p, scale)", x, w=w, scale=f32(1e-30))
    np.testing.assert_allclose(y, np.full((3, 8), 1e-29), rtol=1e-6)


@pytest.mark.parametrize(
    "divisor",
    [
        "d = Conv(x, w, guard)",
        "c = Conv(x, w) d = BatchNormalization(c, ones, guard, zeros, ones)",
        "d = BatchNormalization(x, ones, guard, zeros, ones)",
        "c = Conv(x, w) g = Add(x, guard) d = Add(c, g)",
    ],
)
def test_a_guard_may_be_a_bias_or_lie_in_a_residual(divisor):
    x, ones = np.zeros((1, 8, 3, 8), np.float32), np.ones(8, np.float32)
    weights = {"w": real(8, 8, 1, 1), "guard": ones * 1e-38, "ones": ones, "zeros": ones * 0}
    assert (run(f"{divisor} y = Div(x, d)", x, **weights) == 0).all()


@pytest.mark.parametrize("weight", [1, 1 / 16])
@pytest.mark.parametrize(("channels", "density"), [(8, 0.01), (64, 0.001), (64, 0.5)])
def test_round_weights_count_exactly(channels, density, weight):
    mask = f32(np.random.default_rng(1).random((1, channels, 32, 32)) < density)
    counts = run(CONV, mask, w=np.full((channels, channels, 3, 3), weight, np.float32))
    assert (counts == windows_over(mask[0].sum(0)) * weight).all()


def test_an_empty_window_gives_zero():
    x = real(1, 32, 32, 32) * (real(32, 32) > 1.5)
    empty = windows_over(abs(x[0]).sum(0)) == 0
    assert empty.any()
    assert (run(CONV, x, w=real(32, 32, 3, 3))[..., empty] == 0).all()


@pytest.mark.parametrize("outlier", [np.nan, np.inf])
def test_a_nan_stays_in_its_group(outlier):
    x = real(1, 64, 5, 5)
    x[0, 9, 2, 3] = outlier
    y = run("y = Conv <group = 16> (x, w)", x, w=real(64, 4, 1, 1))
    assert np.argwhere(~np.isfinite(y[0])).tolist() == [[c, 2, 3] for c in range(8, 12)]


def test_a_plan_keeps_both_forms_of_narrow_groups():
    x = real(2, 64, 5, 5)
    model = model_of("y = Conv <group = 16> (x, w)", x, w=real(64, 4, 1, 1))
    sessions = [ferrule.InferenceSession(each) for each in (model, ferrule.Plan.build(model))]
    for value in 1, np.nan:
        x[0, 0, 0, 0] = value
        np.testing.assert_array_equal(*(each.run([], {"x": x})[0] for each in sessions))


def test_a_plan_keeps_what_the_direct_way_needs():
    x, w = real(1, 64, 24, 24), real(64, 64, 3, 3)
    x[0, 3, 7, 7] = np.nan
    for weights in w, np.round(w):
        plan = ferrule.Plan.build(model_of(CONV, x, w=weights))
        (y,) = ferrule.InferenceSession(plan).run([], {"x": x})
        np.testing.assert_array_equal(y, run(CONV, x, w=weights))
        assert np.isnan(y).sum() == 9 * 64


@pytest.mark.parametrize(
    "source",
    ["s = Identity(x)", "s = MatMul(x, matrix)", "p = MatMul(x, matrix) s = Relu(p)",
     "s = Conv(x, filters)"],
)  # fmt: skip
@pytest.mark.parametrize(
    ("guarded", "guard", "expected"),
    [
        ("g = Add(s, guard) y = Div(x, g)", f32(1e-38), 0),
        ("g = Add(s, guard) y = Log(g)", np.full(8, 1e-40, np.float32), np.log(f32(1e-40))),
        ("g = Clip(s, guard) y = Log(g)", TINIEST, np.log(TINIEST)),
        ("g = Max(s, guard) y = Log(g)", TINIEST, np.log(TINIEST)),
        ("g = Add(s, guard) r = Sqrt(g) y = Div(x, r)", TINIEST, 0),
    ],
)
def test_a_denormal_guard_keeps_its_meaning(source, guarded, guard, expected):
    x = np.zeros((1, 8, 3, 8), np.float32)
    y = run(f"{source} {guarded}", x, guard=guard, matrix=real(8, 8), filters=real(8, 8, 1, 1))
    np.testing.assert_allclose(y, np.full(x.shape, expected), rtol=1e-6)


def test_float64_keeps_its_denormals():
    x = np.zeros(3)
    assert run("g = Add(x, guard) y = Div(x, g)", x, guard=np.array(1e-320)).tolist() == [0, 0, 0]


@pytest.mark.parametrize("length", [2, 100])
def test_the_logarithm_of_a_tiny_probability_is_finite(length):
    x = f32([0] + [-90] * (length - 1))
    one = f32(1)
    for body in "p = Softmax(x) y = Log(p)", "s = Softmax(x) p = Min(s, one) y = Log(p)":
        np.testing.assert_allclose(run(body, x, one=one), x, atol=1e-4)
    np.testing.assert_allclose(run("p = Exp(x) y = Log(p)", x), x, atol=1e-4)
    np.testing.assert_allclose(run("p = Sigmoid(x) y = Log(p)", x)[1:], x[1:], atol=1e-4)


def test_what_is_below_the_denormals_is_zero():
    x = f32([0, -104.5, -200, -1e4, -np.inf])
    for operator in "Exp", "Softmax", "Sigmoid":
        assert Node(operator, x).run()[0][1:].tolist() == [0, 0, 0, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
@pytest.mark.parametrize("value", [1, 255, 0.1, -1e4 / 3])
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_mean_of_equal_values_is_that_value(device, value, dtype):
    x = np.full((1, 3, 11, 41), value, dtype)
    for body in (
        "y = GlobalAveragePool(x)",
        "y = ReduceMean(x, last)",
        "y = ReduceMean(x, apart)",
        "y = AveragePool <kernel_shape = [7, 3], pads = [1, 1, 1, 1]> (x)",
        "y = Mean(x, x, x)",
    ):
        y = run(body, x, device, last=i64([3]), apart=i64([1, 3]))
        assert (y == dtype(value)).all(), body


def test_a_mean_that_is_a_whole_number_is_exact():
    x = np.ones((1, 1, 3, 41), np.float32)
    x[..., 0, :3] = [0, 0, 3]
    for body in "y = ReduceMean(x, last)", "y = AveragePool <kernel_shape = [3, 41]> (x)":
        assert (run(body, x, last=i64([3])) == 1).all(), body
