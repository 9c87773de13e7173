"""ferrule.ray's deployment, over HTTP."""

import http.client
import json
import socket

import numpy as np
import pytest

import ferrule

LIMIT = 100_000


@pytest.fixture(scope="module")
def port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture(scope="module")
def handle(ray, affine, port):
    from ray import serve

    serve.start(proxy_location="HeadOnly", http_options={"host": "127.0.0.1", "port": port})
    application = ferrule.ray.deployment(
        ferrule.ray.put(affine()), max_request_bytes=LIMIT, ray_actor_options={"num_cpus": 2}
    )
    yield serve.run(application)
    serve.shutdown()


@pytest.fixture
def ask(handle, port):
    def ask(method, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
        connection.request(method, "/", body)
        with connection.getresponse() as response:
            return response.status, json.load(response)

    return ask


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
