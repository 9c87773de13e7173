"""If, Loop and Scan, with and without the passes."""

import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import ferrule


def parse(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


@pytest.fixture(params=["ORT_ENABLE_ALL", "ORT_DISABLE_ALL"])
def load(request):
    def make(text, opset=21, **options):
        level = ferrule.GraphOptimizationLevel[request.param]
        settings = ferrule.SessionOptions(graph_optimization_level=level, **options)
        return ferrule.InferenceSession(parse(text, opset), settings)

    return make


def floats(values):
    return np.array(values, np.float32)


SQUEEZE_IF_ONE = """
g (float[{}, 3] x) => (float[] y) {{
  rows = Shape<end = 1>(x)
  one = Constant<value_ints = [1]>()
  is_one = Equal(rows, one)
  y = If(is_one) <
    then_branch = a () => (float[] t) {{
      zero = Constant<value_ints = [0]>()
      t = Squeeze(x, zero)
    }},
    else_branch = b () => (float[] e) {{ e = Neg(x) }}>
}}"""


@pytest.mark.parametrize("declared", ["n", None])
@pytest.mark.parametrize("rows", [1, 2])
def test_a_branch_that_is_not_taken_may_not_suit_the_shapes(load, declared, rows):
    x = np.arange(rows * 3, dtype=np.float32).reshape(rows, 3)
    (y,) = load(SQUEEZE_IF_ONE.format(declared or rows)).run(None, {"x": x})
    assert_array_equal(y, x[0] if rows == 1 else -x, strict=True)


def test_outputs_that_pass_through_a_branch_own_their_memory(load):
    session = load("""
    g (bool c, float[2] x) => (float[2] y, float[2] z) <float[2] w = {1, 2}> {
      y, z = If(c) <
        then_branch = a () => (float[2] x, float[2] x) {},
        else_branch = b () => (float[2] w, float[2] w) {}>
    }""")
    x = floats([5, 6])
    for condition, expected in [(True, [5, 6]), (False, [1, 2])] * 2:
        y, z = session.run(None, {"c": np.array(condition), "x": x})
        y[:] = 0
        assert z.tolist() == expected
        assert x.tolist() == [5, 6]
        z[:] = 0


def test_a_nested_body_reads_names_that_come_later_in_the_file(load):
    session = load("""
    g (int64 n, float[2] x) => (float[2] last, float[?, 2] all) {
      last, all = Loop(n, "", x) <body = b (int64 i, bool c, float[2] s) =>
          (bool c, float[2] next, float[2] s) {
        two = Constant<value_int = 2>()
        is_early = Less(i, two)
        next = If(is_early) <
          then_branch = t () => (float[2] a) { a = Add(s, doubled) },
          else_branch = e () => (float[2] m) { m = MatMul(s, swap) }>
      }>
      doubled = Add(x, x)
      flat = Constant<value_floats = [0.0, 1.0, 1.0, 0.0]>()
      square = Constant<value_ints = [2, 2]>()
      swap = Reshape(flat, square)
    }""")
    last, stacked = session.run(None, {"n": np.array(3), "x": floats([1, 2])})
    assert last.tolist() == [10, 5]
    assert stacked.tolist() == [[1, 2], [3, 6], [5, 10]]
    last, stacked = session.run(None, {"n": np.array(0), "x": floats([1, 2])})
    assert last.tolist() == [1, 2]
    assert stacked.shape[0] == 0


@pytest.mark.parametrize(
    ("step", "shape"),
    [("Concat<axis = 0>(s, s)", (16,)), ("Unsqueeze(s, zero)", (1, 1, 1, 2))],
)
def test_a_state_may_change_its_size_and_its_rank(load, step, shape):
    session = load(f"""
    g (float[2] x) => (int64[] shape) <int64 n = {{3}}, int64[1] zero = {{0}}> {{
      y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] s) => (bool c, float[2] next) {{
        next = {step}
      }}>
      shape = Shape(y)
    }}""")
    assert tuple(session.run(None, {"x": floats([1, 2])})[0]) == shape


COUNT = """
g (int64 n, bool go) => (int64[] counted) {{
  counted = Loop({}) <body = b (int64 i, bool c) => (bool more, int64 i) {{
    two = Constant<value_int = 2>()
    more = Less(i, two)
  }}>
}}"""


@pytest.mark.parametrize(
    ("inputs", "n", "go", "steps"),
    [
        ("n, go", 9, True, 3),
        ("n, go", 2, True, 2),
        ("n, go", 9, False, 0),
        ("n, go", -1, True, 0),
        ('"", go', 0, True, 3),
        ("n", 5, False, 3),
        ("n", 2, False, 2),
    ],
)
def test_when_a_loop_ends(load, inputs, n, go, steps):
    (counted,) = load(COUNT.format(inputs)).run(None, {"n": np.array(n), "go": np.array(go)})
    assert counted.tolist() == list(range(steps))


ENDLESS = """
g (bool go) => (int64[] counted) {
  counted = Loop("", go) <body = b (int64 i, bool c) => (bool c, int64 i) {}>
}"""


def test_an_endless_loop_stops_at_the_timeout_or_the_memory_limit(load):
    with pytest.raises(ferrule.TimedOut):
        load(ENDLESS).run(None, {"go": np.array(True)}, timeout=0.02)
    session = load(ENDLESS, memory_limit=100_000)
    with pytest.raises(ferrule.OutOfMemory):
        session.run(None, {"go": np.array(True)})
    assert session.run(None, {"go": np.array(False)})[0].size == 0


def test_items_of_different_shapes_cannot_be_stacked(load):
    session = load("""
    g (int64 n) => (int64[] all) <int64 zero = {0}, int64 one = {1}> {
      all = Loop(n) <body = b (int64 i, bool c) => (bool c, int64[] r) { r = Range(zero, i, one) }>
    }""")
    with pytest.raises(ferrule.InvalidArgument, match=r"Loop.*\[0\] and then int64 \[1\]"):
        session.run(None, {"n": np.array(2)})


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("reads_back", [0, 1])
@pytest.mark.parametrize("writes_back", [0, 1])
def test_scan_along_any_axis_in_any_direction(load, axis, reads_back, writes_back):
    session = load(f"""
    g (float[?] start, float[?, ?] x) => (float[] total, float[] sums) {{
      total, sums = Scan(start, x) <num_scan_inputs = 1,
        scan_input_axes = [{axis}], scan_output_axes = [{axis}],
        scan_input_directions = [{reads_back}], scan_output_directions = [{writes_back}],
        body = b (float[] s, float[] item) => (float[] sum, float[] sum) {{ sum = Add(s, item) }}>
    }}""")
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    total, sums = session.run(None, {"start": np.zeros_like(x.sum(axis)), "x": x})
    expected = (np.flip(x, axis) if reads_back else x).cumsum(axis)
    assert_array_equal(total, x.sum(axis), strict=True)
    assert_array_equal(sums, np.flip(expected, axis) if writes_back else expected, strict=True)


@pytest.mark.parametrize("count", ["n", '""'])
def test_a_loop_without_a_condition_input_stops_when_its_body_says(load, count):
    session = load(f"""
    g (float x) => (y) <int64 n = {{100}}, float one = {{1}}, float three = {{3}}> {{
      y = Loop({count}, "", x) <body = b (int64 i, bool c, float s) => (bool goes_on, float t) {{
        t = Add(s, one)
        goes_on = Less(t, three)
      }}>
    }}""")
    assert session.run(None, {"x": floats(0)}, timeout=60)[0] == 3


@pytest.mark.parametrize(("declared", "empty"), [("float[2, 3]", (0, 2, 3)), ("", (0, 0, 0))])
def test_the_stack_of_a_loop_without_turns_has_the_declared_sizes(load, declared, empty):
    session = load(f"""
    g (float[2, 3] x, int64 n) => (y, sizes) <float[2] to = {{2, 3}}> {{
      y = Loop(n, "") <body = b (int64 i, bool c) => (bool c, {declared} item) {{
        rounded = Floor(to)
        shape = Cast<to = 7>(rounded)
        item = Reshape(x, shape)
      }}>
      sizes = Shape(y)
    }}""")
    for turns, expected in [(0, empty), (4, (4, 2, 3))]:
        y, sizes = session.run(None, {"x": np.ones((2, 3), np.float32), "n": turns})
        assert y.shape == tuple(sizes) == expected


def test_the_scan_of_opset_8_has_a_batch_and_lengths(load):
    text = """
    g (int64[2] lengths, float[2] start, float[2, 3] x) => (float[] total, float[] sums) {
      total, sums = Scan(lengths, start, x) <num_scan_inputs = 1, directions = [1],
        body = b (float s, float item) => (float sum, float sum) { sum = Add(s, item) }>
    }"""
    feeds = {"start": floats([0, 10]), "x": floats([[1, 2, 3], [4, 5, 6]])}
    total, sums = load(text, 8).run(None, {"lengths": np.array([3, 2]), **feeds})
    assert total.tolist() == [6, 19]
    assert sums.tolist() == [[3, 5, 6], [15, 19, 0]]
    with pytest.raises(ferrule.InvalidArgument, match="up to 3, got 4"):
        load(text, 8).run(None, {"lengths": np.array([4, 2]), **feeds})


def test_functions_and_bodies_may_hold_each_other(load):
    session = load("""
    g (bool c, float x) => (float y) {
      once = local.Maybe<factor = 3.0>(c, x)
      y = If(c) <
        then_branch = a () => (float t) { t = local.Maybe<factor = 5.0>(c, once) },
        else_branch = b () => (float e) { e = local.Maybe<factor = 7.0>(c, once) }>
    }
    <domain: "local", opset_import: ["": 21]>
    Maybe <factor> (flag, value) => (result) {
      result = If(flag) <
        then_branch = a () => (float t) {
          k = Constant<value_float: float = @factor>()
          t = Mul(value, k)
        },
        else_branch = b () => (float e) { e = Neg(value) }>
    }""")
    assert session.run(None, {"c": np.array(True), "x": floats(2)})[0] == 30
    assert session.run(None, {"c": np.array(False), "x": floats(2)})[0] == 2


def nested_ifs(depth):
    """In wire format, since protobuf's own parser stops short of such depths."""

    def field(number, payload):
        size, length = len(payload), b""
        while size >= 128:
            size, length = size >> 7, length + bytes([size & 127 | 128])
        return bytes([number << 3 | 2]) + length + bytes([size]) + payload

    def graph(name, node=b"", inputs=()):
        output = helper.make_tensor_value_info(name, TensorProto.BOOL, None)
        return helper.make_graph([], "g", inputs, [output]).SerializeToString() + node

    body = graph("c")
    for level in range(depth):
        node = helper.make_node("If", ["c"], [f"y{level}"]).SerializeToString()
        for name, branch in [(b"then_branch", body), (b"else_branch", graph("c"))]:
            node += field(5, field(1, name) + field(6, branch))
        inputs = [helper.make_tensor_value_info("c", TensorProto.BOOL, [])] * (level == depth - 1)
        body = graph(f"y{level}", field(1, node), inputs)
    return field(8, helper.make_opsetid("", 21).SerializeToString()) + field(7, body)


def test_the_limit_on_nesting():
    assert ferrule.InferenceSession(nested_ifs(32)).run(None, {"c": np.array(True)})[0]
    for depth in (33, 5000):
        with pytest.raises(ferrule.InvalidModel, match="nested past the limit of 32"):
            ferrule.InferenceSession(nested_ifs(depth))


@pytest.mark.parametrize(
    ("branches", "message"),
    [
        ("then_branch = a () => (float x) {}", '"else_branch" is missing'),
        (
            "then_branch = a () => (float x) {}, else_branch = b () => (bool c) {}",
            "expected float32, got bool",
        ),
        (
            "then_branch = a () => (float x) {}, else_branch = b () => (float nowhere) {}",
            '"nowhere" is no input',
        ),
        (
            "then_branch = a () => (float x) {}, else_branch = b () => (float t) { t = Neg(y) }",
            "cycle",
        ),
    ],
)
def test_bad_branches_are_refused_at_load(load, branches, message):
    with pytest.raises(ferrule.InvalidModel, match=message):
        load(f"g (bool c, float x) => (float y) {{ y = If(c) <{branches}> }}")


def test_an_unknown_operator_in_a_body_is_named(load):
    with pytest.raises(ferrule.Unsupported, match="Mystery"):
        load("""g (bool c, float x) => (float y) { y = If(c) <
          then_branch = a () => (float x) {}, else_branch = b () => (float t) { t = Mystery(x) }>
        }""")


@pytest.mark.parametrize("product", ["Conv", "MatMul"])
def test_a_wrong_product_fails_only_the_runs_that_take_its_branch(load, product):
    session = load(f"""
    g (bool c, float[1, 1, 2, 2] x) => (float[] y)
      <float[{"1, 3, 1, 1" if product == "Conv" else "3, 1"}] w = {{1, 2, 3}}> {{
      y = If(c) <
        then_branch = a () => (float[] t) {{ t = {product}(x, w) }},
        else_branch = b () => (float[] e) {{ e = Neg(x) }}>
    }}""")
    x = np.ones((1, 1, 2, 2), np.float32)
    assert_array_equal(session.run(None, {"c": np.array(False), "x": x})[0], -x)
    with pytest.raises(ferrule.InvalidArgument, match=product):
        session.run(None, {"c": np.array(True), "x": x})


def graph_of(nodes, output, inputs=(), weights=()):
    outputs = [helper.make_empty_tensor_value_info(output)]
    return helper.make_graph(nodes, "g", inputs, outputs, weights)


def branching(then_branch=None):
    """An If on "c" that gives "o". Without a branch, it takes the function's attribute "g"."""
    node = helper.make_node("If", ["c"], ["o"], else_branch=graph_of([], "a"))
    taken = onnx.AttributeProto(name="then_branch", type=onnx.AttributeProto.GRAPH)
    if then_branch is None:
        taken.ref_attr_name = "g"
    else:
        taken.g.CopyFrom(then_branch)
    node.attribute.append(taken)
    return node


def call(level, argument="a", output="o", **attributes):
    return helper.make_node(f"F{level}", ["c", argument], [output], domain="local", **attributes)


def calling_the_last(bodies, default):
    """A model with the functions F0, F1... of (c, a), whose own "a" is not what it passes."""
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("local", 1)]
    defaults = [helper.make_attribute("g", default)]
    functions = [
        helper.make_function("local", f"F{i}", ["c", "a"], ["o"], body, opsets, [], defaults)
        for i, body in enumerate(bodies)
    ]
    inputs = [helper.make_tensor_value_info("c", TensorProto.BOOL, [])]
    weights = [onnx.numpy_helper.from_array(floats(v), name) for name, v in [("x", 1), ("a", 7)]]
    graph = graph_of([call(len(bodies) - 1, "x")], "o", inputs, weights)
    return helper.make_model(graph, opset_imports=opsets, functions=functions).SerializeToString()


