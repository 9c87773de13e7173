"""What a connection leaves behind. The server runs in this process, so that its objects show."""

import asyncio
import gc
import socket
import struct
import sys

import pytest

from ferrule._serve import http
from ferrule._serve.http_server import HttpServer
from ferrule._serve.service import Service
from ferrule._serve.settings import Settings
from servers import PATIENCE, eventually

RESET_ON_CLOSE = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)


def connections():
    gc.collect()
    kinds = map(type, gc.get_objects())
    return sum(
        kind.__module__ == HttpServer.__module__ and kind is not HttpServer for kind in kinds
    )


@pytest.mark.parametrize("headers", ["", "Connection: Upgrade\r\nUpgrade: h2c\r\n"])
def test_one_that_is_reset_is_freed(headers):
    def visit(address):
        with socket.create_connection(address, PATIENCE) as connection:
            connection.sendall(f"GET /v2/health/live HTTP/1.1\r\nHost: a\r\n{headers}\r\n".encode())
            assert connection.recv(1000).startswith(b"HTTP/1.1 200")
            assert connections()
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        eventually(lambda: not connections())

    async def serve():
        server = HttpServer(http.application(Service(Settings())), PATIENCE)
        listener = socket.create_server(("127.0.0.1", 0))
        serving = asyncio.create_task(server.serve([listener]))
        try:
            await asyncio.to_thread(visit, listener.getsockname())
        finally:
            server.should_exit = True
            await serving

    asyncio.run(serve())
