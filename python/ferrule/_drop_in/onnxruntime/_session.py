"""ONNX Runtime's session, over ferrule's."""

import copy
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

import ferrule
from ferrule import _arguments, _background
from ferrule._providers import ProviderOptions, Providers
from ferrule._session import Step, _call_back

from . import _errors, _loading, _log
from ._binding import IOBinding
from ._devices import HOST_MEMORY, OrtMemoryInfo
from ._options import RunOptions, SessionOptions
from ._profile import Profile
from ._value import ElementType, OrtValue

Feeds = Mapping[str, Any]


class NodeArg:
    """An input or output, as the model declares it."""

    def __init__(self, declared: ferrule.NodeArg, axis_sizes: Mapping[str, int]) -> None:
        self.name = declared.name
        self.type = declared.type
        self._shape = [
            axis_sizes.get(axis, axis) if isinstance(axis, str) else axis for axis in declared.shape
        ]

    @property
    def shape(self) -> list[int | str | None]:
        """A copy, since programs write their batch size into it."""
        return self._shape.copy()

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"


class InferenceSession:
    """Any number of threads may run it at once.

    Some programs read ONNX Runtime's private attributes, so those keep their names here.
    """

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | bytes | os.PathLike):
            raise TypeError(f"expected a model's path or bytes, got {type(path_or_bytes)}")
        if not isinstance(sess_options, SessionOptions | None):
            raise TypeError(f"sess_options: expected SessionOptions, got {type(sess_options)}")
        model = path_or_bytes if isinstance(path_or_bytes, bytes) else os.fsdecode(path_or_bytes)
        self._model_path = model if isinstance(model, str) else None
        self._model_bytes = model if isinstance(model, bytes) else None
        self._enable_fallback = int(kwargs.get("enable_fallback", 1)) == 1

        options = sess_options or SessionOptions()
        self._sess_options = copy.copy(options)
        started = time.time_ns()
        self._load_engine(model, options, providers, provider_options)
        profiled = options.enable_profiling
        self._profile = Profile(options.profile_file_prefix, started) if profiled else None
        self._profiling_start_time_ns = started if profiled else 0

        info, sizes = self._sess.get_modelmeta(), options._axis_sizes
        self._inputs_meta = [NodeArg(each, sizes) for each in info.inputs]
        self._outputs_meta = [NodeArg(each, sizes) for each in info.outputs]
        self._overridable_initializers = [
            NodeArg(each, sizes) for each in info.overridable_initializers
        ]
        self._overridden_axes = [
            (each.name, position, sizes[axis])
            for each in info.inputs
            for position, axis in enumerate(each.shape)
            if isinstance(axis, str) and axis in sizes
        ]

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Feeds,
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        try:
            return self._compute(_names(output_names), input_feed, run_options)
        except ferrule.Error as error:
            failure = _errors.translated(error)
        self._require_inputs(input_feed)
        raise failure

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Feeds,
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`; `error` is "" on success."""
        self._require_inputs(input_feed)
        names, feeds = _names(output_names), dict(input_feed)
        future: Future[list[Any]] = Future()
        future.add_done_callback(lambda done: _call_back(callback, done, user_data))
        _background.start(self, lambda: self._compute(names, feeds, run_options), future)

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = _names(output_names) or [each.name for each in self._outputs_meta]
        outputs = InferenceSession.run(self, names, input_dict_ort_values, run_options)
        return list(map(self._wrapped, names, outputs))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("the IOBinding belongs to another session")
        try:
            iobinding._run(run_options)
        except ferrule.Error as error:
            raise RuntimeError(f"Error in execution: {error}") from None

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def get_modelmeta(self) -> ferrule.ModelInfo:
        return self._sess.get_modelmeta()

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [HOST_MEMORY] * len(self._inputs_meta)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [HOST_MEMORY] * len(self._outputs_meta)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The providers that really run the model."""
        return self._providers

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return self._provider_options

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
    ) -> None:
        """Loads the model again. Runs in flight finish where they are."""
        assert self._sess._source is not None
        self._load_engine(self._sess._source, self._sess_options, providers, provider_options)

    def enable_fallback(self) -> None:
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def end_profiling(self) -> str:
        """Saves the profile and returns the file's name, or "" if there is none."""
        profile, self._profile = self._profile, None
        return profile.end() if profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profiling_start_time_ns

    def get_tuning_results(self) -> list[dict[str, Any]]:
        return []

    def set_tuning_results(self, results: object, *, error_on_invalid: bool = False) -> None:
        """They choose among ONNX Runtime's kernels."""
        if error_on_invalid:
            _errors.refuse("use for tuning results")

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """They are for providers that ferrule lacks."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """ferrule's graphs hold none of the caller's memory."""

    def _load_engine(
        self,
        model: str | bytes,
        options: SessionOptions,
        providers: Providers | None,
        provider_options: Sequence[ProviderOptions] | None,
    ) -> None:
        engine = _loading.load(model, options, providers, provider_options, self._enable_fallback)
        self._stream = _compute_stream(next(iter(engine.providers.values())))
        self._sess = engine
        self._providers = list(engine.providers)
        self._provider_options = engine.providers

    def _compute(
        self,
        names: list[str],
        input_feed: Feeds,
        options: RunOptions | None,
        on_card: Mapping[str, Any] | None = None,
        out: dict[str, Any] | None = None,
    ) -> list[Any]:
        """Every way to run comes here. Raises ferrule's errors."""
        if options is not None and not isinstance(options, RunOptions):
            raise TypeError(f"run_options: expected RunOptions, got {type(options)}")
        feeds = {
            name: value._content if isinstance(value, OrtValue) else value
            for name, value in input_feed.items()
            if value is not None
        }
        if self._overridden_axes:
            self._check_overridden_axes(feeds)
        engine, flags = self._sess, (options._stop,) if options else ()
        if profile := self._profile:
            start = profile.now()
            steps: list[Step] = []
            outputs = engine._run(names, feeds, flags, None, steps, on_card, self._stream, out)
            profile.add_run(start, steps, self._providers[0])
        else:
            outputs = engine._run(names, feeds, flags, None, None, on_card, self._stream, out)
        if _log.shows(_log.VERBOSE, engine._options.log_severity_level):
            engine.log(_log.VERBOSE, f"a run has ended on {engine.device.name}")
        if options and options._entries.get("memory.enable_memory_arena_shrinkage"):
            engine.trim()
        return outputs

    def _check_overridden_axes(self, feeds: Feeds) -> None:
        for name, position, size in self._overridden_axes:
            shape = np.shape(feeds.get(name, 0))
            if position < len(shape) and shape[position] != size:
                raise ferrule.InvalidArgument(
                    f'input "{name}": expected the overridden size {size} on axis {position}, '
                    f"got {list(shape)}"
                )

    def _require_inputs(self, feeds: Feeds) -> None:
        required = (each.name for each in self._inputs_meta if not each.type.startswith("optional"))
        if missing := [name for name in required if name not in feeds]:
            raise ValueError(f"Required inputs ({missing}) are missing; got {list(feeds)}")

    def _wrapped(self, name: str, output: object) -> OrtValue:
        declared = next(each.type for each in self._outputs_meta if each.name == name)
        if declared.startswith("optional("):
            declared = declared.removeprefix("optional(").removesuffix(")")
        return OrtValue(output, declared)


def _compute_stream(settings: Mapping[str, str]) -> int:
    """The stream whose work a run waits for before it reads its inputs."""
    text = settings.get("user_compute_stream", "0")
    if not text.isdecimal() or int(text) >= 2**64:
        raise ValueError(f"user_compute_stream: expected a stream's handle, got {text!r}")
    return int(text)


def _names(output_names: Iterable[str] | None) -> list[str]:
    try:
        return _arguments.output_names(output_names) if output_names else []
    except ferrule.InvalidArgument as error:
        raise TypeError(str(error)) from None
