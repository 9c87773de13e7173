"""What no client library would send."""

import gzip
import json
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clients import ask, request_for
from served_models import identity, save
from servers import Server

LENGTH = "Inference-Header-Content-Length"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for element in ("int64", "float", "string", "bool"):
        save(folder / f"{element}.onnx", identity(element))
    save(folder.parent / "outside.onnx", identity("int64"))
    with Server(folder) as server:
        yield server


def changed(**members):
    return {"inputs": [request_for([[1, 2]])["inputs"][0] | members]}


def binary(data, size=None, **members):
    parameters = {"binary_data_size": len(data) if size is None else size}
    request = changed(parameters=parameters, **members)
    del request["inputs"][0]["data"]
    text = json.dumps(request).encode()
    return text + data, {LENGTH: str(len(text))}


GOOD = json.dumps(changed()).encode()
BODIES = {
    "empty": (b"", "expected a JSON object"),
    "picture": (b"\xff\xd8\xff\xe0", "expected a JSON object"),
    "nesting": (b"[" * 100_000, "expected a JSON object"),
    "digits": (b"1" * 100_000, "expected a JSON object"),
    "list": (b"[1]", "got list"),
    "no inputs": ({"x": [1]}, '"inputs": expected a list, got nothing'),
    "inputs": ({"inputs": [1]}, "expected a list of objects"),
    "twice": ({"inputs": changed()["inputs"] * 2}, 'input "x" is given twice'),
    "id": (changed() | {"id": 7}, '"id": expected a string, got a whole number'),
    "surrogate id": (changed() | {"id": "\ud800"}, "not UTF-8"),
    "surrogate name": (changed(name="\ud800"), r'there is no input "\ud800"'),
    "datatype": (changed(datatype="float32"), "expected a datatype among BOOL, "),
    "negative size": (changed(shape=[-1, 2]), "whole numbers from 0"),
    "fractional size": (changed(shape=[1.5, 2]), "whole numbers from 0"),
    "huge shape": (changed(shape=[0, 2**62], data=[]), "too large"),
    "many axes": (changed(shape=[1] * 100_000), "at most 32 axes"),
    "count": (changed(shape=[2**40, 2], data=[1]), "expected 2199023255552 values"),
    "no data": (changed(data=None), '"data" of "x": expected a list'),
    "transposed": (changed(data=[[1], [2]]), "nested as [2, 1]"),
    "ragged": (changed(data=[[1], 2]), "got a list"),
    "deep": (changed(data=json.loads("[" * 99 + "]" * 99)), 'input "x"'),
    "text": (changed(data=["1", "2"]), "got a str"),
    "null": (changed(data=[1, None]), "got a NoneType"),
    "fraction": (changed(data=[1, 2.5]), "are not INT64"),
    "nan": (changed(data=[1, float("nan")]), "are not INT64"),
    "overflow": (changed(data=[1, 2**63]), "are not INT64"),
    "huge float": (changed(datatype="FP32", data=[1, 10**400]), "are not FP32"),
    "bool": (changed(datatype="BOOL", data=[0, 2]), "are not BOOL"),
    "shared memory": (changed(parameters={"shared_memory_region": "/a"}), "no shared memory"),
    "both": (changed(parameters={"binary_data_size": 0}), "got both"),
    "classes": (
        changed() | {"outputs": [{"name": "y", "parameters": {"classification": -1}}]},
        "number of classes",
    ),
}
FRAMINGS = {
    "few bytes": (*binary(bytes(15)), "expected 16 bytes for INT64 [1, 2], got 15"),
    "size past the end": (*binary(bytes(16), 17), "16 bytes are left"),
    "negative size": (*binary(bytes(16), -1), "binary_data_size is -1"),
    "bytes left over": (*binary(bytes(17), 16), "1 bytes that belong to no input"),
    "cut string": (*binary(struct.pack("<I", 9) + b"a", datatype="BYTES"), "after its length"),
    "many strings": (*binary(bytes(8), datatype="BYTES", shape=[2**50, 1]), "got 2"),
    "long header": (GOOD, {LENGTH: "9999"}, "is 9999, but the body has"),
    "word for a length": (GOOD, {LENGTH: "-1"}, "expected a whole number"),
    "two open axes": (bytes(16), {LENGTH: "0"}, "one dynamic axis at most"),
    "not gzip": (GOOD, {"Content-Encoding": "gzip"}, "not valid gzip"),
    "cut gzip": (gzip.compress(GOOD)[:-3], {"Content-Encoding": "gzip"}, "ends too soon"),
    "two gzips": (gzip.compress(GOOD) * 2, {"Content-Encoding": "gzip"}, "more follows"),
}
CASES = {name: (body, {}, cause) for name, (body, cause) in BODIES.items()} | {
    f"framing: {name}": case for name, case in FRAMINGS.items()
}


@pytest.mark.parametrize("case", CASES)
def test_a_bad_body_is_told_why(server, case):
    body, headers, cause = CASES[case]
    status, answer = ask(server, "/v2/models/int64/infer", body, headers)
    assert status == 400
    assert cause in answer["error"]


def test_large_integers_beside_a_float_are_not_rounded(server):
    _, answer = ask(server, "/v2/models/int64/infer", changed(data=[2**53 + 1, 1.0]))
    assert answer["outputs"][0]["data"] == [2**53 + 1, 1]


def test_any_byte_but_zero_is_true(server):
    _, answer = ask(server, "/v2/models/bool/infer", *binary(b"\2\0", datatype="BOOL"))
    assert answer["outputs"][0]["data"] == [True, False]


def test_json_cannot_carry_bytes_that_are_not_text(server):
    request = binary(struct.pack("<I", 1) + b"\xff", datatype="BYTES", shape=[1, 1])
    status, answer = ask(server, "/v2/models/string/infer", *request)
    assert status == 400
    assert "binary_data" in answer["error"]


@pytest.mark.parametrize(
    "path",
    [
        "/v2/models/..%2Foutside/infer",
        "/v2/models/../outside/infer",
        "/v2/models/int64/versions/..%2F..%2Foutside/infer",
        "/v2/models/int64.onnx/infer",
        "/v2/repository/models/outside/load",
        "/v2/repository/models/int64/unload",
    ],
)
def test_no_request_names_a_file(server, path):
    status, answer = ask(server, path, GOOD)
    assert status == 404
    assert answer["error"]
    assert ask(server, "/v2/models/int64/infer", GOOD)[0] == 200


def test_a_wrong_method(server):
    assert ask(server, "/v2/models/int64/infer") == (405, {"error": "this path does not take GET"})


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["x", "y", "FP32"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["name", "parameters", "binary_data_size"]), inner)
    ),
    max_leaves=6,
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(
    st.dictionaries(
        st.sampled_from(["name", "datatype", "shape", "data", "parameters"]), ANY_JSON, max_size=2
    ),
    st.dictionaries(st.sampled_from(["id", "outputs", "parameters"]), ANY_JSON, max_size=1),
)
def test_no_json_makes_the_server_fail(server, of_input, of_request):
    status, answer = ask(server, "/v2/models/int64/infer", changed(**of_input) | of_request)
    assert status == (400 if "error" in answer else 200)
