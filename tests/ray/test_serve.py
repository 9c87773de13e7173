"""ferrule.ray's deployment: Triton's protocol, the JSON form and the handle."""

import contextlib
import functools
import http.client
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

import numpy as np
import onnx
import pytest
import tritonclient.http as triton
from prometheus_client.parser import text_string_to_metric_families

import ferrule

LIMIT = 100_000
SHAPES = Path(__file__).parents[2] / "demo/shapes.onnx"

DOUBLE = "double (float[n, 3] x) => (float[n, 3] y) { y = Add(x, x) }"
CONTAINERS = """
    containers (float[n, 2] x)
    => (seq(float[1, 2]) rows, seq(map(int64, float)) maps, float[n, 2] y) {
        rows = SplitToSequence(x)
        maps = ai.onnx.ml.ZipMap<classlabels_int64s = [7, 9]>(x)
        y = Neg(x)
    }"""
COUNT = """
    count (int64 steps) => (int64 total) <int64 zero = {0}, int64 one = {1}, bool go = {1}> {
        total = Loop(steps, go, zero) <
            body = step (int64 i, bool on, int64 sum) => (bool still, int64 next) {
                still = Identity(on)
                next = Add(sum, one)
            }>
    }"""
ENDLESS = 1 << 60


def model_of(graph):
    header = '<ir_version: 10, opset_import: ["" : 18, "ai.onnx.ml" : 3]>'
    return ferrule.ray.put(onnx.parser.parse_model(header + graph).SerializeToString())


@pytest.fixture(scope="module")
def port(ray):
    from ray import serve

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # The two nodes cannot both have the port.
    serve.start(proxy_location="HeadOnly", http_options={"port": port})
    yield port
    serve.shutdown()


@pytest.fixture(scope="module")
def handle(port, affine):
    from ray import serve

    application = ferrule.ray.deployment(
        ferrule.ray.put(affine()),
        max_request_bytes=LIMIT,
        allow_host=["Front.test"],
        ray_actor_options={"num_cpus": 2},
    )
    return serve.run(application)


@pytest.fixture
def deploy(port):
    """Serves a model under the prefix /other for one test."""
    from ray import serve

    def deploy(model, **options):
        application = ferrule.ray.deployment(model, **options)
        return serve.run(application, name="other", route_prefix="/other")

    yield deploy
    serve.delete("other")


@contextlib.contextmanager
def sent(port, method, body=None, path="/", headers=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=600)) as client:
        client.request(method, path, body, headers or {})
        yield client


def exchange(*arguments, **options):
    with sent(*arguments, **options) as client, client.getresponse() as response:
        is_json = response.headers.get_content_type() == "application/json"
        return response.status, json.load(response) if is_json else response.read().decode()


@pytest.fixture
def ask(handle, port):
    return functools.partial(exchange, port)


def metric(port, name):
    families = text_string_to_metric_families(exchange(port, "GET", path="/other/metrics")[1])
    samples = [sample for family in families for sample in family.samples]
    return sum(sample.value for sample in samples if sample.name == f"ferrule_{name}")


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def infer(address, model, name, array, binary=True):
    with triton.InferenceServerClient(address, network_timeout=600) as client:
        given = triton.InferInput(name, array.shape, "FP32").set_data_from_numpy(array, binary)
        names = [output["name"] for output in client.get_model_metadata(model)["outputs"]]
        wanted = [triton.InferRequestedOutput(name, binary) for name in names]
        result = client.infer(model, [given], outputs=wanted)
        return {name: result.as_numpy(name) for name in names}


def test_post_runs_the_model(ask):
    answer = {"y": [[3, 5, 7], [9, 11, 2]], "total": 15.5}
    assert ask("POST", '{"x": [[1, 2, 3], [4, 5, 0.5]]}') == (200, answer)


def test_get_describes_it(ask):
    status, description = ask("GET")
    assert status == 200
    assert description["inputs"] == [{"name": "x", "type": "tensor(float)", "shape": ["n", 3]}]
    assert [output["name"] for output in description["outputs"]] == ["y", "total"]
    assert description["device"].endswith("2 threads)")


