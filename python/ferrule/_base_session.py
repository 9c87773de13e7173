"""ONNX Runtime's session, as ferrule's own and the stand-in's both have it."""

import copy
import os
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from ferrule import _arguments, _core, _log, _providers, _values
from ferrule._binding import IOBinding
from ferrule._device import Device
from ferrule._device_tensor import DeviceTensor, is_on_card, shared
from ferrule._engine import Engine, handles_signals
from ferrule._ep_devices import HOST_MEMORY, OrtMemoryInfo
from ferrule._errors import Closed, InvalidArgument
from ferrule._lacking import refuse
from ferrule._model import ModelInfo, model_info, type_text
from ferrule._options import RunOptions, SessionOptions
from ferrule._ort_value import ElementType, OrtValue, contents
from ferrule._providers import Choice, ProviderOptions, Providers, ProviderTable

Callback = Callable[[list[Any], Any, str], object]
Step = tuple[str, str, str, int, int]  # Node, kernel, shapes, and start and duration in ns.


class BaseSession:
    """Some programs read ONNX Runtime's private attributes, so those keep their names here."""

    _MISSING_PROVIDER = "{} is not available: {}"
    _LOGS_WARNINGS = False  # Whether a load's warnings go to standard error, and not to `warnings`.

    _sess: Engine
    _enable_fallback = False
    _profile: _core.Profile | None = None

    def run_with_ort_values(
        self,
        output_names: Iterable[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = self._names(output_names) or self._sess.output_names
        outputs = self._compute(names, input_dict_ort_values, run_options)
        return list(map(self._wrapped, names, outputs))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if iobinding._session is not self:
            raise ValueError("the IOBinding belongs to another session")
        iobinding._run(self._checked(run_options))

    def create_ortvalue_from_shape_and_type(
        self,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str,
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        return OrtValue.ortvalue_from_shape_and_type(shape, element_type, device_type, device_id)

    def get_modelmeta(self) -> ModelInfo:
        return model_info(self._sess.session.info())

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [HOST_MEMORY] * len(self.get_modelmeta().inputs)

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [HOST_MEMORY] * len(self._sess.output_names)

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_providers(self) -> list[str]:
        """The providers that really run the model."""
        return list(self._sess.providers)

    def get_provider_options(self) -> ProviderTable:
        return copy.deepcopy(self._sess.providers)

    def set_providers(
        self,
        providers: Providers | None = None,
        provider_options: Sequence[ProviderOptions] | None = None,
    ) -> None:
        """Loads the model again. Runs in flight finish where they are."""
        if self._sess.source is None:
            raise Closed("the session is closed")
        self._load(self._sess.source, providers, provider_options, None)

    def enable_fallback(self) -> None:
        """Malformed providers then give a warning and the CPU, and no error."""
        self._enable_fallback = True

    def disable_fallback(self) -> None:
        self._enable_fallback = False

    def end_profiling(self) -> str:
        """Saves the profile and returns the file's name, or "" if there is none."""
        return self._profile.end() if self._profile else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start() if self._profile else 0

    def get_tuning_results(self) -> list[dict[str, Any]]:
        return []

    def set_tuning_results(self, results: object, *, error_on_invalid: bool = False) -> None:
        """They choose among ONNX Runtime's kernels."""
        if error_on_invalid:
            refuse("use for tuning results")

    def set_ep_dynamic_options(self, options: Mapping[str, str]) -> None:
        """They are for providers that ferrule lacks."""

    def release_captured_graph(self, graph_annotation_id: int = 0) -> None:
        """ferrule's graphs hold none of the caller's memory."""

    def _open(
        self,
        source: str | bytes,
        options: SessionOptions,
        providers: Providers | None,
        provider_options: Sequence[ProviderOptions] | None,
        device: Device | None = None,
    ) -> None:
        """The first load. `options` are the session's own from now on."""
        self._sess_options = options
        if options.enable_profiling:
            self._profile = _core.Profile(os.fsdecode(options.profile_file_prefix))
        self._load(source, providers, provider_options, device)
        if self._profile:
            self._profile.add_load()
            weakref.finalize(self, self._profile.end)

    def _load(
        self,
        source: str | bytes,
        providers: Providers | None,
        provider_options: Sequence[ProviderOptions] | None,
        device: Device | None,
    ) -> None:
        if device is not None:
            choice = _providers.standing_for(device)
        else:
            choice = self._choose(source, providers, provider_options)
        for name, cause in choice.native.missing():
            _log.warn(self._MISSING_PROVIDER.format(name, cause))
        self._sess = engine = Engine(source, self._sess_options, choice)
        for is_warning, message in engine.session.log():
            warns = is_warning and not self._LOGS_WARNINGS
            _log.write(_log.WARNING if is_warning else _log.INFO, message, engine.options, warns)

    def _choose(
        self,
        source: str | bytes,
        providers: Providers | None,
        provider_options: Sequence[ProviderOptions] | None,
    ) -> Choice:
        options, policy = self._sess_options, 0
        if not providers:
            (providers, policy), provider_options = options._preference(source), None
        try:
            asked = _providers.paired(providers, provider_options)
            return _providers.choose(asked, policy, bool(options.isolate))
        except InvalidArgument as error:
            if not self._enable_fallback:
                raise
            _log.warn(f"{error}; falling back to {_providers.CPU}")
            return _providers.choose({}, 0, bool(options.isolate))

    def _names(self, output_names: Iterable[str] | None) -> list[str]:
        return [] if output_names is None else _arguments.output_names(output_names)

    def _checked(self, options: RunOptions | None) -> RunOptions | None:
        if options is None or isinstance(options, RunOptions):
            return options
        raise InvalidArgument(f"run_options: expected ferrule.RunOptions, got {type(options)}")

    def _compute(
        self, names: Sequence[str], feeds: Mapping[str, Any], options: RunOptions | None
    ) -> list[Any]:
        return self._run(names, contents(_arguments.feeds(feeds)), options=self._checked(options))

    def _run(
        self,
        names: Sequence[str],
        feeds: Mapping[str, Any],
        flags: Sequence[_core.Flag] = (),
        seconds: float | None = None,
        steps: list[Step] | None = None,
        targets: Mapping[str, Any] | None = None,
        stream: int = 0,
        out: dict[str, _values.Array] | None = None,
        options: RunOptions | None = None,
    ) -> list[Any]:
        """Every way to run comes here."""
        engine, profile, interruptible = self._sess, self._profile, handles_signals()
        if options is not None:
            flags = (*flags, options._stop)
        if not stream and not out:
            stream = engine.stream

        outputs = None
        if not targets and not stream:
            outputs = engine.session.run(
                names, feeds, flags, seconds, interruptible, steps, None, out, profile
            )
        if outputs is None:
            card = _OnCard(contents(feeds), targets or {}, stream)
            if out and card.io:
                raise InvalidArgument("out: beside tensors on a card, use run_on_device")
            readable = _values.readable(card.others, engine.input_types)
            outputs = engine.session.run(
                names, readable, flags, seconds, interruptible, steps, card.io, out, profile
            )
            if outputs is None:
                raise InvalidArgument(f"input_feed: expected names in UTF-8, got {list(feeds)!r}")
            outputs = card.results(names or engine.output_names, outputs, engine.device)
        if out:  # The extension's arrays over that memory do not keep it alive.
            outputs = list(map(out.get, names or engine.output_names, outputs))

        if _log.shows(_log.VERBOSE, engine.options.log_severity_level):
            _log.write(_log.VERBOSE, f"a run has ended on {engine.device.name}", engine.options)
        if options is not None and options._trims:
            engine.session.trim()
        return outputs

    def _wrapped(self, name: str, output: object) -> OrtValue:
        declared = self._sess.output_types[name]
        if declared.name == "optional":
            declared = declared.item
        return OrtValue(output, type_text(declared))


class _OnCard:
    """A run's tensors on a card. It keeps foreign memory alive until the run has ended."""

    def __init__(self, feeds: Mapping[str, Any], targets: Mapping[str, Any], stream: int) -> None:
        self._fed = {
            name: shared(f'input "{name}"', value, stream)
            for name, value in feeds.items()
            if isinstance(name, str) and is_on_card(value)
        }
        self._filled = {
            name: None if value is None else shared(f'output "{name}"', value, stream)
            for name, value in targets.items()
        }
        self.others = {name: value for name, value in feeds.items() if name not in self._fed}
        io = (
            {name: tensor._tensor for name, tensor in self._fed.items()},
            {name: tensor._tensor if tensor else None for name, tensor in self._filled.items()},
            stream,
        )
        self.io = io if any(io) else None

    def results(self, names: Sequence[str], outputs: list[Any], device: Device) -> list[Any]:
        return [
            (self._filled[name] or DeviceTensor(output, device)) if name in self._filled else output
            for name, output in zip(names, outputs, strict=True)
        ]


def call_back(callback: Callback, done: Future[list[Any]], user_data: Any) -> None:
    if done.cancelled():
        callback([], user_data, "the run was cancelled before it began")
    elif error := done.exception():
        callback([], user_data, str(error) or repr(error))
    else:
        callback(done.result(), user_data, "")
