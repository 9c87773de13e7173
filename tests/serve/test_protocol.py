"""Triton's clients get what a run in the process gives."""

import json
import queue

import grpc
import ml_dtypes
import numpy as np
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

import ferrule
from clients import WAYS, Client, Refused, ask, metric, request_for
from served_models import affine, identity, save
from servers import PATIENCE, ROOT, Server

ELEMENTS = {
    "bool": np.bool_,
    **{name: np.dtype(name).type for name in ("int8", "int16", "int32", "int64", "float16")},
    **{name: np.dtype(name).type for name in ("uint8", "uint16", "uint32", "uint64")},
    "float": np.float32,
    "double": np.float64,
}
ZIP_MAP = """g (float[n, 2] x) => (float[n, 2] y, seq(map(int64, float)) scores) {
    y = Relu(x)
    scores = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(x)
}"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    for element in (*ELEMENTS, "string", "bfloat16"):
        save(folder / f"{element}.onnx", identity(element))
    save(folder / "scalar.onnx", identity("float", ""))
    save(folder / "zip-map.onnx", ZIP_MAP)
    save(folder / "affine.onnx", affine())
    save(folder / "größe 2.onnx", affine())
    with Server(folder, ROOT / "demo" / "shapes.onnx") as server:
        yield server


@pytest.fixture(params=WAYS)
def client(server, request):
    with Client(server, request.param) as client:
        yield client


def test_a_detector_gives_the_bits_of_a_run_in_the_process(client):
    feeds = {"images": np.random.default_rng(0).random((1, 3, 256, 256), np.float32)}
    (expected,) = ferrule.InferenceSession(ROOT / "demo" / "shapes.onnx").run(None, feeds)
    actual = client.result("shapes", feeds, ["output0"]).as_numpy("output0")
    np.testing.assert_array_equal(actual, expected, strict=True)


def extremes(dtype):
    if dtype is np.bool_:
        return np.array([[True, False]])
    if np.issubdtype(dtype, np.integer):
        return np.array([[np.iinfo(dtype).min, np.iinfo(dtype).max, 1]], dtype)
    limits = np.finfo(dtype)
    return np.array([[limits.max, limits.smallest_subnormal, 0.1, -0.0]], dtype)


@pytest.mark.parametrize("element", ELEMENTS)
def test_every_datatype_keeps_its_bits(client, element):
    for x in (extremes(ELEMENTS[element]), np.zeros((0, 2), ELEMENTS[element])):
        y = client.y(element, x)
        assert (y.dtype, y.shape, y.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_what_is_not_finite_stays_what_it_is(client):
    x = np.array([[np.nan, np.inf, -np.inf, 1]], np.float32)
    np.testing.assert_array_equal(client.y("float", x), x)


def test_a_scalar_has_no_axes(client):
    np.testing.assert_array_equal(client.y("scalar", np.float32(3)), np.float32(3), strict=True)


def test_strings(client):
    texts = ["", 'a "quoted"\n\0', "größe"]
    y = client.y("string", np.array([texts], object))
    assert y.tolist() == [texts if client.way == "json" else [text.encode() for text in texts]]


@pytest.mark.parametrize("way", ["binary", "grpc"])
def test_binary_tensors_carry_any_bytes_and_bfloat16(server, way):
    with Client(server, way) as client:
        assert client.y("string", np.array([[b"\xff\0\xfe"]], object)).tolist() == [[b"\xff\0\xfe"]]
        x = np.array([[1.5, -3e38]], ml_dtypes.bfloat16)
        np.testing.assert_array_equal(client.y("bfloat16", x), x)


def test_a_request_chooses_its_outputs(client):
    chosen = client.result("affine", {"x": X}, ["twice"])
    np.testing.assert_array_equal(chosen.as_numpy("twice"), 2 * X)
    assert chosen.as_numpy("y") is None
    everything = client.result("affine", {"x": X}, [])
    np.testing.assert_array_equal(everything.as_numpy("y"), 2 * X + 1)
    np.testing.assert_array_equal(everything.as_numpy("twice"), 2 * X)


def test_the_answer_names_its_request_and_model(client):
    result = client.result("größe 2", {"x": X}, request_id='"7"', model_version="1")
    answer = result.get_response(**{"as_json": True} if client.way == "grpc" else {})
    assert (answer["id"], answer["model_name"], answer["model_version"]) == ('"7"', "größe 2", "1")


def test_an_output_that_is_no_tensor_is_left_out(server, client):
    assert client.result("zip-map", {"x": X[:, :2]}, []).as_numpy("y").tolist() == [[0, 1], [3, 4]]
    assert '"zip-map" is served without "scores"' in server.log()


def test_health_and_metadata(client):
    triton, as_json = client.triton, {"as_json": True} if client.way == "grpc" else {}
    assert triton.is_server_live() and triton.is_server_ready()
    assert triton.is_model_ready("affine") and triton.is_model_ready("affine", "1")
    assert not triton.is_model_ready("affine", "2") and not triton.is_model_ready("other")
    assert triton.get_server_metadata(**as_json)["version"] == ferrule.__version__
    (x,) = triton.get_model_metadata("affine", **as_json)["inputs"]
    assert (x["name"], x["datatype"], list(map(int, x["shape"]))) == ("x", "FP32", [-1, 3])
    config = triton.get_model_config("string", **as_json)
    assert config.get("config", config)["output"][0]["data_type"] == "TYPE_STRING"
    index = triton.get_model_repository_index(**as_json)
    entries = index["models"] if as_json else index
    assert {"name": "affine", "version": "1", "state": "READY"} in entries


@pytest.mark.parametrize("algorithm", ["gzip", "deflate"])
def test_compressed_requests(client, algorithm):
    flag = "compression_algorithm" if client.way == "grpc" else "request_compression_algorithm"
    x = np.arange(200_000, dtype=np.int32).reshape(2, -1) % 7
    np.testing.assert_array_equal(client.y("int32", x, **{flag: algorithm}), x)


def test_the_best_classes(client):
    y = client.y("float", np.float32([[0.25, 0.5, 0.125, 0.5], [4, 3, 2, 1]]), class_count=3)
    assert y.astype("U").tolist() == [["0.5:1", "0.5:3", "0.25:0"], ["4.0:0", "3.0:1", "2.0:2"]]


@pytest.mark.parametrize(
    ("model", "feeds", "outputs", "refusal"),
    [
        ("other", {"x": X}, [], '404 there is no model "other": the server has affine, '),
        ("affine", {"z": X}, [], '400 there is no input "z": the model\'s are x'),
        ("affine", {}, [], '400 .*"x"'),
        ("affine", {"x": X.T.copy()}, [], r"400 .*expected float32 \[n, 3\], got float32 \[3, 2\]"),
        ("affine", {"x": X.astype(int)}, [], '400 input "x": expected FP32, got INT64'),
        ("affine", {"x": X}, ["z"], '400 there is no output "z"'),
        ("affine", {"x": X}, ["y", "y"], '400 output "y" is asked for twice'),
    ],
)
def test_a_wrong_request_is_told_why(client, model, feeds, outputs, refusal):
    with pytest.raises(Refused, match=refusal):
        client.result(model, feeds, outputs)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_as_people_write_it(server, encoding):
    text = json.dumps(request_for([[1, 2, 3]], "FP32") | {"parameters": None}, indent=2)
    body = text.replace("\n", "\r\n").encode(encoding)
    for sent in (body, iter([body[:9], body[9:]])):  # The second is chunked.
        status, answer = ask(server, "/v2/models/affine/infer", sent)
        assert (status, answer["outputs"][0]["data"]) == (200, [3, 5, 7])


def test_a_client_that_offers_http2_as_java_does(server):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}
    x = np.arange(30_000).reshape(1, -1).tolist()
    status, answer = ask(server, "/v2/models/int64/infer", request_for(x), offer)
    assert (status, answer["outputs"][0]["data"]) == (200, x[0])


def test_a_body_of_nothing_but_the_tensor(server):
    headers = {"Inference-Header-Content-Length": "0"}
    status, answer = ask(server, "/v2/models/affine/infer", X.tobytes(), headers)
    assert status == 200
    assert answer.endswith((2 * X + 1).tobytes() + (2 * X).tobytes())


def test_grpc_values_in_typed_fields(server):
    request = service_pb2.ModelInferRequest(model_name="int8")
    request.inputs.add(name="x", datatype="INT8", shape=[1, 2], contents={"int_contents": [-5, 7]})
    with grpc.insecure_channel(server.grpc) as channel:
        call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer
        assert call(request).raw_output_contents == [np.int8([-5, 7]).tobytes()]
        request.inputs[0].contents.int_contents[1] = 300
        with pytest.raises(grpc.RpcError, match="some of the values are not INT8"):
            call(request)
        request.raw_input_contents.append(b"ab")
        with pytest.raises(grpc.RpcError, match="in one place"):
            call(request)
        with pytest.raises(grpc.RpcError, match=r"INVALID_ARGUMENT(.|\n)*not a valid message"):
            channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")(b"\xff\xff")


def test_a_stream_outlives_a_bad_request(server):
    answers = queue.Queue()
    with Client(server, "grpc") as client:
        client.triton.start_stream(lambda result, error: answers.put((result, error)))
        for x in (X, X.T.copy(), 2 * X):
            client.triton.async_stream_infer("affine", client.inputs({"x": x}))
        (first, _), (_, error), (last, _) = (answers.get(timeout=PATIENCE) for _ in range(3))
    np.testing.assert_array_equal(first.as_numpy("y"), 2 * X + 1)
    assert "expected float32 [n, 3]" in str(error)
    np.testing.assert_array_equal(last.as_numpy("y"), 4 * X + 1)


def test_metrics_count_requests_by_model_and_status(server, client):
    def counts():
        labels = [("affine", "200"), ("affine", "400"), ("", "404")]
        return np.array([metric(server, "requests_total", model=m, status=s) for m, s in labels])

    before = counts()
    for _ in range(3):
        client.y("affine", X)
    for model in ("affine", "made-up", "made-up"):
        with pytest.raises(Refused):
            client.y(model, X.T.copy())
    assert (counts() - before).tolist() == [3, 1, 2]
    assert b"made-up" not in ask(server, "/metrics")[1]
