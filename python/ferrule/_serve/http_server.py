"""uvicorn, as the server needs it."""

import contextlib
import logging
import re
from collections.abc import Iterator
from typing import Any, cast

import uvicorn
from starlette.types import ASGIApp
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from ferrule._serve.http_transfer import ABORT, BODY_SINK

_IDLE_SECONDS = 3600  # Triton never closes a connection, and its clients do not expect that.
_OFFERS_HTTP2 = re.compile(rb"(?im)^upgrade: *h2c")
_HEAD_BYTES = 16 << 10


class HttpServer(uvicorn.Server):
    def __init__(self, application: ASGIApp, grace_seconds: float) -> None:
        logging.getLogger("uvicorn").setLevel(logging.ERROR)  # Its warnings are about clients.
        config = uvicorn.Config(
            application,
            http=_Connection,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=int(grace_seconds) + 1,
        )
        super().__init__(config)

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # They stop gRPC too, so they are not this server's.


class _SlowConnection(H11Protocol):
    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)  # As in _Connection.


class _Connection(HttpToolsProtocol):
    """Adds what ASGI lacks. The sink spares each chunk two copies and a turn of the event loop."""

    def data_received(self, data: bytes) -> None:
        if self.cycle is not None or not _OFFERS_HTTP2.search(data, 0, _HEAD_BYTES):
            return super().data_received(data)
        # Java's client offers it by default. httptools would then drop the body, and h11 does not.
        other = _SlowConnection(self.config, self.server_state, self.app_state)
        self.connections.discard(self)
        self.transport.set_protocol(other)
        other.connection_made(self.transport)
        other.data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(None)  # After an error, its idle timer would keep it for an hour.

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._scope = cast(dict[str, Any], self.scope)
        self._scope[ABORT] = self.transport.abort

    def on_body(self, body: bytes) -> None:
        self._scope.get(BODY_SINK, super().on_body)(body)
