"""Runs models on Ray: in Ray Data's `map_batches`, behind Ray Serve, or in your own actors."""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from ferrule import _arguments
from ferrule._device import Device
from ferrule._errors import InvalidArgument
from ferrule._model import ModelInfo
from ferrule._options import SessionOptions
from ferrule._serve.settings import Settings
from ferrule._session import InferenceSession
from ferrule._values import Array

try:
    import ray
    from ray import serve
    from ray._private import auto_init_hook, services

    from ferrule import _ray_local
    from ferrule._ray_replica import Replica
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"ferrule.ray needs Ray and the server's libraries, and {error.name} is missing: "
        'install ferrule with its extra, as in `pip install ".[ray]"`',
        name=error.name,
    ) from error

__all__ = ["Predictor", "deployment", "init", "load", "put"]

Model: TypeAlias = "ray.ObjectRef[bytes] | str | os.PathLike[str]"
"""What `put` returned, or a path that every node can read."""


def init(address: str | None = None, **options: Any) -> None:
    """As `ray.init`, but a Ray that it starts keeps to this machine.

    It joins a cluster that `address` or RAY_ADDRESS names, or that `ray start` began here.
    """
    named = address or services.get_ray_address_from_environment(None, options.get("_temp_dir"))
    if named in (None, "local"):
        _ray_local.start(**options)
    else:
        ray.init(address, **options)


def _connect() -> None:
    """Comes before Ray's own start on demand."""
    with auto_init_hook.auto_init_lock:
        if not ray.is_initialized():
            init()


def put(path_or_bytes: _arguments.Model) -> "ray.ObjectRef[bytes]":
    """Copies a model's file to the object store, where it stays only while this process lives."""
    source = _arguments.source(path_or_bytes)
    ModelInfo.read(source)  # A bad file fails here, and not in every actor.
    _connect()
    return ray.put(source if isinstance(source, bytes) else Path(source).read_bytes())


def load(
    model: Model, sess_options: SessionOptions | None = None, *, device: str | None = None
) -> InferenceSession:
    """A session for the calling actor, with a thread for each CPU that Ray gave it.

    If Ray gave it a GPU, the default device is "cuda": Ray hides the other cards from CUDA.
    """
    if not ray.is_initialized() or ray.get_runtime_context().get_actor_id() is None:
        raise InvalidArgument(
            "expected to load the model in a Ray actor, and this is none: "
            "give Ray the class, as in map_batches(Predictor, fn_constructor_args=[model])"
        )
    given = ray.get_runtime_context().get_assigned_resources()
    if device is None:
        device = "cuda" if given.get("GPU") else "cpu"
    threads = max(1, int(given.get("CPU", 0)))
    return InferenceSession(
        ray.get(model) if isinstance(model, ray.ObjectRef) else model,
        sess_options,
        device=Device.cpu(threads) if device == "cpu" else device,
    )


class Predictor:
    """For `map_batches`: replaces the columns named as the model's inputs with its outputs."""

    def __init__(
        self,
        model: Model,
        sess_options: SessionOptions | None = None,
        *,
        device: str | None = None,
        outputs: Iterable[str] | None = None,
    ) -> None:
        self.session = load(model, sess_options, device=device)
        inputs = self.session.get_inputs()
        self._inputs = [arg.name for arg in inputs]
        chosen = [] if outputs is None else _arguments.output_names(outputs)
        self._outputs = chosen or [arg.name for arg in self.session.get_outputs()]
        sizes = (arg.shape[0] for arg in inputs if arg.shape)
        self._fixed_rows = next((size for size in sizes if isinstance(size, int)), None)

    def __call__(self, batch: Mapping[str, Array]) -> dict[str, Array]:
        if missing := [name for name in self._inputs if name not in batch]:
            raise InvalidArgument(f"expected columns for the inputs {missing}, got {list(batch)}")
        result = {name: column for name, column in batch.items() if name not in self._inputs}
        if taken := [name for name in self._outputs if name in result]:
            raise InvalidArgument(f"the outputs {taken} would replace columns of the same names")
        rows = len(next(iter(batch.values())))
        step = self._fixed_rows or rows
        parts = [self._run(batch, start, step) for start in range(0, rows, step)]
        for name, *pieces in zip(self._outputs, *parts, strict=True):
            result[name] = np.concatenate(pieces)[:rows]
        return result

    def _run(self, batch: Mapping[str, Array], start: int, rows: int) -> list[Any]:
        """Where the batch ends too soon, its last row is repeated."""
        chosen = np.arange(start, start + rows)
        feeds = {name: np.take(batch[name], chosen, axis=0, mode="clip") for name in self._inputs}
        outputs = self.session.run(self._outputs, feeds)
        for name, output in zip(self._outputs, outputs, strict=True):
            if np.shape(output)[:1] != (rows,):
                raise InvalidArgument(
                    f'output "{name}": expected {rows} rows, as in the inputs, got the shape '
                    f"{list(np.shape(output))}; `outputs` can leave it out"
                )
        return outputs


def deployment(
    model: Model,
    sess_options: SessionOptions | None = None,
    *,
    device: str | None = None,
    model_name: str | None = None,
    max_batch: int = Settings.max_batch,
    batch_delay: float = Settings.batch_delay,
    concurrency: int = Settings.concurrency,
    max_queue: int = Settings.max_queue,
    timeout: float = Settings.timeout,
    max_request_bytes: int = Settings.max_request_bytes,
    allow_host: Iterable[str] = (),
    **options: Any,
) -> "serve.Application":
    """An application for `serve.run`, with the handlers and the flags of `ferrule serve`.

    At its other paths, POST takes a JSON object of inputs by name and answers with the outputs, and
    GET describes both. `options` are those of `serve.deployment`.
    """
    if model_name is None:
        model_name = Path(model).stem if isinstance(model, str | os.PathLike) else "model"
    if not isinstance(model_name, str) or not model_name or "/" in model_name:
        raise InvalidArgument(f'model_name: expected a name with no "/", got {model_name!r:.80}')
    hosts = [name.lower() for name in _arguments.tensor_names("allow_host", allow_host)]
    settings = Settings(
        max_batch=max_batch,
        batch_delay=batch_delay,
        concurrency=concurrency,
        max_queue=options.get("max_ongoing_requests", max_queue),
        timeout=_arguments.seconds(timeout),
        max_request_bytes=max_request_bytes,
    )
    defaults = {
        "name": "ferrule",
        "max_ongoing_requests": max_queue,  # Only requests that are in a replica can form a batch.
        "max_queued_requests": max_queue,
        "graceful_shutdown_timeout_s": 2 * timeout,  # For a request, and then for its answer.
    }
    replicas: Any = serve.deployment(**defaults | options)(serve.ingress()(Replica))
    _connect()
    opener = functools.partial(load, model, device=device)
    return replicas.bind(model_name, opener, sess_options or SessionOptions(), settings, hosts)
