"""The limits, clients that leave, and the server's end."""

import contextlib
import gzip
import http.client
import queue
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
from tritonclient.grpc import service_pb2, service_pb2_grpc

from clients import WAYS, Client, Refused, answer_on, ask, begin, infer, metric, request_for
from served_models import COUNT, FOR_EVER, ZEROS, affine, identity, save
from servers import PATIENCE, Server, eventually

LARGEST = 100_000
UNBUFFERED = 16 << 20  # So many floats fit in no buffer on their way.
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


def processes(server):
    parent = psutil.Process(server.process.pid)
    return {parent, *parent.children(recursive=True)}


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
            client.y("same", np.ones((1, LARGEST), np.int64))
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


def test_memory_that_another_request_holds_is_a_reason_to_try_again(tmp_path):
    graph = COUNT.replace(
        "(int64[1] x) => (double y)", "(int64[1] x, int64[1] n) => (float[k] z, double y)"
    )
    path = save(tmp_path / "m.onnx", graph.replace("turns =", "z = ConstantOfShape(n) turns ="))

    def request(turns):
        inputs = request_for([turns])["inputs"] + request_for([2_000_000])["inputs"]
        inputs[1]["name"] = "n"
        return {"inputs": inputs, "parameters": {"binary_data_output": True}}

    def status():
        return ask(server, "/v2/models/m/infer", request(1))[0]

    with Server(path, "--memory-limit", "12M", "--timeout", 10 * PATIENCE) as server:
        assert status() == 200
        with wait_for_a_run(server, lambda: begin(server, "m", request(FOR_EVER))):
            assert eventually(lambda: {status()} - {200}) == {503}
        eventually(lambda: status() == 200)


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


def test_an_http_client_that_stops_reading_is_dropped(models):
    request = request_for([UNBUFFERED]) | {"parameters": {"binary_data_output": True}}
    with Server(models, "--timeout", 2) as server, begin(server, "zeros", request) as connection:
        eventually(lambda: metric(server, "requests_total"))
        assert metric(server, "requests_total", status="499") == 1
        with contextlib.suppress(ConnectionError):
            assert len(connection.makefile("rb").read()) < 4 * UNBUFFERED
        assert "error" not in server.log()


def test_an_unread_grpc_answer_keeps_its_place_in_the_queue(server):
    request = service_pb2.ModelInferRequest(model_name="zeros")
    request.inputs.add(name="x", datatype="INT64", shape=[1])
    request.raw_input_contents.append(np.int64(UNBUFFERED).tobytes())
    with grpc.insecure_channel(server.grpc, [("grpc.http2.bdp_probe", 0)]) as channel:
        before = metric(server, "run_seconds_count")
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        calls = [stub.ModelStreamInfer(iter([request])) for _ in range(3)]
        eventually(lambda: metric(server, "run_seconds_count") == before + len(calls))
        time.sleep(0.2)
        with pytest.raises(Refused, match="503"):
            infer(server, "zeros", [1])
    wait_for_requests(server, 0)


def test_it_listens_on_loopback_alone(server):
    pids = {each.pid for each in processes(server)}
    ports = {int(address.rpartition(":")[2]) for address in (server.http, server.grpc)}
    addresses = {
        (each.laddr.ip.removeprefix("::ffff:"), each.laddr.port)
        for each in psutil.net_connections()
        if each.status == psutil.CONN_LISTEN and (each.pid in pids or each.laddr.port in ports)
    }
    assert {host for host, _ in addresses} <= {"127.0.0.1", "::1"}
    assert {port for _, port in addresses} == ports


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


def test_a_request_whose_worker_dies_is_tried_once_more(models):
    with Server(models / "count.onnx", "--isolate", "--timeout", 10 * PATIENCE) as server:
        connection = wait_for_a_run(server, lambda: begin(server, "count", ENDLESS))
        spared = {each for each in processes(server) if each.children()}
        while not metric(server, "requests_total"):
            workers = processes(server) - spared
            time.sleep(0.5)  # So that each has started.
            for worker in workers:
                with contextlib.suppress(psutil.Error):
                    worker.kill()
        status, answer = answer_on(connection)
        assert (status, "worker" in answer["error"]) == (503, True)
        assert metric(server, "run_seconds_count") == 2
        assert infer(server, "count", [3]) == 3
