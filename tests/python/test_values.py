"""Strings, containers and the types that NumPy lacks, into a run and out of it."""

import pickle

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper

import ferrule
from small_models import FLOATS, MAP, build, one_node, passing, tensor

TEXTS = helper.make_tensor_type_proto(TensorProto.STRING, ["n"])
SEQUENCE = helper.make_sequence_type_proto(FLOATS)
MAPS = helper.make_sequence_type_proto(MAP)
OPTIONAL = helper.make_optional_type_proto(FLOATS)
OPTIONAL_SEQUENCE = helper.make_optional_type_proto(SEQUENCE)
WORDS = helper.make_map_type_proto(TensorProto.STRING, TEXTS)


def through(declared, value):
    return ferrule.InferenceSession(passing(declared)).run(None, {"x": value})[0]


@pytest.mark.parametrize(
    "value",
    [
        ["é😀", "", "a b"],
        np.array(["é😀", "", "a b"]),
        np.array(["a b", "", "é😀"], object)[::-1],
        np.array(["é😀".encode(), b"", b"a b"]),
        np.array(["é😀".encode(), "", b"a b"], object),
    ],
)
def test_strings_come_back_as_objects(value):
    assert_array_equal(through(TEXTS, value), np.array(["é😀", "", "a b"], object), strict=True)


def test_any_bytes_survive():
    (text,) = through(TEXTS, [b"\xff\0"])
    assert text.encode(errors="surrogateescape") == b"\xff\0"
    assert through(TEXTS, [text]).tolist() == [text]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.float8_e5m2, np.complex64])
def test_a_list_takes_a_rare_type(dtype):
    (y,) = ferrule.InferenceSession(one_node("Identity", dtype=dtype)).run(None, {"x": [1, -2]})
    assert_array_equal(y, np.array([1, -2], dtype), strict=True)


@pytest.mark.parametrize("declared", [SEQUENCE, OPTIONAL_SEQUENCE])
def test_a_sequence_is_a_list_of_the_callers_own_arrays(declared):
    x = np.float32([1, 2])
    items = through(declared, [x, x[::-1], x, [3]])
    x += 1
    items[2] += 10
    assert [item.tolist() for item in items] == [[1, 2], [2, 1], [11, 12], [3]]
    assert through(declared, []) == []


def test_a_map_is_a_dict():
    assert through(MAP, {2: 0.5, -1: 3}) == {2: 0.5, -1: 3}
    assert through(WORDS, {"a": "é"}) == {"a": "é"}
    assert through(MAPS, [{}, {1: 2}]) == [{}, {1: 2}]


def test_an_optional_is_none_or_its_item():
    assert through(OPTIONAL, None) is None
    assert through(OPTIONAL, [1, 2]).tolist() == [1, 2]
    assert ferrule.InferenceSession(passing(OPTIONAL)).run(None, {}) == [None]


@pytest.mark.parametrize(
    ("declared", "value", "message"),
    [
        (TEXTS, ["a", 1], "an element is int"),
        (TEXTS, np.array([None]), "an element is NoneType"),
        (TEXTS, ["\ud800"], "surrogates"),
        (TEXTS, np.zeros(1), "expected string.*got float64"),
        (FLOATS, np.array(["1"], object), "expected float32.*got string"),
        (FLOATS, [1j], "expected float32.*got complex128"),
        (FLOATS, None, "got NoneType"),
        (SEQUENCE, np.zeros(1, np.float32), r"expected sequence\(float32\)"),
        (SEQUENCE, {}, "expected a list"),
        (SEQUENCE, [np.zeros(1)], "expected an item of float32, got float64"),
        (MAPS, [[]], "item 0: expected a dict"),
        (MAP, {"a": 1}, "keys: expected an array of int64"),
        (MAP, {1: [1, 2]}, "as many values"),
    ],
)
def test_a_wrong_value_is_refused(declared, value, message):
    with pytest.raises(ferrule.InvalidArgument, match=f'"x".*{message}'):
        through(declared, value)


@pytest.mark.parametrize(
    "declared",
    [TEXTS, SEQUENCE, MAP, MAPS, OPTIONAL, OPTIONAL_SEQUENCE]
    + [helper.make_tensor_type_proto(number, [1]) for number in range(16, 23)],
)
def test_types_and_shapes_read_as_in_onnx_runtime(declared):
    ours, theirs = (
        [(x.type, x.shape) for x in engine.InferenceSession(passing(declared)).get_outputs()]
        for engine in (ferrule, onnxruntime)
    )
    assert ours == theirs


@pytest.mark.parametrize("number", range(1, 29))
def test_each_element_type_has_its_name_in_onnx(number):
    (x,) = ferrule.ModelInfo.read(passing(helper.make_tensor_type_proto(number, []))).inputs
    assert x.type == f"tensor({TensorProto.DataType.Name(number).lower()})"


def test_extra_outputs_follow_the_models_own_and_survive_pickling():
    nodes = [helper.make_node("Neg", ["x"], ["inner"]), helper.make_node("Relu", ["inner"], ["y"])]
    model = build(nodes, [tensor("x", [1])], [tensor("y", [1])])
    options = ferrule.SessionOptions(extra_outputs=["inner"])
    session = ferrule.InferenceSession(model, options)
    options.extra_outputs.clear()
    session = pickle.loads(pickle.dumps(session))
    assert [output.name for output in session.get_outputs()] == ["y", "inner"]
    assert session.run(None, {"x": [2]}) == [0, -2]
    for names in (["absent"], "inner", [1], ["\ud800"]):
        with pytest.raises(ferrule.InvalidArgument, match="extra_outputs"):
            ferrule.InferenceSession(model, ferrule.SessionOptions(extra_outputs=names))
