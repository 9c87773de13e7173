"""SOAK_SECONDS of overload, with bad requests, clients that leave, reloads and killed workers."""

import itertools
import os
import re
import signal
import statistics
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from servers import Server
from soak_clients import JSON_LENGTH, PATIENCE, Failed, Grpc, Http
from soak_models import Model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SECONDS = float(os.environ.get("SOAK_SECONDS", 8))
MAX_BATCH, MAX_QUEUE, POLL = 4, 6, 0.05
MAX_REQUEST = 3 * 2**20
CLIENTS_PER_PROTOCOL = 10
PROTOCOLS = [partial(Http, binary=False), partial(Http, binary=True), Grpc]

INVALID = (400, "INVALID_ARGUMENT")
# What a good request may get in place of its answer: the statuses, and a pattern of the cause.
REFUSALS = {
    "full queue": ((503, "UNAVAILABLE"), "queue .* is full"),
    "killed worker": ((503, "UNAVAILABLE"), "killed by signal 9"),
}


def children(parent):
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                found.add(int(stat.parent.name))
    return found


def usage(pid):
    """Nothing for a process that has ended."""
    with suppress(FileNotFoundError, ProcessLookupError, KeyError):
        status = dict(re.findall(r"(\w+):\s+(\d+)", Path(f"/proc/{pid}/status").read_text()))
        return Counter(
            MiB=int(status["VmRSS"]) / 1024,
            threads=int(status["Threads"]),
            descriptors=len(os.listdir(f"/proc/{pid}/fd")),
        )
    return Counter()


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"waited in vain until {what}"
        time.sleep(0.01)


def metric(server, name, **labels):
    with closing(Http(server, binary=False)) as client:
        families = text_string_to_metric_families(client.get("/metrics"))
    return sum(
        sample.value
        for family in families
        for sample in family.samples
        if sample.name == f"ferrule_{name}" and labels.items() <= sample.labels.items()
    )


def bad_requests(client, model, feeds, rng):
    """By kind: the request, its error's statuses, and what its cause must name."""
    x, index = feeds["x"], feeds["index"]
    mark = int(rng.integers(10**6, 10**9))  # No other request's error has it.
    infer = partial(client.infer, model.name)
    cases = {
        "index out of range": (partial(infer, {"x": x, "index": index * 0 + mark}), INVALID, mark),
        "unknown model": (partial(client.infer, f"m{mark}", feeds), (404, "NOT_FOUND"), mark),
        "unknown input": (partial(infer, feeds | {f"i{mark}": index}), INVALID, mark),
        "missing input": (partial(infer, {"x": x}), INVALID, "index"),
        "wrong type": (partial(infer, {"x": x, "index": np.float32(index)}), INVALID, "index"),
        "wrong rank": (partial(infer, {"x": x, "index": index[None]}), INVALID, "index"),
        "shape without data": (partial(infer, feeds, index=[mark]), INVALID, mark),
    }
    too_large = (413, "RESOURCE_EXHAUSTED")
    if isinstance(client, Grpc):
        huge = {"x": np.zeros(MAX_REQUEST, np.uint8), "index": index}
        return cases | {"too large": (partial(infer, huge), too_large, "larger than max")}
    post = partial(client.post, model.name)
    return cases | {
        "too large": (partial(post, bytes(MAX_REQUEST + 1), {}), too_large, MAX_REQUEST),
        "cut JSON": (partial(post, b'{"inputs": [', {}), INVALID, "JSON"),
        "JSON past the end": (partial(post, b"{}", {JSON_LENGTH: mark}), INVALID, JSON_LENGTH),
    }


