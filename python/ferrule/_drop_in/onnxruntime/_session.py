"""ferrule's session, with ONNX Runtime's exceptions and private attributes."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

import ferrule
from ferrule import _arguments, _background
from ferrule._base_session import BaseSession, Callback, call_back
from ferrule._binding import IOBinding
from ferrule._options import RunOptions
from ferrule._ort_value import OrtValue
from ferrule._providers import Choice, ProviderOptions, Providers

from . import _errors
from ._options import SessionOptions

Feeds = Mapping[str, Any]


class NodeArg:
    """An input or output, as the model declares it."""

    def __init__(self, declared: ferrule.NodeArg) -> None:
        self.name = declared.name
        self.type = declared.type
        self._shape = declared.shape

    @property
    def shape(self) -> list[int | str | None]:
        """A copy, since programs write their batch size into it."""
        return self._shape.copy()

    def __repr__(self) -> str:
        return f"NodeArg(name={self.name!r}, type={self.type!r}, shape={self._shape})"


class InferenceSession(BaseSession):
    """Any number of threads may run it at once.

    It lacks ferrule's own members, such as `device`, since subclasses use those names.
    """

    # Programs filter this warning by ONNX Runtime's first words.
    _MISSING_PROVIDER = "Specified provider '{}' is not in available provider names: {}"
    _LOGS_WARNINGS = True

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
        options = copy.copy(sess_options or SessionOptions())
        self._open(_absolute(model), options, providers, provider_options)
        self._profiling_start_time_ns = BaseSession.get_profiling_start_time_ns(self)

        info = BaseSession.get_modelmeta(self)
        self._inputs_meta = list(map(NodeArg, info.inputs))
        self._outputs_meta = list(map(NodeArg, info.outputs))
        self._overridable_initializers = list(map(NodeArg, info.overridable_initializers))

    def run(
        self,
        output_names: Iterable[str] | None,
        input_feed: Feeds,
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        return self._compute(self._names(output_names), input_feed, run_options)

    def run_async(
        self,
        output_names: Iterable[str] | None,
        input_feed: Feeds,
        callback: Callback,
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Another thread calls `callback(outputs, user_data, error)`; `error` is "" on success."""
        self._require_inputs(input_feed)
        names, feeds = self._names(output_names), _given(input_feed)
        future: Future[list[Any]] = Future()
        future.add_done_callback(lambda done: call_back(callback, done, user_data))
        options = self._checked(run_options)
        _background.start(self, lambda: self._run(names, feeds, options=options), future)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        try:
            super().run_with_iobinding(iobinding, run_options)
        except ferrule.Error as error:
            raise RuntimeError(f"Error in execution: {error}") from None

    def get_inputs(self) -> list[NodeArg]:
        return self._inputs_meta

    def get_outputs(self) -> list[NodeArg]:
        return self._outputs_meta

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._overridable_initializers

    def _load(
        self,
        source: str | bytes,
        providers: Providers | None,
        provider_options: Sequence[ProviderOptions] | None,
        device: ferrule.Device | None,
    ) -> None:
        try:
            super()._load(source, providers, provider_options, device)
        except ferrule.Error as error:
            raise _errors.translated_for_load(error, source) from None
        self._providers = list(self._sess.providers)
        self._provider_options = self._sess.providers

    def _choose(
        self,
        source: str | bytes,
        providers: Providers | None,
        provider_options: Sequence[ProviderOptions] | None,
    ) -> Choice:
        try:
            return super()._choose(source, providers, provider_options)
        except ferrule.InvalidArgument as error:
            raise ValueError(str(error)) from None

    def _names(self, output_names: Iterable[str] | None) -> list[str]:
        try:
            return _arguments.output_names(output_names) if output_names else []
        except ferrule.InvalidArgument as error:
            raise TypeError(str(error)) from None

    def _checked(self, options: RunOptions | None) -> RunOptions | None:
        if options is None or isinstance(options, RunOptions):
            return options
        raise TypeError(f"run_options: expected RunOptions, got {type(options)}")

    def _compute(self, names: Sequence[str], feeds: Feeds, options: RunOptions | None) -> list[Any]:
        try:
            return self._run(names, _given(feeds), options=self._checked(options))
        except ferrule.Error as error:
            failure = _errors.translated(error)
        self._require_inputs(feeds)
        raise failure

    def _require_inputs(self, feeds: Feeds) -> None:
        required = (each.name for each in self._inputs_meta if not each.type.startswith("optional"))
        if missing := [name for name in required if name not in feeds]:
            raise ValueError(f"Required inputs ({missing}) are missing; got {list(feeds)}")


def _absolute(model: str | bytes) -> str | bytes:
    try:
        return _arguments.source(model)
    except ferrule.InvalidArgument as error:
        raise _errors.translated(error) from None


def _given(feeds: Feeds) -> dict[str, Any]:
    """As in ONNX Runtime, None is as if the name were not there."""
    return {
        name: value._content if isinstance(value, OrtValue) else value
        for name, value in feeds.items()
        if value is not None
    }
