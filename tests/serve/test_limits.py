"""The limits, clients that leave, and the server's end."""

import contextlib
import gzip
import http.client
import queue
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from clients import WAYS, Client, Refused, answer_on, ask, begin, infer, metric, request_for
from served_models import COUNT, FOR_EVER, ZEROS, affine, identity, save
from servers import PATIENCE, Server, eventually

LARGEST = 100_000
ENDLESS = request_for([FOR_EVER])


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    graphs = {"count": COUNT, "zeros": ZEROS, "affine": affine(), "same": identity("int64")}
    for name, graph in graphs.items():
        save(folder / f"{name}.onnx", graph)
    return folder


@pytest.fixture(scope="module")
def server(models):
    """It runs one request at a time, and would wait for it longer than the tests do."""
    limits = ("--max-request-size", LARGEST, "--max-queue", 3, "--timeout", 10 * PATIENCE)
    with Server(models, *limits, "--concurrency", 1, "--allow-host", "Models.test") as server:
        yield server


@pytest.fixture(scope="module")
def hasty(models):
    with Server(models, "--timeout", 0.5, "--concurrency", 1, "--max-request-size", "1G") as server:
        yield server


def wait_for_requests(server, count):
    eventually(lambda: metric(server, "requests_in_flight") == count)


def wait_for_a_run(server, start):
    """Calls `start`, and returns its result once that has begun a run."""
    before = metric(server, "queue_seconds_count")
    result = start()
    eventually(lambda: metric(server, "queue_seconds_count") > before)
    return result


