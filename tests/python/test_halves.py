"""Models in float16 and bfloat16 compute in float32, and keep the roundings that they ask for."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper

import ferrule
from single_node import i64, real
from small_models import build, tensor

pytestmark = pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])
FINE = 1 + 2.0**-12  # Both types round it to 1.


def node(operator, inputs, output, **attributes):
    return helper.make_node(operator, inputs.split(), [output], **attributes)


def cast(source, output, dtype):
    return node("Cast", source, output, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


def run(nodes, x, weights=None, outputs="y", **options):
    described = [helper.make_empty_tensor_value_info(name) for name in outputs.split()]
    model = build(nodes, [tensor("x", x.shape, x.dtype)], described, weights, opset=26)
    return ferrule.InferenceSession(model, ferrule.SessionOptions(**options)).run(None, {"x": x})


def test_a_network_gives_its_float32_form_rounded_once(half):
    def network(dtype):
        nodes = [node("Conv", "x w", "c"), node("Relu", "c", "r"), node("MatMul", "r m", "p")]
        nodes += [node("Shape", "p", "s"), node("Reshape", "p s", "q"), node("Softmax", "q", "y")]
        return run(nodes, x.astype(dtype), {"w": w.astype(dtype), "m": m.astype(dtype)})[0]

    x, w, m = (real(*shape).astype(half) for shape in [(1, 3, 9, 9), (5, 3, 3, 3), (7, 4)])
    assert_array_equal(network(half), network(np.float32).astype(half), strict=True)


def test_gelu_is_fused_though_its_constant_is_rounded(half):
    nodes = [node("Div", "x root", "a"), node("Erf", "a", "b"), node("Add", "b one", "c")]
    nodes += [node("Mul", "x c", "d"), node("Mul", "d half", "e"), cast("e", "y", np.float32)]
    nodes += [node("Mul", "x root", "f"), cast("f", "scaled", np.float32)]
    x = real(99).astype(half)
    weights = {k: np.array(v, half) for k, v in {"root": 2**0.5, "one": 1, "half": 0.5}.items()}
    y, scaled = run(nodes, x, weights, "y scaled")
    assert_array_equal(y, run([node("Gelu", "x", "y")], x.astype(np.float32))[0])
    assert_array_equal(scaled, x.astype(np.float32) * np.float32(weights["root"]))


def test_an_inner_output_is_rounded_and_its_readers_are_not(half):
    nodes = [node("Add", "x small", "sum"), node("Sub", "sum x", "y")]
    x, weights = np.ones(1, half), {"small": np.array(FINE - 1, half)}
    y, inner = run(nodes, x, weights, extra_outputs=["sum"])
    assert (y.dtype, inner.dtype, float(y[0]), float(inner[0])) == (half, half, FINE - 1, 1)
    disabled = ferrule.GraphOptimizationLevel.ORT_DISABLE_ALL
    assert run(nodes, x, weights, graph_optimization_level=disabled)[0] == 0


def test_a_float32_model_keeps_each_rounding_that_it_asks_for(half):
    nodes = [cast("x", "a", half), cast("a", "b", np.float32), cast("w", "wide", np.float32)]
    nodes += [node("Add", "b wide", "c"), node("CastLike", "c w", "d"), cast("d", "y", np.float32)]
    weights = {"w": np.array(FINE - 1, half)}
    assert run(nodes, np.float32([FINE]), weights, "b y") == [1, 1]


def test_a_detour_through_float32_is_not_rounded_unless_the_model_can_tell(half):
    nodes = [cast("x", "a", np.float32), node("Mul", "a fine", "b"), cast("b", "c", half)]
    x, weights = np.ones(1, half), {"fine": np.float32(FINE)}
    assert float(run([*nodes, node("Sub", "c x", "y")], x, weights)[0][0]) == FINE - 1
    error = [cast("c", "d", np.float32), node("Sub", "b d", "y")]
    assert run(nodes + error, x, weights) == [FINE - 1]


def test_integers_are_rounded_to_halves(half):
    nodes = [cast("x", "a", half), node("Neg", "a", "b"), cast("b", "y", np.float32)]
    assert run(nodes, i64([4097])) == [-4096]
    assert run(nodes, np.uint8([255])) == [-255]


def test_operators_that_make_no_halves_see_halves(half):
    nodes = [node("Add", "x small", "a"), node("Equal", "a x", "same")]
    nodes += [node("BitCast", "a", "bits", to=TensorProto.UINT16)]
    nodes += [node("Add", "x x", "twice"), node("IsInf", "twice", "overflows")]
    x = np.array([1, ml_dtypes.finfo(half).max], half)
    same, bits, overflows = run(
        nodes, x, {"small": np.array(FINE - 1, half)}, "same bits overflows"
    )
    assert (same.tolist(), overflows.tolist()) == ([True, True], [False, True])
    assert_array_equal(bits, x.view(np.uint16))


def test_a_table_serves_a_gather_and_a_product(half):
    nodes = [node("Gather", "table x", "rows"), node("Transpose", "table", "t")]
    table = real(9, 5).astype(half)
    (y,) = run([*nodes, node("MatMul", "rows t", "y")], i64([8, 0]), {"table": table})
    wide = table.astype(np.float64)
    assert y.dtype == half
    assert_allclose(y.astype(np.float64), wide[[8, 0]] @ wide.T, rtol=2.0**-8)


def test_a_body_computes_in_float32(half):
    steps = [node("Add", "state small", "a"), node("Sub", "a state", "next")]
    inputs = [tensor("i", [], np.int64), tensor("go", [], bool), tensor("state", [1], half)]
    body = helper.make_graph(steps, "", inputs, [inputs[1], tensor("next", [1], half)])
    loop = helper.make_node("Loop", ["once", "", "x"], ["y"], body=body)
    (y,) = run([loop], np.ones(1, half), {"small": np.array(FINE - 1, half), "once": i64(1)})
    assert (y.dtype, float(y[0])) == (half, FINE - 1)


@pytest.mark.parametrize("operator", ["Floor", "Ceil", "Round"])
def test_a_step_function_sees_the_rounded_value(half, operator):
    nodes = [node("Mul", "x ten", "a"), node(operator, "a", "y")]
    x = np.array([0.1, 0.2, 0.3, 0.9, 0.25, 0.35], half)
    a, y = run(nodes, x, {"ten": np.array(10, half)}, "a y")
    assert_array_equal(y, getattr(np, operator.lower())(a.astype(np.float32)))


def test_unique_sees_the_rounded_values(half):
    nodes = [node("Add", "x far", "a"), node("Unique", "a", "y")]
    assert run(nodes, np.array([0.1, 0.2, 0.3], half), {"far": np.array(1024, half)})[0].size == 1


def test_a_cast_to_the_other_half_type_ends_no_detour(half):
    other = ml_dtypes.bfloat16 if half == np.float16 else np.float16
    nodes = [cast("x", "a", np.float32), node("Mul", "a fine", "b"), cast("b", "c", other)]
    (y,) = run([*nodes, cast("c", "y", np.float32)], np.ones(1, half), {"fine": np.float32([FINE])})
    assert y.tolist() == [1]