def test_a_handle_takes_arrays(handle):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(handle.run.remote({"x": x}).result()["y"], 2 * x + 1)


BAD_REQUESTS = {
    "method": ("PUT", "{}", 405, "expected GET or POST, got PUT"),
    "size": ("POST", " " * (LIMIT + 1), 413, f"at most {LIMIT} bytes"),
    "empty": ("POST", "", 400, "expected a JSON object"),
    "bytes": ("POST", b"\xff\xd8\xff\xe0", 400, "expected a JSON object"),
    "nesting": ("POST", "[" * LIMIT, 400, "expected a JSON object"),
    "list": ("POST", "[[1, 2, 3]]", 400, "got list"),
    "missing": ("POST", "{}", 400, '"x"'),
    "unknown": ("POST", '{"x": [[1, 2, 3]], "z": 1}', 400, '"z"'),
    "surrogate": ("POST", r'{"\ud800": 1}', 400, "UTF-8"),
    "shape": ("POST", '{"x": [[1, 2]]}', 400, "expected float32 [n, 3]"),
    "ragged": ("POST", '{"x": [[1, 2, 3], [4]]}', 400, 'input "x"'),
    "text": ("POST", '{"x": [["a", "b", "c"]]}', 400, 'input "x"'),
    "null": ("POST", '{"x": null}', 400, 'input "x"'),
    "object": ("POST", '{"x": {"a": 1}}', 400, 'input "x"'),
    "huge": ("POST", f'{{"x": [[1, 2, {10**400}]]}}', 400, 'input "x"'),
}


@pytest.mark.parametrize("case", BAD_REQUESTS)
def test_a_bad_request_is_told_why(ask, case):
    method, body, status, cause = BAD_REQUESTS[case]
    actual, answer = ask(method, body)
    assert actual == status
    assert cause in answer["error"]


@pytest.mark.parametrize("binary", [True, False])
def test_tritons_client_runs_it(handle, port, binary):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    outputs = infer(f"127.0.0.1:{port}", "model", "x", x, binary)
    np.testing.assert_array_equal(outputs["y"], 2 * x + 1, strict=True)
    assert outputs["total"] == 15


def test_the_protocol_has_the_servers_answers(ask):
    assert ask("GET", path="/v2/health/ready")[0] == 200
    assert ask("GET", path="/v2/models/nope")[0] == 404
    assert ask("POST", "{}", path="/v2/models/model/infer")[0] == 400
    assert ask("POST", " " * (LIMIT + 1), path="/v2/models/model/infer")[0] == 413


def test_a_body_of_no_stated_length_has_the_limit_too(ask):
    assert ask("POST", iter([b" " * LIMIT, b" "]))[0] == 413


def test_a_web_page_cannot_reach_it(ask):
    assert ask("GET", headers={"Origin": "http://page.test"})[0] == 403
    assert ask("GET", headers={"Host": "page.test"})[0] == 403
    assert ask("GET", headers={"Host": "front.test"})[0] == 200


def test_a_handle_raises_ferrules_errors(handle):
    with pytest.raises(ferrule.InvalidArgument, match=r"expected float32 \[n, 3\]"):
        handle.run.remote({"x": [[1, 2]]}).result()
    with pytest.raises(ferrule.InvalidArgument, match="expected a dict"):
        handle.run.remote([1, 2, 3]).result()


def test_a_file_gives_its_name_and_the_results_of_one_process(deploy, port):
    deploy(SHAPES)
    picture = np.random.default_rng(0).random((1, 3, 256, 256), np.float32)
    [expected] = ferrule.InferenceSession(SHAPES).run(None, {"images": picture})
    outputs = infer(f"127.0.0.1:{port}/other", "shapes", "images", picture)
    np.testing.assert_array_equal(outputs["output0"], expected, strict=True)
    assert metric(port, "requests_total") == 1


