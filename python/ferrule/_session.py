"""A loaded model, and the ways to run it."""

import dataclasses
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from ferrule import _arguments, _background, _core, _providers, _values
from ferrule._device import Device
from ferrule._device_tensor import DeviceTensor, is_on_card, shared, stream_handle
from ferrule._errors import Closed, InvalidArgument
from ferrule._model import ModelInfo, NodeArg, model_info
from ferrule._options import GraphOptimizationLevel, RunOptions, SessionOptions
from ferrule._providers import ProviderOptions, Providers

Self = TypeVar("Self", bound="InferenceSession")
Callback = Callable[[list[Any], Any, str], object]
Step = tuple[str, str, str, int, int]  # Node, kernel, shapes, and start and duration in ns.


class InferenceSession:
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
    ) -> None:
        """Loads a model.

        `device` is a demand: one that is not there raises DeviceUnavailable. `providers` is a
        preference: one that is not there gives a warning. `isolate` runs the model in a worker
        process, as `SessionOptions.isolate` does.
        """
        self._source: str | bytes | None = _arguments.source(path_or_bytes)  # None once closed.
        self._options = _checked_copy(sess_options)
        isolate = self._options.isolate = bool(isolate or self._options.isolate)
        notes = [
            f"SessionOptions.{name} is ignored: ferrule writes no such file"
            for name in ("enable_profiling", "optimized_model_filepath")
            if getattr(self._options, name)
        ]
        if device is None:
            asked = _providers.paired(providers or (), provider_options)
            choice = _providers.choose(asked, isolate)
            self._device = choice.device
            self._options.precision = choice.precision or self._options.precision
            notes += [f"{name} is not available: {why}" for name, why in choice.passed_over.items()]
        elif providers:
            raise InvalidArgument("expected either device or providers, got both")
        else:
            self._device = device if isinstance(device, Device) else Device(device, isolate)
        self._load()
        for note in notes + self._session.warnings():
            self._warn(note)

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
            () if run_options is None else _stop_flags(run_options),
            None if timeout is None else _arguments.seconds(timeout),
            out=None if out is None else _values.writable(out),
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
        names = () if output_names is None else _arguments.output_names(output_names)
        if outputs is None:
            outputs = dict.fromkeys(names or self._output_names)
        elif not isinstance(outputs, Mapping) or not all(isinstance(key, str) for key in outputs):
            raise InvalidArgument(f"outputs: expected tensors by name, got {outputs!r:.80}")
        return self._run(
            names,
            _arguments.feeds(input_feed),
            _stop_flags(run_options),
            None if timeout is None else _arguments.seconds(timeout),
            targets=outputs,
            stream=stream_handle(stream),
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
            future.add_done_callback(lambda done: _call_back(callback, done, user_data))
        self._start(future, output_names, input_feed, _stop_flags(run_options), timeout)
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
        flags = (abandoned, *_stop_flags(run_options))
        self._start(future, output_names, input_feed, flags, timeout)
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

    def get_modelmeta(self) -> ModelInfo:
        return model_info(self._session.info())

    def get_providers(self) -> list[str]:
        """The providers that really run the model."""
        return _providers.providers_of(self._device)

    @property
    def device(self) -> Device:
        return self._device

    @property
    def worker_pid(self) -> int | None:
        """The process that an isolated session runs in. None for any other session, for a closed
        one, and from a worker's death until a run starts the next."""
        return self._session.worker_pid()

    def trim(self) -> None:
        """Frees the working memory that is kept between runs."""
        self._session.trim()

    def close(self) -> None:
        """Frees the model. Runs in flight finish, and later ones raise Closed."""
        self._source = None
        self._session.close()

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A pickle has the model's path or bytes, and unpickling loads it again."""
        loaded = ("_session", "_input_types", "_output_names")
        state = {key: value for key, value in vars(self).items() if key not in loaded}
        if state["_source"] is None:
            raise Closed("the session is closed, so it cannot be pickled")
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._load()

    def _warn(self, note: str) -> None:
        warnings.warn(note, stacklevel=3)

    def _load(self) -> None:
        assert self._source is not None
        options = self._options
        self._session = _core.Session(
            self._source,
            self._device._device,
            threads=options.intra_op_num_threads,
            optimize=options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL,
            winograd=bool(options.winograd),
            memory_limit=options.memory_limit,
            data_folder=None if options.data_folder is None else str(options.data_folder),
            extra_outputs=options.extra_outputs,
            precision=_arguments.precision(options.precision),
            isolate=options.isolate,
            map_weights=bool(options.map_weights),
            seed=options.seed,
            flags=options._load_flags(),
            interruptible=_handles_signals(),
        )
        info = self._session.info()
        inputs = info["inputs"] + info["overridable_initializers"]
        self._input_types = {name: declared for name, declared, _ in inputs}
        self._output_names = [name for name, _, _ in info["outputs"]]
        _values.import_dtypes(declared for _, declared, _ in inputs + info["outputs"])

    def _run(
        self,
        names: Sequence[str],
        feeds: Mapping[str, Any],
        flags: Sequence[_core.Flag],
        seconds: float | None,
        steps: list[Step] | None = None,
        targets: Mapping[str, Any] | None = None,
        stream: int = 0,
        out: dict[str, _values.Array] | None = None,
    ) -> list[Any]:
        handles_signals = _handles_signals()
        if not targets and not stream:
            outputs = self._session.run(
                names, feeds, flags, seconds, handles_signals, steps, None, out
            )
            if outputs is not None:
                return self._with_own_arrays(names, outputs, out) if out else outputs

        # These keep foreign memory alive until the run has ended.
        fed = {
            name: shared(f'input "{name}"', value, stream)
            for name, value in feeds.items()
            if isinstance(name, str) and is_on_card(value)
        }
        filled = {
            name: None if value is None else shared(f'output "{name}"', value, stream)
            for name, value in (targets or {}).items()
        }
        on_card = (
            {name: tensor._tensor for name, tensor in fed.items()},
            {name: tensor._tensor if tensor else None for name, tensor in filled.items()},
            stream,
        )
        if out and (fed or filled or stream):
            raise InvalidArgument("out: beside tensors on a card, use run_on_device")
        on_host = {name: value for name, value in feeds.items() if name not in fed}
        outputs = self._session.run(
            names,
            _values.readable(on_host, self._input_types),
            flags,
            seconds,
            handles_signals,
            steps,
            on_card if fed or filled or stream else None,
            out,
        )
        if outputs is None:
            raise InvalidArgument(f"input_feed: expected names in UTF-8, got {list(feeds)!r}")
        if out:
            return self._with_own_arrays(names, outputs, out)
        return [
            (filled[name] or DeviceTensor(output, self._device)) if name in filled else output
            for name, output in zip(names or self._output_names, outputs, strict=True)
        ]

    def _with_own_arrays(
        self, names: Sequence[str], outputs: list[Any], out: Mapping[str, _values.Array]
    ) -> list[Any]:
        """The extension's arrays over that memory do not keep it alive."""
        return list(map(out.get, names or self._output_names, outputs))

    def _start(
        self,
        future: Future[list[Any]],
        output_names: Iterable[str] | None,
        input_feed: Mapping[str, Any],
        flags: Sequence[_core.Flag],
        timeout: float | None,
    ) -> None:
        names = () if output_names is None else _arguments.output_names(output_names)
        feeds = _arguments.feeds(input_feed)
        deadline = None if timeout is None else time.monotonic() + _arguments.seconds(timeout)

        def job() -> list[Any]:
            left = None if deadline is None else max(0.0, deadline - time.monotonic())
            return self._run(names, feeds, flags, left)

        _background.start(self, job, future, deadline)


def _checked_copy(options: SessionOptions | None) -> SessionOptions:
    if options is None:
        return SessionOptions()
    if not isinstance(options, SessionOptions):
        raise InvalidArgument(f"sess_options: expected ferrule.SessionOptions, got {type(options)}")
    folder, seed = options.data_folder, options.seed
    return dataclasses.replace(
        options,
        intra_op_num_threads=_arguments.whole_number(
            "intra_op_num_threads", options.intra_op_num_threads, 0, _arguments.MAX_THREADS
        ),
        memory_limit=_arguments.whole_number("memory_limit", options.memory_limit, 0, sys.maxsize),
        data_folder=None if folder is None else _arguments.path("data_folder", folder),
        extra_outputs=_arguments.tensor_names("extra_outputs", options.extra_outputs),
        seed=None if seed is None else _arguments.whole_number("seed", seed, 0, 2**64 - 1),
    )


def _handles_signals() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _stop_flags(options: RunOptions | None) -> tuple[_core.Flag, ...]:
    if options is None:
        return ()
    if not isinstance(options, RunOptions):
        raise InvalidArgument(f"run_options: expected ferrule.RunOptions, got {type(options)}")
    return (options._stop,)


def _call_back(callback: Callback, done: Future[list[Any]], user_data: Any) -> None:
    if done.cancelled():
        callback([], user_data, "the run was cancelled before it began")
    elif error := done.exception():
        callback([], user_data, str(error) or repr(error))
    else:
        callback(done.result(), user_data, "")
