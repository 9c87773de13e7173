"""The server's life: it listens, loads, serves, and stops on a signal."""

import asyncio
import contextlib
import functools
import ipaddress
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ferrule import _command_line
from ferrule._device import Device
from ferrule._options import SessionOptions
from ferrule._serve import grpc, http, listeners, origins
from ferrule._serve.http_server import HttpServer
from ferrule._serve.loader import Loader
from ferrule._serve.refusal import log
from ferrule._serve.repository import Repository
from ferrule._serve.service import Service
from ferrule._serve.settings import Settings
from ferrule._session import InferenceSession

if sys.platform == "win32":
    from winloop import run  # asyncio's own loop stops listening if a client leaves too soon.

    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGBREAK)
else:
    from uvloop import run

    _STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@dataclass(frozen=True, kw_only=True)
class Server:
    paths: Sequence[Path]
    device: Device
    options: SessionOptions
    settings: Settings
    poll_seconds: float
    host: str | None
    port: int
    grpc_port: int
    allowed_hosts: Sequence[str]

    def serve(self) -> None:
        """Returns after a signal, once the requests under way have their answers."""
        run(self._serve())

    async def _serve(self) -> None:
        stopping, service = _stop_on_signals(), Service(self.settings)
        grace = 2 * self.settings.timeout  # For a request, and then for its answer.

        sockets = listeners.listen(self.host, self.port)
        hosts = [each.getsockname()[0] for each in sockets]
        application = http.application(service)
        if ipaddress.ip_address(hosts[0]).is_loopback:
            application = origins.guarded(application, self.allowed_hosts)
        else:
            log.warning("anyone who can reach %s can run the models, with no password", hosts[0])
        http_server = HttpServer(application, grace)
        grpc_server = grpc.server(service, stopping)
        grpc_address = listeners.listen_for_grpc(grpc_server, hosts, self.grpc_port)
        http_address = listeners.Address(*sockets[0].getsockname()[:2])
        addresses = f"http://{http_address} and grpc://{grpc_address}"

        await grpc_server.start()
        serving = asyncio.create_task(http_server.serve(sockets))
        loading = asyncio.create_task(self._keep_loaded(service, addresses))
        for task in (serving, loading):
            task.add_done_callback(lambda _: stopping.set())
        await stopping.wait()

        loading.cancel()
        self.options.set_load_cancellation_flag(True)
        http_server.should_exit = True
        await asyncio.gather(serving, grpc_server.stop(grace))
        with contextlib.suppress(asyncio.CancelledError):
            await loading

    async def _keep_loaded(self, service: Service, addresses: str) -> None:
        """Ends only by raising."""
        load = functools.partial(InferenceSession, sess_options=self.options, device=self.device)
        loader = Loader(service, Repository(self.paths), load)
        await loader.load_all()
        _command_line.write(sys.stdout, f"Serving {', '.join(service.names())} at {addresses}\n")
        await (loader.follow(self.poll_seconds) if self.poll_seconds else asyncio.Future())


def _stop_on_signals() -> asyncio.Event:
    """The first sets the event, and the second ends the process."""
    stopping, loop = asyncio.Event(), asyncio.get_running_loop()

    def stop() -> None:
        log.info("stopping, once the requests under way have their answers")
        stopping.set()

    def on_signal(*_: object) -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, lambda *_: os._exit(_command_line.INTERRUPTED))
        if not loop.is_closed():
            loop.call_soon_threadsafe(stop)

    for each in _STOP_SIGNALS:
        signal.signal(each, on_signal)
    return stopping