NEGATED = graph_of([helper.make_node("Neg", ["a"], ["n"])], "n")


def test_a_default_branch_reads_the_names_of_its_function():
    session = ferrule.InferenceSession(calling_the_last([[branching()]], NEGATED))
    assert session.run(None, {"c": np.array(True)})[0] == -1


def test_functions_cannot_nest_graphs_past_the_limit():
    wrapped = graph_of([branching()], "o")
    bodies = [[branching()], *([call(level, g=wrapped)] for level in range(40))]
    for model in [calling_the_last(bodies, NEGATED), calling_the_last(bodies[:1], wrapped)]:
        with pytest.raises(ferrule.InvalidModel, match="nested past the limit"):
            ferrule.InferenceSession(model)


def test_calls_share_the_weights_of_a_branch():
    # A copy for each call would be far past the limit on inlined functions.
    weights = [onnx.numpy_helper.from_array(np.ones(100_000, np.float32), "w")]
    twice = ([call(level, output="m"), call(level, "m")] for level in range(12))
    model = calling_the_last([[branching(graph_of([], "w", weights=weights))], *twice], NEGATED)
    (result,) = ferrule.InferenceSession(model).run(None, {"c": np.array(True)})
    assert result.tolist() == [1] * 100_000


def test_the_copies_of_an_input_that_is_many_outputs_count_against_the_limit(load):
    session = load(f"g (float[?] x) => ({', '.join(['float[?] x'] * 20)}) {{}}", memory_limit=10**6)
    assert len(session.run(None, {"x": np.ones(1000, np.float32)})) == 20
    with pytest.raises(ferrule.OutOfMemory):
        session.run(None, {"x": np.ones(100_000, np.float32)})


