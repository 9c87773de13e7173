"""The sockets that the server listens on."""

import errno
import socket
from dataclasses import dataclass
from typing import Any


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
        found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
        family, *_, where = found[0]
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
