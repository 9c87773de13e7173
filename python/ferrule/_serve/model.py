"""One loaded version of a model."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import psutil

from ferrule._device import Device
from ferrule._serve import batching
from ferrule._serve.jobs import Queue
from ferrule._serve.messages import Message, messages
from ferrule._serve.metrics import Metrics, ModelMetrics
from ferrule._serve.refusal import Refusal, log, quoted
from ferrule._serve.scheduler import Scheduler
from ferrule._serve.settings import Settings
from ferrule._serve.signature import Labels, Signature
from ferrule._session import InferenceSession
from ferrule._values import Array

PLATFORM = "onnxruntime_onnx"  # Clients take this for the model's format.

_MOST_RUNS = 16


def default_memory_limit() -> int:
    """A small request can ask for any amount, and the system would answer by killing the server."""
    return int(psutil.virtual_memory().total) // 2


@dataclass(frozen=True)
class Wanted:
    """An output that a request asks for."""

    name: str
    classes: int = 0
    """If not 0, it gets this many of the best classes in place of the scores."""


class Model:
    """It may be made on any thread. Then it belongs to the event loop, and it owns the session."""

    def __init__(
        self,
        name: str,
        session: InferenceSession,
        settings: Settings,
        metrics: Metrics,
        version: int = 1,
        config: Message | None = None,
        labels: Labels | None = None,
    ) -> None:
        self.name, self.version = name, str(version)
        self._config = config = config or messages.Config()
        info = session.get_modelmeta()
        self._metadata = info.custom_metadata_map
        self.signature = Signature(info, config, labels or {})
        for arg in self.signature.left_out:
            log.warning('"%s" is served without "%s", which is a %s', name, arg.name, arg.type)

        rows, delay = config.max_batch_size or settings.max_batch, settings.batch_delay
        if config.HasField("dynamic_batching"):
            delay = min(
                config.dynamic_batching.max_queue_delay_microseconds / 1e6, settings.timeout / 2
            )
        else:
            rows = min(rows, settings.max_batch)
        if rows > 1 and (obstacle := batching.obstacle(info)):
            log.warning('"%s" runs each request alone: %s', name, obstacle)
            rows = 1
        self._max_batch_size = config.max_batch_size or (rows if rows > 1 else 0)

        threads = settings.concurrency or _concurrency(session.device, is_batched=rows > 1)
        queue = Queue(rows, delay)
        self._scheduler = Scheduler(name, session, queue, threads, ModelMetrics(metrics, name))
        self._holders = 1

    def hold(self) -> None:
        """Keeps it loaded until a `release`. Whoever made it holds it already."""
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        if self._holders == 0:
            self._scheduler.close()

    async def infer(
        self, inputs: Iterable[tuple[str, Array]], wanted: Sequence[Wanted], deadline: float
    ) -> dict[str, Array]:
        """With nothing `wanted`, it gives all the outputs."""
        signature = self.signature
        feeds = signature.feeds(inputs)
        classes: dict[str, int] = {}
        for each in wanted or map(Wanted, signature.outputs):
            if each.name in classes:
                raise Refusal(f"output {quoted(each.name)} is asked for twice")
            if each.classes < 0:
                raise Refusal(f"output {quoted(each.name)}: expected a number of classes from 0")
            classes[signature.output(each.name).name] = each.classes
        if not classes:
            raise Refusal("the model has no output of a type that the protocol has")
        arrays = await self._scheduler.run(feeds, list(classes), deadline, joins=True)

        outputs = {}
        for (name, count), array in zip(classes.items(), arrays, strict=True):
            if array is not None:  # An optional output may be empty.
                port = signature.outputs[name]
                array = port.to_client(array)
                outputs[name] = signature.classes(port, array, count) if count else array
        return outputs

    async def run(self, feeds: Mapping[str, Any], deadline: float) -> list[Any]:
        """All the outputs, for whatever `InferenceSession.run` takes. It joins no batch."""
        return await self._scheduler.run(feeds, (), deadline, joins=False)

    def config(self) -> dict[str, Any]:
        """As Triton's configuration. ultralytics reads the parameter "metadata" as a literal."""
        parameters = {"metadata": repr(self._metadata)} if self._metadata else {}
        parameters |= {key: value.string_value for key, value in self._config.parameters.items()}
        return {
            "name": self.name,
            "platform": PLATFORM,
            "backend": "ferrule",
            "max_batch_size": self._max_batch_size,
            **self.signature.config(has_batch_axis=self._max_batch_size > 0),
            "parameters": {key: {"string_value": text} for key, text in parameters.items()},
        }


def _concurrency(device: Device, is_batched: bool) -> int:
    """Two runs keep a device busy. More serve small models on many cores, but thin the batches."""
    if is_batched or device.name != "cpu":
        return 2
    return min(max(device._threads or os.cpu_count() or 1, 2), _MOST_RUNS)