@pytest.mark.parametrize("step", ["y, i = TopK<axis = 0>(x, k)", "y = Softmax<axis = 0>(x)"])
def test_long_columns_need_no_more_scratch_than_their_own_size(load, step):
    text = f"g (float[?, ?] x) => (float[?, ?] y) <int64[1] k = {{5}}> {{ {step} }}"
    x = np.random.default_rng(0).random((250_000, 16), np.float32)
    (y,) = load(text, memory_limit=2 * x.nbytes).run(None, {"x": x})
    assert y.shape[1] == 16


def test_text_that_doubles_is_left_to_the_run_and_its_limit(load):
    steps = " ".join(f"s{i + 1} = StringConcat(s{i}, s{i})" for i in range(60))
    session = load(f'g () => (string s60) <string s0 = {{"a"}}> {{ {steps} }}', memory_limit=10**6)
    with pytest.raises(ferrule.OutOfMemory):
        session.run(None, {})


@pytest.mark.parametrize("outputs", ["float[2] y, float[2] z", "float[2] y, float[2] y"])
def test_what_a_branch_computes_is_no_two_outputs_memory(load, outputs):
    session = load(f"""
    g (bool c, float[2] x) => ({outputs}) {{
      y, z = If(c) <
        then_branch = a () => (float[2] t, float[2] t) {{ t = Neg(x) }},
        else_branch = b () => (float[2] e, float[2] e) {{ e = Abs(x) }}>
    }}""")
    first, second = session.run(None, {"c": np.array(True), "x": floats([5, 6])})
    first[:] = 0
    assert second.tolist() == [-5, -6]