class Soak:
    """Each actor is a generator that runs in a thread, and yields the name of what it has done."""

    def __init__(self, server, changing, steady):
        self.server, self.changing, self.steady = server, changing, steady
        self.models = [*changing, steady]
        self.samples = []
        self.lock = threading.Lock()
        self.events = Counter()
        self.slowest = 0
        # One worker lives through it all, so that a leak in workers shows. The others are replaced.
        first = self.workers()
        for model in changing:
            model.rename_over(model.next_content())
        wait_until(lambda: len(first & self.workers()) == 1, "the replaced models' workers end")
        (self.spared,) = first & self.workers()

    def workers(self):
        return children(self.server.process.pid)

    def request(self, client, rng):
        """JSON is too slow for a megabyte. Requests of two lengths must not share a batch."""
        model = self.models[rng.integers(len(self.models))]
        length = 8 if client.name == "HTTP JSON" else model.length
        return model, model.feeds(rng, length - rng.integers(2))

    def refusal(self, error, model):
        for name, (statuses, cause) in REFUSALS.items():
            if error.status in statuses and re.search(cause, error.cause):
                assert (name, model) != ("killed worker", self.steady)
                time.sleep(0.02)
                return name
        return None

    def ask(self, client, model, feeds):
        oldest, start = model.served, time.monotonic()
        try:
            model.check(feeds, client.infer(model.name, feeds), oldest)
        except Failed as error:
            if refusal := self.refusal(error, model):
                return f"refused, {refusal}"
            raise
        finally:
            with self.lock:
                self.slowest = max(self.slowest, time.monotonic() - start)
        return f"answered, {client.name}"

    def good_client(self, protocol, rng):
        with closing(protocol(self.server)) as client:
            while True:
                yield self.ask(client, *self.request(client, rng))

    def bad_client(self, protocol, rng):
        with closing(protocol(self.server)) as client:
            for turn in itertools.count():
                model, feeds = self.request(client, rng)
                cases = bad_requests(client, model, feeds, rng)
                # Every other one passes validation, and so lands in a batch.
                kind = list(cases)[turn // 2 % len(cases)] if turn % 2 else "index out of range"
                send, statuses, cause = cases[kind]
                while True:
                    with pytest.raises(Failed) as raised:
                        send()
                    error = raised.value
                    if not self.refusal(error, model):
                        break
                    yield "bad request, refused and sent again"
                assert error.status in statuses and str(cause) in error.cause, (kind, error)
                yield f"bad request, {kind}"
                time.sleep(0.02)

    def leaver(self, rng):
        with closing(Http(self.server, binary=True)) as http, closing(Grpc(self.server)) as grpc:
            ways = {
                "left, in an upload": partial(http.leave, part=0.5),
                "left, HTTP": http.leave,
                "left, gRPC": grpc.leave,
            }
            for name, leave in itertools.cycle(ways.items()):
                model, feeds = self.request(http, rng)
                leave(model.name, feeds, after=rng.uniform(0, 0.05))
                yield name
                time.sleep(0.02)

    def replacer(self, model, rng):
        def in_place(content):
            # The server sometimes finds half a file, and sometimes tries to load it.
            model.write_in_place(content, pause=rng.uniform(0, 4 * POLL))

        ways = {"by rename": model.rename_over, "in place": in_place}
        for broken in itertools.cycle(model.broken_contents()):
            for way, replace in ways.items():
                replace(model.next_content())
                self.wait_for_reload(model, rng)
                yield f"replaced, {way}"
            failed = partial(metric, self.server, "loads_total", model=model.name, result="failed")
            before = failed()
            list(ways.values())[rng.integers(2)](broken)
            wait_until(lambda: failed() > before, "the broken file is tried")  # noqa: B023
            time.sleep(4 * POLL)
            yield "replaced, with a broken file"

    def wait_for_reload(self, model, rng):
        with closing(Http(self.server, binary=True)) as client:

            def is_served():
                self.ask(client, model, model.feeds(rng, 1))
                return model.served == model.written

            wait_until(is_served, f"{model.name} serves generation {model.written}")

    def killer(self, rng):
        while True:
            time.sleep(rng.uniform(0.2, 0.8))
            if workers := sorted(self.workers() - {self.spared}):
                with suppress(ProcessLookupError):
                    os.kill(rng.choice(workers), signal.SIGKILL)
                    yield "killed, a worker"

    def sampler(self, rng):
        while True:
            workers = self.workers()
            groups = {
                "server": usage(self.server.process.pid),
                "spared worker": usage(self.spared),
                "other workers": sum(map(usage, workers - {self.spared}), Counter()),
            }
            sample = {(group, unit): groups[group][unit] for group in groups for unit in SLACK}
            self.samples.append(sample | {("all", "workers"): len(workers)})
            yield "sample"
            time.sleep(0.1)

    def run(self, expected):
        """For SECONDS, and on a slow machine until each expected event has happened."""
        actors = [self.leaver, self.killer, self.sampler]
        actors += [partial(self.replacer, model) for model in self.changing]
        for protocol in PROTOCOLS:
            actors += [partial(self.good_client, protocol)] * CLIENTS_PER_PROTOCOL
            actors += [partial(self.bad_client, protocol)]
        stop = threading.Event()

        def act(seed, actor):
            try:
                with closing(actor(np.random.default_rng(seed))) as steps:
                    for event in steps:
                        with self.lock:
                            self.events[event] += 1
                        if stop.is_set():
                            return
            finally:
                stop.set()

        with ThreadPoolExecutor(len(actors)) as threads:
            acting = [threads.submit(act, *each) for each in enumerate(actors)]
            try:
                stop.wait(SECONDS)
                deadline = time.monotonic() + PATIENCE
                while not all(map(self.events.get, expected)) and time.monotonic() < deadline:
                    if stop.wait(0.1):
                        break
            finally:
                stop.set()
        for each in acting:
            each.result()


# How far a median may rise from the second quarter of the run to the last.
SLACK = {"MiB": 48, "threads": 8, "descriptors": 8}
EVENTS = {
    "answered": ["HTTP JSON", "HTTP binary", "gRPC"],
    "refused": ["full queue"],
    "killed": ["a worker"],
    "bad request": [
        *("index out of range", "unknown model", "unknown input", "missing input", "wrong type"),
        *("wrong rank", "shape without data", "too large", "cut JSON", "JSON past the end"),
    ],
    "left": ["in an upload", "HTTP", "gRPC"],
    "replaced": ["by rename", "in place", "with a broken file"],
}


def test_overload_gives_no_wrong_answer_no_hang_and_no_leak(tmp_path):
    changing = [Model(tmp_path / "small.onnx", 8, 8), Model(tmp_path / "large.onnx", 512, 512)]
    steady = Model(tmp_path / "steady.onnx", 512, 512)
    limits = {
        "--max-batch": MAX_BATCH,
        "--max-queue": MAX_QUEUE,
        "--max-request-size": MAX_REQUEST,
        "--poll": POLL,
    }
    flags = [str(word) for pair in limits.items() for word in pair]
    expected = [f"{event}, {kind}" for event, kinds in EVENTS.items() for kind in kinds]
    files = [str(model.path) for model in (*changing, steady)]
    with Server(*files, "--isolate", *flags) as server:
        soak = Soak(server, changing, steady)
        soak.run(expected)

        print(f"\nThe slowest good request took {soak.slowest:.2f} s.")
        for event, count in sorted(soak.events.items()):
            print(f"{count:8} {event}")
        quarter = len(soak.samples) // 4
        grown = []
        for key in soak.samples[0]:
            early, late = (
                statistics.median(sample[key] for sample in part)
                for part in (soak.samples[quarter : 2 * quarter], soak.samples[-quarter:])
            )
            print(f"{', '.join(key)}: {early:.0f}, then {late:.0f}")
            if late > early + SLACK.get(key[1], 1):
                grown.append(key)
        assert not grown
        assert [event for event in expected if not soak.events[event]] == []
        assert soak.slowest < PATIENCE
        runs = metric(server, "batch_requests_count")
        assert metric(server, "batch_requests_sum") > runs, "no requests shared a run"
        assert "runs each request alone" not in server.log()
        assert metric(server, "requests_total", status="499"), "no client left in time"

        rng = np.random.default_rng(0)
        for model in changing:
            model.rename_over(model.next_content())
            soak.wait_for_reload(model, rng)
        for protocol, model in itertools.product(PROTOCOLS, soak.models):
            with closing(protocol(server)) as client:
                assert soak.ask(client, model, model.feeds(rng, 8)) == f"answered, {client.name}"
        wait_until(lambda: len(soak.workers()) == len(files), "each model has one worker")
        assert soak.spared in soak.workers()
        wait_until(lambda: not metric(server, "requests_in_flight"), "no request is under way")
