"""Files that bend the format, and that ONNX Runtime loads all the same."""

import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_allclose
from onnx import helper, numpy_helper

import ferrule
from single_node import f32, i64, real

X = real(2, 3)
W = "<float[3] w = {1, 2, 3}>"
CONSTANT = "w = Constant<value = float[3] {5, 6, 9}>()"
SOFTMAX = "{ y = Softmax<axis = 0>(x) }"  # Its meaning changed in opset 13.
BRANCH = """<bool c = {{1}}, float[3] w = {{1, 2, 3}}> {{
  y = If(c) <then_branch = t () => {}, else_branch = e () => (q) {{ q = Abs(x) }}>
}}"""


def model(body=W + "{ a = Add(x, w)  y = Relu(a) }", inputs="float[2, 3] x", outputs="y", **fields):
    made = onnx.parser.parse_model(f"g ({inputs}) => ({outputs}) {body}")
    made.ir_version = fields.get("ir_version", 8)
    made.opset_import.extend(
        helper.make_opsetid(*each) for each in fields.get("opsets", [("", 13)])
    )
    if "edit" in fields:
        fields["edit"](made.graph)
    return made.SerializeToString()


def sparse(indices, name="w"):
    values = numpy_helper.from_array(f32([5, 7]), name)
    return helper.make_sparse_tensor(values, numpy_helper.from_array(indices), [2, 3])


def with_sparse_weight(indices):
    return model("{ y = Add(x, w) }", edit=lambda g: g.sparse_initializer.append(sparse(indices)))


def with_attribute(name, value):
    return lambda graph: graph.node[0].attribute.append(helper.make_attribute(name, value))


def move_input_type(graph):
    graph.value_info.append(graph.input[0])
    graph.input[0].ClearField("type")


FILES = {
    "no default opset": model(SOFTMAX, opsets=[("ai.onnx.ml", 1)]),
    "two opsets": model(SOFTMAX, opsets=[("", 13), ("", 11)]),
    "both names of the domain": model(SOFTMAX, opsets=[("", 11), ("ai.onnx", 13)]),
    "an unknown domain": model(opsets=[("", 13), ("other", 3)]),
    "a domain that is not imported": model("{ y = com.microsoft.Gelu(x) }"),
    "a node in ai.onnx": model(edit=lambda g: setattr(g.node[0], "domain", "ai.onnx")),
    "an unlisted weight in IR 3": model(ir_version=3, opsets=[("", 8)]),
    "unsorted nodes": model(edit=lambda g: g.node.reverse()),
    "a stale annotation": model(
        edit=lambda g: g.value_info.append(helper.make_tensor_value_info("a", 1, [7]))
    ),
    "a stale output": model(outputs="float[5] y"),
    "a negative size": model(inputs="float[-1, 3] x"),
    "an input typed elsewhere": model(edit=move_input_type),
    "a weight twice": model(
        edit=lambda g: g.initializer.append(numpy_helper.from_array(f32([9, 0, 1]), "w"))
    ),
    "a weight listed twice": model(inputs="float[2, 3] x, float[3] w, float[3] w"),
    "a weight listed without a type": model(inputs="float[2, 3] x, w"),
    "an unused weight without data": model(
        edit=lambda g: g.initializer.add(name="z", data_type=1, dims=[3])
    ),
    "a constant and a weight": model(f"{W} {{ {CONSTANT} y = Add(x, w) }}"),
    "a constant twice": model(f"{{ {CONSTANT.replace('5', '1')} y = Add(x, w) {CONSTANT} }}"),
    "a constant as an input": model(f"{{ {CONSTANT} y = Add(x, w) }}", "float[2, 3] x, float[3] w"),
    "a list as a value": model("{ w = Constant<value = [3, 2]>() y = Reshape(x, w) }"),
    "a value under another name": model("{ w = Constant<other = 2.0>() y = Add(x, w) }"),
    "a tool's attribute": model(edit=with_attribute("__notes", [numpy_helper.from_array(X)])),
    "sparse offsets": with_sparse_weight(i64([1, 5])),
    "sparse coordinates": with_sparse_weight(i64([[0, 1], [1, 2]])),
    "sparse bytes": with_sparse_weight(np.int8([1, 5])),
    "a sparse constant": model(
        "{ w = Constant() y = Add(x, w) }", edit=with_attribute("sparse_value", sparse(i64([0, 4])))
    ),
    "weights, inputs and repeats as outputs": model(outputs="y, w, x, y"),
    "no nodes": model("{}", outputs="x"),
    "a node without named outputs": model(
        "<float[1, 1, 1] w = {1}> { y = Relu(x) h = RNN<hidden_size = 1>(w, w, w) }",
        edit=lambda g: g.node[1].output.__setitem__(0, ""),
    ),
    "a branch's own weight": model(BRANCH.format("(r) <float[3] w = {7, 8, 9}> { r = Add(x, w) }")),
    "a branch's own output": model(BRANCH.format("(y) { y = Add(x, w) }")),
    "a loop's own inputs": model("""<int64 n = {2}, bool c = {1}> {
      y = Loop(n, c, x) <body = b (int64 n, bool c, float[2, 3] x) => (c, z) { z = Add(x, x) }>
    }"""),
}


@pytest.mark.parametrize("as_plan", [False, True])
@pytest.mark.parametrize("name", FILES)
def test_runs_as_in_onnx_runtime(name, as_plan):
    ours = ferrule.InferenceSession(ferrule.Plan.build(FILES[name]) if as_plan else FILES[name])
    theirs = onnxruntime.InferenceSession(FILES[name])
    assert [each.name for each in ours.get_inputs()] == ["x"]
    results = zip(
        ours.get_outputs(), ours.run(None, {"x": X}), theirs.run(None, {"x": X}), strict=True
    )
    for declared, actual, expected in results:
        assert_allclose(actual, expected, atol=1e-6, strict=True)
        assert all(a in (b, None) for a, b in zip(declared.shape, actual.shape, strict=True))


@pytest.mark.parametrize(
    ("indices", "message"),
    [
        (i64([1, 6]), r"index 6 lies outside \[6\]"),
        (i64([[0, 1], [0, -1]]), r"index -1 lies outside \[2, 3\]"),
        (i64([1]), "expected indices for 2 values"),
        (f32([1, 2]), "expected an integer type"),
    ],
)
def test_bad_sparse_weights_are_refused(indices, message):
    with pytest.raises(ferrule.InvalidModel, match=message):
        ferrule.InferenceSession(with_sparse_weight(indices))
