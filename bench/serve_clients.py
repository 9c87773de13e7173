"""Eight clients, each of which sends its next request once it has the answer to the last."""

import asyncio
import itertools
import json
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from typing import Any

import numpy as np
import tritonclient.grpc.aio
import tritonclient.http.aio
import uvloop
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

from bench.engines import Run
from bench.models import Array, Feeds
from bench.serve_servers import Server

COUNT = 8
JSON_LENGTH = "Inference-Header-Content-Length"

Call = Callable[[], Awaitable[Any]]


@dataclass(frozen=True)
class Work:
    model: str
    output: str
    requests: Sequence[Feeds]

    def turn(self, client: int, deadline: float) -> Iterator[int]:
        """The requests that one client makes until the deadline. Each starts at another."""
        for at in itertools.count(client * len(self.requests) // COUNT):
            if time.perf_counter() >= deadline:
                return
            yield at % len(self.requests)


@dataclass(frozen=True)
class Callers:
    """Threads that share a session in this process."""

    run: Run
    name: str = "in process"
    protocol: str = ""

    def rate(self, work: Work, seconds: float) -> float:
        def keep_calling(caller: int) -> int:
            return sum(bool(self.run(work.requests[at])) for at in work.turn(caller, deadline))

        with ThreadPoolExecutor(COUNT) as threads:
            list(threads.map(self.run, [work.requests[0]] * COUNT))
            start = time.perf_counter()
            deadline = start + seconds
            return sum(threads.map(keep_calling, range(COUNT))) / (time.perf_counter() - start)


@dataclass(frozen=True)
class Clients:
    """Tasks of one event loop. They connect for each turn, as servers drop idle connections."""

    server: Server
    name: str
    protocol: str  # "HTTP JSON", "HTTP binary" or "gRPC".

    def check(self, work: Work, expected: Sequence[Array]) -> None:
        """All send every request at once, so batches are checked too, and each shape is warm."""

        async def compare(client: int, calls: Sequence[Call]) -> None:
            for at in np.roll(range(len(calls)), client):
                answer = await calls[at]()
                np.testing.assert_allclose(answer, expected[at], 1e-4, 1e-4, err_msg=self.name)

        async def compare_all() -> None:
            async with self._connected(work) as clients:
                await asyncio.gather(*itertools.starmap(compare, enumerate(clients)))

        uvloop.run(compare_all())

    def rate(self, work: Work, seconds: float) -> float:
        async def keep_calling(client: int, calls: Sequence[Call], deadline: float) -> int:
            done = 0
            for at in work.turn(client, deadline):
                await calls[at]()
                done += 1
            return done

        async def measure() -> float:
            async with self._connected(work) as clients:
                await asyncio.gather(*(calls[0]() for calls in clients))
                start = time.perf_counter()
                tasks = (keep_calling(*each, start + seconds) for each in enumerate(clients))
                return sum(await asyncio.gather(*tasks)) / (time.perf_counter() - start)

        return float(uvloop.run(measure()))

    @asynccontextmanager
    async def _connected(self, work: Work) -> AsyncIterator[list[list[Call]]]:
        """For each client, a call for each request."""
        if self.protocol == "gRPC":
            api, encoding = tritonclient.grpc.aio, {}
            own_connection = ("grpc.use_local_subchannel_pool", 1)
            options = [own_connection, ("grpc.max_receive_message_length", -1)]
            connect = partial(api.InferenceServerClient, self.server.grpc, channel_args=options)
        else:
            api, encoding = tritonclient.http.aio, {"binary_data": self.protocol == "HTTP binary"}
            connect = partial(api.InferenceServerClient, self.server.http)
        # MLServer reads a body as JSON only if it is told to.
        headers = {"Content-Type": "application/json"} if self.protocol == "HTTP JSON" else None
        outputs = [api.InferRequestedOutput(work.output, **encoding)]

        async def call(client: Any, inputs: list[Any]) -> Any:
            answer = await client.infer(work.model, inputs, outputs=outputs, headers=headers)
            return answer.as_numpy(work.output)

        encoded = [_inputs(api, feeds, **encoding) for feeds in work.requests]
        async with AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(connect()) for _ in range(COUNT)]
            yield [[partial(call, client, inputs) for inputs in encoded] for client in clients]


class ReadyClients(Clients):
    """Threads that send bodies which tritonclient has made beforehand, and read into one buffer.

    This is how load generators work. tritonclient itself copies each request and each answer.
    """

    def check(self, work: Work, expected: Sequence[Array]) -> None:
        with self._calls(work) as calls:
            for call, wanted in zip(calls, expected, strict=True):
                np.testing.assert_allclose(call(), wanted, 1e-4, 1e-4, err_msg=self.name)

    def rate(self, work: Work, seconds: float) -> float:
        def keep_calling(client: int, calls: Sequence[Callable[[], Array]]) -> int:
            return sum(calls[at]().size > 0 for at in work.turn(client, start + seconds))

        with ExitStack() as stack, ThreadPoolExecutor(COUNT) as threads:
            clients = [stack.enter_context(self._calls(work)) for _ in range(COUNT)]
            list(threads.map(lambda calls: calls[0](), clients))
            start = time.perf_counter()
            done = sum(threads.map(keep_calling, range(COUNT), clients))
            return done / (time.perf_counter() - start)

    @contextmanager
    def _calls(self, work: Work) -> Iterator[list[Callable[[], Array]]]:
        api, buffer = tritonclient.http.aio, bytearray()

        def call(body: bytes, json_length: int) -> Array:
            nonlocal buffer
            path = f"/v2/models/{work.model}/infer"
            connection.request("POST", path, body, {JSON_LENGTH: str(json_length)})
            with connection.getresponse() as answer:
                (output,) = json.loads(answer.read(int(answer.headers[JSON_LENGTH])))["outputs"]
                if len(buffer) != (size := output["parameters"]["binary_data_size"]):
                    buffer = bytearray(size)
                answer.readinto(buffer)
            dtype = triton_to_np_dtype(output["datatype"])
            return np.frombuffer(buffer, dtype).reshape(output["shape"])

        make_body = partial(
            api.InferenceServerClient.generate_request_body,
            outputs=[api.InferRequestedOutput(work.output)],
        )
        with closing(HTTPConnection(self.server.http)) as connection:
            yield [partial(call, *make_body(_inputs(api, feeds))) for feeds in work.requests]


def _inputs(api: Any, feeds: Feeds, **encoding: bool) -> list[Any]:
    def encode(name: str, array: Array) -> Any:
        tensor = api.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
        return tensor.set_data_from_numpy(array, **encoding)

    return list(itertools.starmap(encode, feeds.items()))
