"""The sockets that the server listens on, and who may speak to it there."""

import contextlib
import errno
import functools
import ipaddress
import socket
from collections.abc import Collection
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ferrule._serve import http
from ferrule._serve.refusal import Refusal, quoted


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def listen(host: str | None, port: int) -> list[socket.socket]:
    """Without a host, on both loopback addresses: Windows tries ::1 first for "localhost"."""
    first = _listen(Address(host or "127.0.0.1", port))
    if host:
        return [first]
    try:
        return [first, _listen(Address("::1", first.getsockname()[1]))]
    except OSError as error:
        if error.errno == errno.EADDRINUSE:  # "localhost" would reach another program.
            raise
        return [first]  # The machine has no IPv6.


def listen_for_grpc(server: Any, hosts: list[str], port: int) -> Address:
    for host in hosts:
        _listen(Address(host, port), "--grpc-port").close()  # gRPC would not tell the cause.
        try:
            port = server.add_insecure_port(str(Address(host, port)))
        except RuntimeError:
            raise OSError(f"cannot listen on {Address(host, port)} for gRPC") from None
    return Address(hosts[0], port)


def _listen(address: Address, flag: str = "--port") -> socket.socket:
    try:
        family, *_, where = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)[
            0
        ]
        listener = socket.create_server(where, family=family)
    except (OSError, UnicodeError) as error:
        code = getattr(error, "errno", None)
        cause = f"it is in use, so give another {flag}" if code == errno.EADDRINUSE else error
        failure = OSError(f"cannot listen on {address}: {cause}")
        failure.errno = code
        raise failure from None
    # asyncio sets this for connections only if the listener names its protocol.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def guarded(application: ASGIApp, allowed: Collection[str]) -> ASGIApp:
    """For loopback. Any web page could reach it otherwise, also by pointing its own name here."""
    names = frozenset(allowed)

    async def guard(scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        for address in (f"//{headers.get('host', 'localhost')}", *headers.getlist("origin")):
            if not _is_local(address, names):
                cause = (
                    f"the server answers to this machine alone, and not to "
                    f"{quoted(address.lstrip('/'))}: behind a proxy, allow that host"
                )
                response = http.refusal_response(Refusal(cause, HTTPStatus.FORBIDDEN))
                return await response(scope, receive, send)
        await application(scope, receive, send)

    return guard


@functools.lru_cache(maxsize=64)
def _is_local(address: str, allowed: frozenset[str]) -> bool:
    with contextlib.suppress(ValueError):
        name = urlsplit(address).hostname or ""
        if name in ("localhost", "0.0.0.0", *allowed):
            return True
        return ipaddress.ip_address(name).is_loopback
    return False
