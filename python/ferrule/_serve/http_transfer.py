"""Moves a request's body in and its answer out, within the limits of its ticket."""

import asyncio
import time
import zlib
from collections.abc import AsyncIterator, Coroutine, Mapping, Sequence
from http import HTTPStatus
from typing import Any, TypeVar

import numpy as np
from starlette.requests import ClientDisconnect, Request
from starlette.types import Send

from ferrule._serve.refusal import Refusal, quoted
from ferrule._serve.service import ClientLeft, Ticket

T = TypeVar("T")

BODY_SINK = "ferrule.body_sink"
"""In a request's scope, a function to which the server may give the rest of the body directly."""
ABORT = "ferrule.abort"
"""In a request's scope, a function with which the server lets the connection be dropped."""

_SMALL_BYTES = 64 << 10
_ALIGNMENT = 64
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


def length_in(request: Request, header: str) -> int | None:
    if (text := request.headers.get(header)) is None:
        return None
    if not (text.isascii() and text.isdigit() and len(text) <= 20):
        raise Refusal(f"{header}: expected a whole number, got {quoted(text)}")
    return int(text)


async def read_body(request: Request, ticket: Ticket, aligned_at: int = 0) -> memoryview:
    """Tensors that start at the offset `aligned_at` can be read in place."""
    try:
        seconds = ticket.deadline - time.monotonic()
        return await asyncio.wait_for(_read(request, ticket, aligned_at), seconds)
    except asyncio.TimeoutError:
        cause = "the request did not arrive within the server's time limit"
        raise Refusal(cause, HTTPStatus.REQUEST_TIMEOUT) from None
    except ClientDisconnect:
        raise ClientLeft from None


async def while_connected(request: Request, work: Coroutine[Any, Any, T]) -> T:
    """Cancels the work if the client leaves. The body must have been read."""
    task, leaving = asyncio.create_task(work), asyncio.ensure_future(request.receive())
    leaving.add_done_callback(lambda _: task.cancel())
    try:
        return await task
    except asyncio.CancelledError:
        if leaving.done():
            raise ClientLeft from None
        raise
    finally:
        leaving.cancel()


async def send_answer(
    request: Request,
    send: Send,
    headers: Mapping[str, str],
    parts: Sequence[memoryview],
    seconds: float,
) -> None:
    """Returns once the answer has left. `send` must take a memoryview for a body."""
    size = sum(map(len, parts))
    fields = {**headers, "content-length": str(size)}
    lines = [(name.lower().encode(), value.encode()) for name, value in fields.items()]
    # The server waits for a message's predecessor to leave, so a large answer ends in an empty one.
    *pieces, last = [b"".join(parts)] if size <= _SMALL_BYTES else [*parts, b""]

    async def send_all() -> None:
        await send({"type": "http.response.start", "status": 200, "headers": lines})
        for piece in pieces:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": last})

    try:
        await asyncio.wait_for(send_all(), seconds)
    except asyncio.TimeoutError:
        if abort := request.scope.get(ABORT):
            abort()
            await request.receive()  # Until the server knows.
        raise ClientLeft from None


async def _read(request: Request, ticket: Ticket, aligned_at: int) -> memoryview:
    encoding = request.headers.get("content-encoding", "identity").lower()
    length = length_in(request, "content-length")
    if encoding == "identity" and length is not None:
        ticket.reserve(length)
        return await _read_known(request, length, aligned_at)

    grown = bytearray()
    async for chunk in request.stream() if encoding == "identity" else _inflated(request, encoding):
        ticket.reserve(len(chunk))
        grown += chunk
    return memoryview(grown)


async def _read_known(request: Request, length: int, aligned_at: int) -> memoryview:
    memory = np.empty(length + _ALIGNMENT, np.uint8)
    start = -(memory.ctypes.data + aligned_at) % _ALIGNMENT
    body, end = memory.data[start : start + length], 0

    def take(chunk: bytes) -> None:
        nonlocal end
        body[end : end + len(chunk)] = chunk
        end += len(chunk)

    try:
        async for chunk in request.stream():
            take(chunk)
            request.scope[BODY_SINK] = take  # The server holds nothing back at this moment.
    finally:
        request.scope.pop(BODY_SINK, None)
    return body[:end]


async def _inflated(request: Request, encoding: str) -> AsyncIterator[bytes]:
    if encoding not in ("gzip", "deflate"):
        cause = f"Content-Encoding: expected gzip or deflate, got {quoted(encoding)}"
        raise Refusal(cause, HTTPStatus.UNSUPPORTED_MEDIA_TYPE)
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        async for chunk in request.stream():
            while piece := stream.decompress(chunk, _SMALL_BYTES):
                yield piece
                chunk = stream.unconsumed_tail
            if stream.unused_data:
                raise zlib.error("more follows its end")
        if not stream.eof:
            raise zlib.error("it ends too soon")
    except zlib.error as error:
        raise Refusal(f"the body is not valid {encoding}: {error}") from None
