"""Loads a model as ONNX Runtime's arguments ask."""

import dataclasses
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import cast

import ferrule
from ferrule import _arguments, _core, _providers
from ferrule._options import Precision

from . import _environment, _errors, _log
from ._options import SessionOptions, providers_in

ProviderTable = dict[str, dict[str, str]]

_USERS_FRAME = 5  # Above the function that warns, `load`, and two methods of the session.
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
# A tensor's `external_data` entry, with the key "location", as ONNX encodes it.
_EXTERNAL_WEIGHT = re.compile(rb"\x6a.{1,2}\x0a\x08location\x12", re.DOTALL)


class Engine(ferrule.InferenceSession):
    """ferrule's session. What it notices in a model goes to the log."""

    providers: ProviderTable
    """Those of the ones asked for that run it, and the CPU."""

    def log(self, severity: int, message: str) -> None:
        _log.write(severity, message, self._options.logid, self._options.log_severity_level)

    def _warn(self, note: str) -> None:
        self.log(_log.WARNING, note)


def load(
    model: str | bytes,
    options: SessionOptions,
    providers: _providers.Providers | None,
    provider_options: Sequence[_providers.ProviderOptions] | None,
    may_fall_back: bool,
) -> Engine:
    try:
        asked = providers or providers_in(options, model)
        settings = provider_options if providers else None
        choice, running = _choose(asked, settings, may_fall_back, options.isolate)
        if len(running) == 1 and options._entries.get("session.disable_cpu_ep_fallback") == "1":
            raise ferrule.Error("session.disable_cpu_ep_fallback is set, and no GPU is in use")
        engine = Engine(model, _own_options(options, choice), device=choice.device)
    except ferrule.Cancelled as error:
        raise _errors.status(_errors.ModelLoadCanceled, error) from None
    except ferrule.InvalidModel as error:
        raise _errors.status(_kind_of_refusal(model), error) from None
    except ferrule.Error as error:
        raise _errors.translated(error) from None

    engine.providers = running
    name = model if isinstance(model, str) else f"a model of {len(model)} bytes"
    where = choice.device.description
    how = ", at precision fast" if engine._options.precision == "fast" else ""
    engine.log(_log.INFO, f"ferrule {ferrule.__version__} runs {name} on {where}{how}")
    for denotation in options._denotations:
        engine.log(_log.WARNING, f"the axes denoted {denotation} stay dynamic: override by name")
    if options.optimized_model_filepath:
        _save_copy(model, options)
    return engine


def _choose(
    providers: _providers.Providers,
    options: Sequence[_providers.ProviderOptions] | None,
    may_fall_back: bool,
    isolate: bool,
) -> tuple[_providers.Choice, ProviderTable]:
    try:
        asked = _providers.paired(providers, options)
        choice = _providers.choose(asked, isolate)
    except ferrule.InvalidArgument as error:
        if not may_fall_back:
            raise ValueError(str(error)) from None
        warnings.warn(f"{error}; falling back to {_providers.CPU}", stacklevel=_USERS_FRAME)
        asked, choice = {}, _providers.choose({})

    for name, cause in choice.passed_over.items():
        # Programs filter this warning by ONNX Runtime's first words.
        message = f"Specified provider '{name}' is not in available provider names: {cause}"
        warnings.warn(message, stacklevel=_USERS_FRAME)
    kind = _providers.kind_of(choice.device.name)
    running = {
        name: settings
        for name, settings in asked.items()
        if _providers.KINDS.get(name) == kind and name not in choice.passed_over
    }
    return choice, running | {_providers.CPU: {}}


def _own_options(options: SessionOptions, choice: _providers.Choice) -> SessionOptions:
    shared = not options.use_per_session_threads
    threads = _environment.global_threads() if shared else options.intra_op_num_threads
    by_default = _default_precision(choice.device)
    return dataclasses.replace(
        options,
        intra_op_num_threads=max(threads, 0),
        precision=choice.precision or options.precision or by_default,
        data_folder=options._entries.get(_DATA_FOLDER, options.data_folder),
        seed=_environment.global_seed() if options.seed is None else options.seed,
        enable_profiling=False,
        optimized_model_filepath="",
    )


def _default_precision(device: ferrule.Device) -> Precision:
    if name := os.environ.get("FERRULE_PRECISION"):
        return cast(Precision, _arguments.precision(name, "FERRULE_PRECISION").name)
    return "tf32" if _providers.kind_of(device.name) == "cuda" else "float32"


def _kind_of_refusal(model: str | bytes) -> type[Exception]:
    if os.name == "nt" and isinstance(model, str) and Path(model).is_dir():
        return _errors.Fail  # There a folder cannot even be opened.
    try:
        ferrule.ModelInfo.read(model)
    except ferrule.Error:
        return _errors.InvalidProtobuf
    return _errors.InvalidGraph


def _save_copy(model: str | bytes, options: SessionOptions) -> None:
    """Programs load the optimised file next time. ferrule optimises at every load, so the model
    itself serves as well."""
    target = Path(options.optimized_model_filepath).absolute()
    content = Path(model).read_bytes() if isinstance(model, str) else model
    beside = isinstance(model, str) and Path(model).absolute().parent == target.parent
    default_format = "ORT" if target.suffix.lower() == ".ort" else "ONNX"
    if options._entries.get("session.save_model_format", default_format) == "ORT":
        obstacle = "ferrule does not write the .ort format"
    elif not beside and _EXTERNAL_WEIGHT.search(content):
        obstacle = "a model with external weights can be saved only in its own folder"
    else:
        folder = options._entries.get(_DATA_FOLDER, options.data_folder) or ""
        try:
            sources = _core.model_files(model, str(folder)) if isinstance(model, str) else []
            if not (sources and os.path.exists(target) and target.samefile(sources[0])):
                _core.write_file(content, str(target), replace=True, sources=sources)
        except ferrule.Error as error:
            raise _errors.status(_errors.Fail, error) from None
        return
    warnings.warn(f"{target} is not written: {obstacle}", stacklevel=_USERS_FRAME)