def test_sequences_and_maps(deploy, port):
    handle = deploy(model_of(CONTAINERS), model_name="mixed", max_batch=4)
    answer = {"rows": [[[1, 2]]], "maps": [{"7": 1, "9": 2}], "y": [[-1, -2]]}
    for path in ("/other", "/other/", "/other/any/path"):
        assert exchange(port, "POST", '{"x": [[1, 2]]}', path) == (200, answer)
    x = np.float32([[1, 2]])
    assert handle.run.remote({"x": x}).result()["maps"] == [{7: 1, 9: 2}]
    assert list(infer(f"127.0.0.1:{port}/other", "mixed", "x", x)) == ["y"]


def test_batches_grow_past_rays_own_limit(deploy, port):
    """Ray would give a replica five requests at once. Here only a full batch runs in time."""
    handle = deploy(model_of(DOUBLE), max_batch=8, batch_delay=300, timeout=400)
    inputs = np.arange(24, dtype=np.float32).reshape(8, 1, 3)
    by_handle = [handle.run.remote({"x": x}) for x in inputs[:4]]
    by_client = functools.partial(infer, f"127.0.0.1:{port}/other", "model", "x")
    with ThreadPoolExecutor(4) as threads:
        over_http = list(threads.map(by_client, inputs[4:]))
    outputs = [each.result() for each in by_handle] + over_http
    np.testing.assert_array_equal([each["y"] for each in outputs], 2 * inputs)
    # The first batch is a trial: it runs each request, then all eight, and then four pairs.
    wait_for(lambda: metric(port, "batch_requests_count") == 8 + 1 + 4)
    assert metric(port, "batch_requests_sum") == 8 + 8 * (1 + 4)


FORMS = {
    "/other": {"steps": ENDLESS},
    "/other/v2/models/model/infer": {
        "inputs": [{"name": "steps", "datatype": "INT64", "shape": [], "data": [ENDLESS]}]
    },
}


def test_a_client_that_leaves_cancels_its_run(deploy, port):
    handle = deploy(model_of(COUNT), timeout=600)
    for ended, (path, body) in enumerate(FORMS.items(), 1):
        with sent(port, "POST", json.dumps(body), path):
            wait_for(lambda ended=ended: metric(port, "queue_seconds_count") == ended)
        wait_for(lambda ended=ended: metric(port, "run_seconds_count") == ended)
    response = handle.run.remote({"steps": ENDLESS})
    wait_for(lambda: metric(port, "queue_seconds_count") == 3)
    response.cancel()
    wait_for(lambda: metric(port, "run_seconds_count") == 3)
    assert metric(port, "requests_in_flight") == 0
    assert exchange(port, "POST", '{"steps": 5}', "/other") == (200, {"total": 5})


def test_a_run_has_a_time_limit(deploy, port):
    handle = deploy(model_of(COUNT), timeout=2)
    for path, body in FORMS.items():
        assert exchange(port, "POST", json.dumps(body), path)[0] == 504
    with pytest.raises(ferrule.TimedOut):
        handle.run.remote({"steps": ENDLESS}).result()


def test_a_full_queue_refuses(deploy, port):
    """The replica holds two, and Ray two more. None of these ends before its client leaves."""
    deploy(model_of(COUNT), max_queue=2, timeout=600)
    body = json.dumps(FORMS["/other"])
    with ThreadPoolExecutor(6) as threads, contextlib.ExitStack() as stack:
        clients = [stack.enter_context(sent(port, "POST", body, "/other")) for _ in range(6)]
        for client in clients:
            stack.callback(stack.enter_context(client.sock.dup()).shutdown, socket.SHUT_RDWR)
        answers = as_completed([threads.submit(each.getresponse) for each in clients], 120)
        assert [next(answers).result().status for _ in range(2)] == [503, 503]
    wait_for(lambda: exchange(port, "POST", '{"steps": 5}', "/other") == (200, {"total": 5}))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model_name": "a/b"}, "model_name"),
        ({"max_batch": 0}, "batch size"),
        ({"max_queue": 0}, "queue"),
        ({"timeout": "soon"}, "timeout"),
        ({"allow_host": "front.test"}, "allow_host: expected a list"),
    ],
)
def test_a_bad_keyword_is_refused_at_once(ray, options, cause):
    with pytest.raises(ferrule.InvalidArgument, match=cause):
        ferrule.ray.deployment(SHAPES, **options)
