"""Operators that are written in Python."""

import gc
import os
import pickle
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper, parser

import ferrule

X = np.float32([1, -2, 3])


def model_of(inputs=("x",), outputs=("y",), **attributes):
    """The outputs have no declared type."""
    node = helper.make_node("Mine", inputs, outputs, "the node", domain="my.domain", **attributes)
    graph = helper.make_graph(
        [node],
        "custom",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n"])],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("my.domain", 1)]
    return helper.make_model(graph, opset_imports=opsets).SerializeToString()


def parsed(text):
    header = '<ir_version: 8, opset_import: ["": 18, "my.domain": 1, "local": 1]>'
    return parser.parse_model(header + text).SerializeToString()


def options_with(function, output_types=()):
    options = ferrule.SessionOptions()
    options.register_custom_op("my.domain.Mine", function, output_types)
    return options


def session_of(function, model=None, output_types=()):
    return ferrule.InferenceSession(model or model_of(), options_with(function, output_types))


def doubled(x):
    return 2 * x


def test_a_function_gets_inputs_and_attributes():
    seen = {}

    def record(*inputs, **attributes):
        seen.update(attributes, inputs=inputs)
        return inputs[0] * attributes["k"]

    attributes = {"k": 2.0, "n": 3, "text": "é", "sizes": [1, 2], "words": ["a", "b"]}
    model = model_of(["x", "", "x"], table=numpy_helper.from_array(X), **attributes)
    (y,) = session_of(record, model).run(None, {"x": X})
    np.testing.assert_array_equal(y, 2 * X, strict=True)
    np.testing.assert_array_equal(seen.pop("table"), X)
    assert [each is None for each in seen.pop("inputs")] == [False, True, False]
    assert seen == attributes


def test_outputs_have_the_given_types():
    model = model_of(outputs=["count", "", "words"])
    session = session_of(lambda x: (len(x), None, ["a", "bc"]), model, [np.int32, bool, str])
    assert [each.type for each in session.get_outputs()] == ["tensor(int32)", "tensor(string)"]
    count, words = session.run(None, {"x": X})
    assert (count.dtype, count.tolist(), words.tolist()) == (np.int32, 3, ["a", "bc"])


def test_an_attribute_keeps_bytes_that_are_not_text():
    def codes(x, blob):
        return list(blob.encode(errors="surrogateescape"))

    session = session_of(codes, model_of(blob=b"\xff\0a"), [np.uint8])
    assert session.run(None, {"x": X})[0].tolist() == [255, 0, 97]


def test_an_output_may_be_a_sequence():
    model = parsed("g (float[n] x) => (seq(float[m]) y) { y = my.domain.Mine(x) }")
    (y,) = session_of(lambda x: [x[:1], x[1:]], model).run(None, {"x": X})
    assert [each.tolist() for each in y] == [[1], [-2, 3]]


def test_a_declared_type_reaches_into_a_local_function():
    model = parsed("""
    g (float[n] x) => (int64[n] y) { y = local.Outer(x) }
    <domain: "local", opset_import: ["local": 1]> Outer (a) => (b) { b = local.Inner(a) }
    <domain: "local", opset_import: ["my.domain": 1]> Inner (a) => (b) { b = my.domain.Mine(a) }""")
    (y,) = session_of(lambda x: x.astype(np.int64), model).run(None, {"x": X})
    np.testing.assert_array_equal(y, np.int64([1, -2, 3]), strict=True)


def test_an_output_that_nothing_reads_may_be_left_out():
    model = parsed("g (float[n] x) => (float[n] y) { y, spare = my.domain.Mine(x) }")
    options = options_with(lambda x: (2 * x, None))
    assert ferrule.InferenceSession(model, options).run(None, {"x": X})[0].tolist() == [2, -4, 6]
    options.extra_outputs = ["spare"]
    with pytest.raises(ferrule.Error, match=r'output "spare".*got nothing'):
        ferrule.InferenceSession(model, options).run(None, {"x": X})


@pytest.mark.parametrize("op_type", ["Relu", "ai.onnx.Relu"])
def test_the_default_domain_may_be_named(op_type):
    options = ferrule.SessionOptions()
    options.register_custom_op(op_type, doubled)
    session = ferrule.InferenceSession(parsed("g (float[n] x) => (y) { y = Relu(x) }"), options)
    assert session.run(None, {"x": X})[0].tolist() == [2, -4, 6]


@pytest.mark.parametrize("op_type", ["Mine", "my.domain::Mine"])
def test_a_type_without_its_domain_is_pointed_out(op_type):
    options = ferrule.SessionOptions()
    options.register_custom_op(op_type, doubled)
    with pytest.raises(ferrule.Unsupported, match=f'"{op_type}".*needs "my.domain.Mine"'):
        ferrule.InferenceSession(model_of(), options)


def test_a_function_may_keep_and_change_its_arrays():
    kept = []

    def negate_in_place(x):
        kept.append(np.negative(x, out=x))
        return x

    fed = X.copy()
    (y,) = session_of(negate_in_place).run(None, {"x": fed})
    kept[0][:] = 0
    assert (fed.tolist(), y.tolist()) == (X.tolist(), (-X).tolist())


@pytest.mark.parametrize(
    ("result", "cause"),
    [
        (
            X.astype(np.float64),
            r"expected float32 of any shape from the operator, got float64 \[3\]",
        ),
        (None, "expected float32 of any shape from the operator, got nothing"),
        ("text", "output 0: expected an array of float32"),
        ((), "expected 1 outputs from the operator, got 0"),
    ],
)
def test_a_wrong_result_is_refused(result, cause):
    with pytest.raises(ferrule.Error, match=f'"the node".*{cause}'):
        session_of(lambda x: result).run(None, {"x": X})


def test_an_exception_names_the_node_and_is_the_cause():
    session = session_of(lambda x: x[[5]])
    with pytest.raises(ferrule.Error, match=r'"the node" \(my.domain.Mine\): IndexError') as caught:
        session.run(None, {"x": X})
    assert isinstance(caught.value.__cause__, IndexError)
    assert caught.value.__cause__.__traceback__ is not None
    assert session.run(None, {"x": np.arange(6, dtype=np.float32)})[0].tolist() == [5]


def test_ctrl_c_in_a_function_stays_what_it_is():
    def interrupted(x):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        session_of(interrupted).run(None, {"x": X})


@pytest.mark.parametrize(
    "arguments",
    [(3, doubled), ("a.B", None)]
    + [("a.B", doubled, types) for types in (["nonsense"], ["M8[s]"], 1, "int64", np.int64)],
)
def test_a_wrong_registration_is_refused(arguments):
    with pytest.raises(ferrule.InvalidArgument):
        ferrule.SessionOptions().register_custom_op(*arguments)


def test_threads_get_their_own_results():
    session = session_of(doubled)
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda k: session.run(None, {"x": k * X})[0].tolist(), range(400))
    assert list(results) == [(2 * k * X).tolist() for k in range(400)]


def test_a_session_pickles_and_builds_plans_with_its_function():
    plan = ferrule.Plan.build(model_of(), options_with(doubled))
    session = pickle.loads(pickle.dumps(session_of(doubled, plan)))
    gc.collect()
    assert session.run(None, {"x": X})[0].tolist() == (2 * X).tolist()


def test_a_function_that_holds_its_session_is_collected():
    class Service:
        def __init__(self):
            self.session = session_of(self.compute)

        def compute(self, x):
            return x

    service = weakref.ref(Service())
    gc.collect()
    assert service() is None


EXIT_IN_FLIGHT = """
import threading, time
from test_custom_operators import X, session_of

session = session_of(lambda x: time.sleep(0.001) or x)
def serve():
    while True:
        session.run(None, {"x": X})
for _ in range(4):
    threading.Thread(target=serve, daemon=True).start()
time.sleep(0.05)
"""


def test_the_interpreter_may_exit_while_daemon_threads_are_in_a_function():
    folders = [Path(ferrule.__file__).parents[1], Path(__file__).parent]
    done = subprocess.run(
        [sys.executable, "-c", EXIT_IN_FLIGHT],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
