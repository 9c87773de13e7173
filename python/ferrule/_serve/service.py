"""The models that are being served, and which requests get in. All of it is for the event loop."""

import contextlib
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from ferrule import _core
from ferrule._serve.metrics import Metrics
from ferrule._serve.model import PLATFORM, Model
from ferrule._serve.refusal import Refusal, quoted, status_of
from ferrule._serve.settings import Settings

_EXTENSIONS = ["binary_tensor_data", "classification", "model_configuration"]
_CLIENT_LEFT = 499  # As nginx has it.


class ClientLeft(BaseException):
    """Nobody waits for the answer. Like a task's cancellation, it is no failure."""


@dataclass
class _Load:
    """What one model has under way, in all its versions."""

    requests: int = 0
    bytes: int = 0


@dataclass
class Ticket:
    """A request's place in the queue."""

    model: Model
    deadline: float
    """A time of `time.monotonic`."""
    _settings: Settings
    _load: _Load
    bytes: int = 0

    def reserve(self, size: int) -> None:
        """Call it before taking `size` more bytes of the request."""
        if self.bytes + size > (most := self._settings.max_request_bytes):
            cause = f"expected a request of at most {most} bytes, got more"
            raise Refusal(cause, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        if self._load.bytes + size > (most := self._settings.max_queue_bytes):
            raise _full(self.model, f"{most} bytes")
        self.bytes += size
        self._load.bytes += size


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.metrics = settings, Metrics()
        self.is_ready = False
        """Whether the first loads have ended."""
        self._models: dict[str, Sequence[Model]] = {}
        self._loads: dict[str, _Load] = {}

    def publish(self, name: str, versions: Sequence[Model]) -> None:
        """Takes over the caller's hold on each, oldest first. With none, the name is unloaded.

        Requests under way finish on the versions that they began with.
        """
        for model in self._models.pop(name, ()):
            model.release()
        if versions:
            self._models[name] = versions
            self._loads.setdefault(name, _Load())

    def names(self) -> list[str]:
        return sorted(self._models)

    def model(self, name: str, version: str = "") -> Model:
        """Without a version, the latest."""
        if name not in self._models:
            if not self.is_ready:
                raise Refusal("the models are still loading", HTTPStatus.SERVICE_UNAVAILABLE)
            cause = f"there is no model {quoted(name)}: the server has {', '.join(self.names())}"
            raise Refusal(cause, HTTPStatus.NOT_FOUND)
        for model in reversed(self._models[name]):
            if version in ("", model.version):
                return model
        versions = ", ".join(self._versions(name))
        cause = f'"{name}" has no version {quoted(version)}: it has {versions}'
        raise Refusal(cause, HTTPStatus.NOT_FOUND)

    @contextlib.contextmanager
    def admit(self, name: str, version: str = "") -> Iterator[Ticket]:
        """Encloses a request, from before its body is read until its answer is sent."""
        label, status = name if name in self._models else "", _CLIENT_LEFT
        try:
            with self._ticket(self.model(name, version)) as ticket:
                yield ticket
            status = HTTPStatus.OK.value
        except Exception as error:
            status = status_of(error).value
            raise
        finally:
            self.metrics.requests.labels(label, status).inc()

    def metadata(self) -> dict[str, Any]:
        return {"name": "ferrule", "version": _core.version(), "extensions": _EXTENSIONS}

    def model_metadata(self, name: str, version: str = "") -> dict[str, Any]:
        ports = self.model(name, version).signature.metadata()
        return {"name": name, "versions": self._versions(name), "platform": PLATFORM, **ports}

    def index(self) -> list[dict[str, str]]:
        return [
            {"name": name, "version": version, "state": "READY"}
            for name in self.names()
            for version in self._versions(name)
        ]

    def _versions(self, name: str) -> list[str]:
        return [model.version for model in self._models[name]]

    @contextlib.contextmanager
    def _ticket(self, model: Model) -> Iterator[Ticket]:
        load, start = self._loads[model.name], time.monotonic()
        if load.requests >= self.settings.max_queue:
            raise _full(model, f"{self.settings.max_queue} requests")
        ticket = Ticket(model, start + self.settings.timeout, self.settings, load)
        in_flight = self.metrics.in_flight.labels(model.name)
        model.hold()
        load.requests += 1
        in_flight.inc()
        try:
            yield ticket
        finally:
            in_flight.dec()
            load.requests -= 1
            load.bytes -= ticket.bytes
            model.release()
            self.metrics.request_seconds.labels(model.name).observe(time.monotonic() - start)


def refuse_shared_memory(parameters: Any) -> None:
    if "shared_memory_region" in parameters:
        raise Refusal("the server has no shared memory: send the tensors in the request")


def _full(model: Model, limit: str) -> Refusal:
    cause = f'the queue of "{model.name}" is full, at {limit}: try again later'
    return Refusal(cause, HTTPStatus.SERVICE_UNAVAILABLE)
