"""How a request fails, over either protocol."""

import logging
from http import HTTPStatus
from typing import TypeVar

from ferrule import _errors

E = TypeVar("E", bound=BaseException)

log = logging.getLogger("ferrule.serve")

_LONGEST_CAUSE = 1000  # gRPC carries it in a header.

_STATUSES: dict[type[BaseException], HTTPStatus] = {
    _errors.InvalidArgument: HTTPStatus.BAD_REQUEST,
    _errors.Unsupported: HTTPStatus.BAD_REQUEST,
    MemoryError: HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
    _errors.TimedOut: HTTPStatus.GATEWAY_TIMEOUT,
    _errors.WorkerCrashed: HTTPStatus.SERVICE_UNAVAILABLE,
}

PASSING_FAULTS = (_errors.OutOfMemory, _errors.TimedOut, _errors.WorkerCrashed)
"""They may not come again, so they say nothing about a model."""


class Refusal(Exception):
    """What the client is told."""

    def __init__(self, cause: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(cause[:_LONGEST_CAUSE].encode(errors="backslashreplace").decode())
        self.status = status

    @staticmethod
    def of(error: Exception) -> "Refusal":
        """Call it where the error stops."""
        status = status_of(stripped(error))
        cause = str(error) or type(error).__name__
        if status == HTTPStatus.INTERNAL_SERVER_ERROR:
            log.error("a request failed: %r", error)
            cause = "the server failed, and its log has the cause"  # Which may have a path.
        return Refusal(cause, status)


def stripped(error: E) -> E:
    """Drops the traceback. Its frames hold tensors, in cycles that would be collected late."""
    error.__traceback__ = error.__context__ = error.__cause__ = None
    return error


def status_of(error: Exception) -> HTTPStatus:
    if isinstance(error, Refusal):
        return error.status
    statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return next(statuses, HTTPStatus.INTERNAL_SERVER_ERROR)


def quoted(text: str) -> str:
    """A client's text, for a cause."""
    return f'"{text:.80}"'
