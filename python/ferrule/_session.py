"""A loaded model, and the ways to run it."""

import time
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from ferrule import _arguments, _background, _core, _log, _providers, _values
from ferrule._base_session import BaseSession, Callback, call_back
from ferrule._device import Device
from ferrule._device_tensor import stream_handle
from ferrule._engine import Engine, checked_copy
from ferrule._errors import Closed, InvalidArgument
from ferrule._model import NodeArg
from ferrule._options import RunOptions, SessionOptions
from ferrule._providers import ProviderOptions, Providers

Self = TypeVar("Self", bound="InferenceSession")

_IGNORED_KEYWORDS = {"disabled_optimizers", "read_config_from_model"}  # For ONNX Runtime's insides.


class InferenceSession(BaseSession):
    """A model compiled for a device. Every method may be called from many threads at once."""

    def __init__(
        self,
        path_or_bytes: _arguments.Model,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
        *,
        device: str | Device | None = None,
        isolate: bool = False,
        enable_fallback: bool = False,
        **kwargs: Any,
    ) -> None:
        """Loads a model.

        `device` is a demand: one that is not there raises DeviceUnavailable. `providers` is a
        preference: one that is not there gives a warning. `isolate` runs the model in a worker
        process, as `SessionOptions.isolate` does.
        """
        source, options = _arguments.source(path_or_bytes), checked_copy(sess_options)
        options.isolate = bool(isolate or options.isolate)
        for name in sorted(kwargs.keys() - _IGNORED_KEYWORDS):  # ONNX Runtime takes any.
            _log.warn(f"InferenceSession has no argument {name!r}, so it is ignored")
        if device is not None and providers:
            raise InvalidArgument("expected either device or providers, got both")
        if device is not None and not isinstance(device, Device):
            device = Device(device, options.isolate)
        self._enable_fallback = bool(enable_fallback)
        self._open(source, options, providers, provider_options, device)

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        timeout: float | None = None,
        out: Mapping[str, _values.Array] | None = None,
    ) -> list[Any]:
        """Computes the named outputs, or all of them for None or [].

        A tensor is an array, a sequence a list, a map a dict, and an optional None or its item.

        Inputs are read in place, so nobody may write to one meanwhile. After `timeout` seconds
        the run raises TimedOut at the end of its current step. An input may also lie on a CUDA
        card, as in `run_on_device`.

        `out` has arrays to write outputs to, by name. One may be an input too: a decoder's cache
        is then updated in place.
        """
        return self._run(
            () if output_names is None else _arguments.output_names(output_names),
            input_feed if type(input_feed) is dict else _arguments.feeds(input_feed),
            seconds=None if timeout is None else _arguments.seconds(timeout),
            out=None if out is None else _values.writable(out),
            options=None if run_options is None else self._checked(run_options),
        )

    def run_on_device(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        outputs: Mapping[str, Any] | None = None,
        run_options: RunOptions | None = None,
        *,
        stream: int = 0,
        timeout: float | None = None,
    ) -> list[Any]:
        """`run`, with outputs that stay on the CUDA card as DeviceTensors.

        `outputs` says which stay: for each name, where to write it, or None to have it made. By
        default all are made. An input or output on a card is a DeviceTensor, or has DLPack.

        The run starts after the work that is queued on `stream`, and has ended when it returns.
        """
        names = self._names(output_names)
        if outputs is None:
            outputs = dict.fromkeys(names or self._sess.output_names)
        elif not isinstance(outputs, Mapping) or not all(isinstance(key, str) for key in outputs):
            raise InvalidArgument(f"outputs: expected tensors by name, got {outputs!r:.80}")
        return self._run(
            names,
            _arguments.feeds(input_feed),
            seconds=None if timeout is None else _arguments.seconds(timeout),
            targets=outputs,
            stream=stream_handle(stream),
            options=self._checked(run_options),
        )

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callback | None = None,
        user_data: Any = None,
        run_options: RunOptions | None = None,
        *,
        timeout: float | None = None,
    ) -> Future[list[Any]]:
        """Starts `run` in the background. `timeout` includes the wait for a thread.

        That thread then calls `callback(outputs, user_data, "")`, or on an error
        `callback([], user_data, message)`.
        """
        future: Future[list[Any]] = Future()
        if callback is not None:
            future.add_done_callback(lambda done: call_back(callback, done, user_data))
        self._start(future, output_names, input_feed, run_options, (), timeout)
        return future

    async def arun(
        self,
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
        *,
        timeout: float | None = None,
    ) -> list[Any]:
        """`run` for asyncio. Cancelling the task stops the run."""
        import asyncio  # Here, because it takes longer to import than all of ferrule.

        future: Future[list[Any]] = Future()
        abandoned = _core.Flag()
        self._start(future, output_names, input_feed, run_options, (abandoned,), timeout)
        try:
            return await asyncio.wrap_future(future)
        finally:
            abandoned.raised = True

    def get_inputs(self) -> list[NodeArg]:
        return self.get_modelmeta().inputs

    def get_outputs(self) -> list[NodeArg]:
        return self.get_modelmeta().outputs

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The weights that a run may feed, as it does inputs."""
        return self.get_modelmeta().overridable_initializers

    @property
    def device(self) -> Device:
        return self._sess.device

    @property
    def worker_pid(self) -> int | None:
        """The process that an isolated session runs in. None for any other session, for a closed
        one, and from a worker's death until a run starts the next."""
        return self._sess.session.worker_pid()

    def trim(self) -> None:
        """Frees the working memory that is kept between runs."""
        self._sess.session.trim()

    def close(self) -> None:
        """Frees the model. Runs in flight finish, and later ones raise Closed."""
        self._sess.source = None
        self._sess.session.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the model's path or bytes, and unpickling loads it again."""
        engine = self._sess
        if engine.source is None:
            raise Closed("the session is closed, so it cannot be pickled")
        rest = {key: value for key, value in vars(self).items() if key not in ("_sess", "_profile")}
        return rest | {
            "_source": engine.source,
            "_options": engine.options,
            "_device": engine.device,
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        rest = dict(state)
        source, options, device = map(rest.pop, ("_source", "_options", "_device"))
        self._sess_options = options  # A pickle of release 0.2 has no others.
        vars(self).update(rest)
        self._sess = Engine(source, options, _providers.standing_for(device))

    def _start(
        self,
        future: Future[list[Any]],
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        options: RunOptions | None,
        flags: Sequence[_core.Flag],
        timeout: float | None,
    ) -> None:
        names = self._names(output_names)
        feeds, options = _arguments.feeds(input_feed), self._checked(options)
        deadline = None if timeout is None else time.monotonic() + _arguments.seconds(timeout)

        def job() -> list[Any]:
            left = None if deadline is None else max(0.0, deadline - time.monotonic())
            return self._run(names, feeds, flags, left, options=options)

        _background.start(self, job, future, deadline)
