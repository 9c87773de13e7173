"""One load of a model. A session that is given other providers gets another."""

import dataclasses
import sys
import threading
from typing import cast

from ferrule import _arguments, _core, _environment, _values
from ferrule._errors import InvalidArgument
from ferrule._options import GraphOptimizationLevel, Precision, SessionOptions
from ferrule._providers import Choice


class Engine:
    """The extension's session, and what runs need to know about it."""

    def __init__(self, source: str | bytes, options: SessionOptions, choice: Choice) -> None:
        self.source: str | bytes | None = source  # None once closed.
        self.device = choice.device
        self.providers = choice.providers
        options = checked_copy(options)
        self.session = _load(source, options, choice)
        self.stream = self.session.stream()

        # They now load the same again, and write no file.
        options.precision = cast(Precision, self.session.precision().name)
        options.optimized_model_filepath = ""
        self.options = options

        info = self.session.info()
        inputs = info["inputs"] + info["overridable_initializers"]
        self.input_types = {name: declared for name, declared, _ in inputs}
        self.output_types = {name: declared for name, declared, _ in info["outputs"]}
        self.output_names = [name for name, _, _ in info["outputs"]]
        _values.import_dtypes(declared for _, declared, _ in inputs + info["outputs"])


def checked_copy(options: SessionOptions | None) -> SessionOptions:
    if options is None:
        return SessionOptions()
    if not isinstance(options, SessionOptions):
        raise InvalidArgument(f"sess_options: expected ferrule.SessionOptions, got {type(options)}")
    most, folder, seed = _arguments.MAX_THREADS, options.data_folder, options.seed
    threads = _arguments.whole_number(
        "intra_op_num_threads", options.intra_op_num_threads, -most, most
    )
    return dataclasses.replace(
        options,
        intra_op_num_threads=max(threads, 0),  # Programs pass -1 for the default.
        memory_limit=_arguments.whole_number("memory_limit", options.memory_limit, 0, sys.maxsize),
        data_folder=None if folder is None else _arguments.path("data_folder", folder),
        extra_outputs=_arguments.tensor_names("extra_outputs", options.extra_outputs),
        seed=None if seed is None else _arguments.whole_number("seed", seed, 0, 2**64 - 1),
    )


def handles_signals() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def _load(source: str | bytes, options: SessionOptions, choice: Choice) -> _core.Session:
    has_own_threads = options.use_per_session_threads
    copy, precision = options.optimized_model_filepath, options.precision
    fields = {
        "threads": options.intra_op_num_threads if has_own_threads else _environment.threads(),
        "optimize": bool(
            options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL
        ),
        "winograd": bool(options.winograd),
        "memory_limit": options.memory_limit,
        "data_folder": options.data_folder or "",
        "extra_outputs": options.extra_outputs,
        "isolate": bool(options.isolate),
        "map_weights": bool(options.map_weights),
        "seed": _environment.seed() if options.seed is None else options.seed,
        "axis_sizes": options._axis_sizes,
        "denoted_sizes": options._denoted_sizes,
        "weights": options._weights,
        "data_files": options._data_files,
        "operators": [each.native for each in options._operators],
        "config": _arguments.entries(options._entries),
        "precision": None if precision is None else _arguments.precision(precision),
        "optimized_model": _arguments.path("optimized_model_filepath", copy) if copy else "",
    }
    flags = (options._load_cancelled.flag,)
    return _core.Session(source, choice.native, fields, flags, handles_signals())