@pytest.mark.parametrize("way", WAYS)
def test_a_request_has_a_largest_size(server, way):
    with Client(server, way) as client:
        with pytest.raises(Refused, match=f"413 .*{LARGEST}"):
            client.y("same", np.ones((1, 10 * LARGEST), np.int64))
        assert client.y("same", np.ones((1, LARGEST // 9), np.int64)).all()


def test_the_size_is_refused_before_the_body_comes(server):
    assert answer_on(begin(server, "same", bytes(LARGEST + 1), sent=0))[0] == 413


def test_chunks_and_compression_do_not_get_round_it(server):
    path, spaces = "/v2/models/same/infer", b" " * LARGEST
    assert ask(server, path, iter([spaces, spaces]))[0] == 413
    assert ask(server, path, gzip.compress(spaces * 200), {"Content-Encoding": "gzip"})[0] == 413
    with pytest.raises(Refused, match="413"):
        infer(server, "same", np.ones((1, LARGEST), np.int64), "grpc", compression_algorithm="gzip")


def test_a_small_request_cannot_take_all_the_memory(server):
    most = psutil.virtual_memory().total
    with pytest.raises(Refused, match=r"413 .*limit"):
        infer(server, "zeros", [most // 5])
    assert infer(server, "zeros", [2]).tolist() == [0, 0]


def test_a_full_queue_refuses_and_spares_other_models(server):
    connections = [begin(server, "count", ENDLESS, sent) for sent in (None, None, 5)]
    wait_for_requests(server, 3)
    for way in WAYS:
        with pytest.raises(Refused, match='503 the queue of "count" is full, at 3 requests'):
            infer(server, "count", [1], way)
    assert infer(server, "same", [[1]]) == 1
    for connection in connections:
        connection.close()
    wait_for_requests(server, 0)
    assert infer(server, "count", [3]) == 3


def test_the_queue_has_a_limit_in_bytes(models):
    with Server(models) as server:
        connections = [begin(server, "same", bytes(64 << 20), sent=0) for _ in range(16)]
        wait_for_requests(server, 16)
        with pytest.raises(Refused, match=f"503 .*full, at {1 << 30} bytes"):
            infer(server, "same", [[1]])
        connections.pop().close()
        wait_for_requests(server, 15)
        assert infer(server, "same", [[1]]) == 1
        for connection in connections:
            connection.close()


def test_an_http_client_that_leaves_cancels_its_run(server):
    before = metric(server, "requests_total", status="499")
    wait_for_a_run(server, lambda: begin(server, "count", ENDLESS)).close()
    assert infer(server, "count", [3]) == 3
    assert metric(server, "requests_total", status="499") == before + 1


def test_a_grpc_client_that_leaves_cancels_its_run(server):
    with Client(server, "grpc") as client:
        inputs = client.inputs({"x": np.array([FOR_EVER])})
        call = wait_for_a_run(
            server, lambda: client.triton.async_infer("count", inputs, lambda result, error: None)
        )
        call.cancel()
        assert infer(server, "count", [3]) == 3

        client.triton.start_stream(lambda result, error: None)
        wait_for_a_run(server, lambda: client.triton.async_stream_infer("count", inputs))
        client.triton.stop_stream(cancel_requests=True)
        assert infer(server, "count", [3]) == 3


def test_runs_and_waits_have_a_time_limit(hasty):
    def refusal(way):
        with pytest.raises(Refused, match=r"504 .*time"):
            infer(hasty, "count", [FOR_EVER], way)

    with ThreadPoolExecutor() as threads:
        list(threads.map(refusal, WAYS))
    eventually(lambda: ask(hasty, "/v2/models/count/infer", request_for([3]))[0] == 200)


def test_so_has_a_client_that_stops_sending(hasty):
    status, answer = answer_on(begin(hasty, "count", ENDLESS, sent=5))
    assert (status, "time limit" in answer["error"]) == (408, True)


def test_and_one_that_stops_reading(hasty):
    request = request_for([16 << 20]) | {"parameters": {"binary_data_output": True}}
    with begin(hasty, "zeros", request):
        eventually(lambda: metric(hasty, "requests_total", model="zeros"))
        assert metric(hasty, "requests_total", model="zeros", status="200") == 0
        wait_for_requests(hasty, 0)


def test_it_listens_on_loopback_alone(server):
    parent = psutil.Process(server.process.pid)
    connections = [
        each
        for process in (parent, *parent.children(True))
        for each in process.net_connections()
        if each.status == psutil.CONN_LISTEN
    ]
    hosts = {each.laddr.ip.removeprefix("::ffff:") for each in connections}
    assert "127.0.0.1" in hosts and hosts <= {"127.0.0.1", "::1"}
    assert len({each.laddr.port for each in connections}) == 2


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:1", "Origin": "http://localhost:3000"}, 200),
        ({"Host": "models.test", "Origin": "https://models.test"}, 200),
        ({"Host": "page.test:1"}, 403),
        ({"Host": "localhost.page.test"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "https://page.test"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_a_web_page_cannot_reach_it(server, headers, status):
    assert ask(server, "/v2/models/count/infer", request_for([1]), headers)[0] == status


def test_a_signal_lets_the_requests_under_way_finish(models):
    x, ended = np.float32([[1, 2, 3]]), queue.Queue()
    waiting = ("--max-batch", 3, "--batch-delay", PATIENCE, "--timeout", 2 * PATIENCE)
    with Server(models, *waiting) as server, Client(server, "grpc") as idle:
        idle.triton.start_stream(lambda result, error: ended.put(error))
        idle.triton.async_stream_infer("count", idle.inputs({"x": np.array([1])}))
        assert ended.get(timeout=PATIENCE) is None
        with ThreadPoolExecutor() as threads:
            answers = [threads.submit(infer, server, "affine", x, way) for way in WAYS[1:]]
            last = begin(
                server,
                "affine",
                request_for(x.tolist(), "FP32") | {"outputs": [{"name": "y"}]},
                sent=-1,
            )
            wait_for_requests(server, 3)

            server.stop()
            assert "the server is stopping" in str(ended.get(timeout=PATIENCE))
            eventually(lambda: refuses_connections(server))
            last.sendall(b"}")  # It fills the batch that the others wait for.
            assert answer_on(last)[1]["outputs"][0]["data"] == [3, 5, 7]
            assert [answer.result().tolist() for answer in answers] == [[[3, 5, 7]]] * 2


def refuses_connections(server):
    try:
        ask(server, "/v2/health/live")
    except (OSError, http.client.HTTPException) as error:
        return isinstance(error, ConnectionRefusedError)
    return False


def test_a_second_signal_ends_it_at_once(models):
    server = Server(models, "--timeout", 10 * PATIENCE)
    with server, wait_for_a_run(server, lambda: begin(server, "count", ENDLESS)):
        server.stop()
        eventually(lambda: "stopping" in server.log())
        server.stop(status=130)
        server.process.wait(PATIENCE)


def workers(server):
    children = psutil.Process(server.process.pid).children(recursive=True)
    return [child for child in children if "worker" in child.name()]


def test_a_request_whose_worker_dies_is_tried_once_more(models):
    with Server(models / "count.onnx", "--isolate", "--timeout", 10 * PATIENCE) as server:
        connection = wait_for_a_run(server, lambda: begin(server, "count", ENDLESS))
        killed = set()
        while not metric(server, "requests_total"):
            for worker in set(workers(server)) - killed:
                with contextlib.suppress(psutil.NoSuchProcess):
                    worker.kill()
                killed.add(worker)
        status, answer = answer_on(connection)
        assert (status, "worker" in answer["error"]) == (503, True)
        assert metric(server, "run_seconds_count") == 2
        assert infer(server, "count", [3]) == 3
