"""Who may speak to a server on loopback."""

import contextlib
import functools
import ipaddress
from collections.abc import Collection
from http import HTTPStatus
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ferrule._serve import http
from ferrule._serve.refusal import Refusal, quoted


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
