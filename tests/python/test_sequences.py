"""Sequences and optionals: positions, empty ones, and bad input."""

import numpy as np
import onnx.parser
import pytest

import ferrule
from single_node import i64

X = np.arange(10, dtype=np.float32).reshape(5, 2)


def run(nodes, position=0):
    """`rows` is the sequence of the rows of X, and `at` the position. The nodes make `y`."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21]>
        test (float[N, 2] x, int64[] at) => (float[] y) {{
            rows = SplitToSequence <keepdims = 0> (x)
            {nodes}
        }}""")
    session = ferrule.InferenceSession(model.SerializeToString())
    return session.run(None, {"x": X, "at": i64(position)})[0].tolist()


STACK = "y = ConcatFromSequence <axis = 0, new_axis = 1> (s)"


@pytest.mark.parametrize("position", range(-5, 5))
def test_positions_count_as_in_a_list(position):
    rows = X.tolist()
    assert run("y = SequenceAt(rows, at)", position) == rows.pop(position)
    assert run(f"s = SequenceErase(rows, at) {STACK}", position) == rows


@pytest.mark.parametrize("position", range(-5, 6))
def test_insertion_counts_as_in_a_list(position):
    rows = X.tolist()
    rows.insert(position, [-1, -2])
    item = "item = Constant <value_floats = [-1.0, -2.0]> ()"
    assert run(f"{item} s = SequenceInsert(rows, item, at) {STACK}", position) == rows


def test_the_default_position_is_the_end():
    nodes = (
        "first = SequenceAt(rows, at) rest = SequenceErase(rows) s = SequenceInsert(rest, first)"
    )
    assert run(f"{nodes} {STACK}") == X[[0, 1, 2, 3, 0]].tolist()


@pytest.mark.parametrize(
    ("split", "last"), [(2, 1), (5, 5), (2**62, 5), ([2, 0, 3], 3), ([5, 0], 0)]
)
def test_a_split_is_undone_by_joining(split, last):
    parts = "s = SplitToSequence <axis = -2> (x, at)"
    assert run(f"{parts} y = ConcatFromSequence <axis = 0> (s)", split) == X.tolist()
    pick = "end = Constant <value_int = -1> () y = SequenceAt(s, end)"
    assert run(f"{parts} {pick}", split) == X[5 - last :].tolist()


def test_stacking_along_the_last_axis():
    assert run("y = ConcatFromSequence <axis = -1, new_axis = 1> (rows)") == X.T.tolist()


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ("y = SequenceLength(rows)", 5),
        ("s = SequenceEmpty() y = SequenceLength(s)", 0),
        ("s = SequenceConstruct(x, x) y = SequenceLength(s)", 2),
        ("y = OptionalHasElement()", False),
        ("o = Optional <type = float[2]> () y = OptionalHasElement(o)", False),
        ("y = OptionalHasElement(x)", True),
        ("s = SequenceEmpty() y = OptionalHasElement(s)", True),
        ("o = Optional(rows) y = OptionalHasElement(o)", True),
        ("o = Optional(rows) s = OptionalGetElement(o) y = SequenceLength(s)", 5),
        ("y = OptionalGetElement(x)", X.tolist()),
    ],
)
def test_what_containers_hold(nodes, expected):
    assert run(nodes) == expected


@pytest.mark.parametrize(
    ("nodes", "position", "message"),
    [
        ("y = SequenceAt(rows, at)", 5, "position 5 is out of range for a sequence of 5"),
        ("y = SequenceAt(rows, at)", -(2**63), "out of range"),
        ("y = SequenceAt(rows, at)", [0, 1], "one element"),
        ("y = SequenceAt(x, at)", 0, "expected a sequence, got float32"),
        ("y = SequenceInsert(rows, x, at)", 6, "out of range"),
        ("y = SequenceInsert(rows, at)", 0, "expected an item of float32, got int64"),
        ("y = SequenceConstruct(x, at)", 0, "one type"),
        ("y = SequenceConstruct(rows)", 0, "expected a tensor"),
        ("s = SequenceEmpty() y = SequenceErase(s)", 0, "sequence of 0 items"),
        (f"s = SequenceEmpty() {STACK}", 0, "empty"),
        (f"s = SequenceInsert(rows, x) {STACK}", 0, "cannot be joined"),
        ("y = SplitToSequence(x, at)", 0, "positive length"),
        ("y = SplitToSequence(x, at)", [2, 2], "sum to 5, got 4"),
        ("y = SplitToSequence(x, at)", [6, -1], "negative"),
        ("y = Optional()", 0, "neither"),
        ("o = Optional <type = seq(float[2])> () y = OptionalGetElement(o)", 0, "an empty one"),
        ("o = Optional(x) y = Optional(o)", 0, "cannot hold"),
    ],
)
def test_bad_input_is_refused(nodes, position, message):
    with pytest.raises(ferrule.Error, match=message):
        run(nodes, position)
