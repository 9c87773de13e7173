"""ONNX Runtime's option classes, and ferrule's own fields."""

import enum
import os
from dataclasses import dataclass, field
from typing import Literal

from ferrule import _core
from ferrule._errors import InvalidArgument

Precision = Literal["float32", "tf32", "float16", "fast"]


class GraphOptimizationLevel(enum.IntEnum):
    """ORT_DISABLE_ALL runs every node as the model has it. All the others optimise fully."""

    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, kw_only=True)
class SessionOptions:
    """How to load a model. A session takes a copy, so later changes do not reach it."""

    intra_op_num_threads: int = 0
    """The most threads that one run uses, the caller's included. 0 means all the device has."""
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    winograd: bool = True
    """Allows faster convolutions, which round differently and spread a NaN to its neighbours."""
    memory_limit: int = 0
    """The most bytes of working memory for all runs together, weights apart. 0 means no limit."""
    data_folder: str | os.PathLike[str] | None = None
    """Where external weights are. By default that is the model file's folder."""
    extra_outputs: list[str] = field(default_factory=list)
    """Tensors inside the model to make outputs too, by name. They follow the model's own."""
    precision: Precision = "float32"
    """What the factors of convolutions, matrix products and attention may be rounded to. "fast" is
    the quickest 16-bit arithmetic that the device has. "tf32" and "float16" are for GPUs."""
    isolate: bool = False
    """Runs the model in a worker process, so that a driver's crash there is an error here."""
    map_weights: bool = False
    """Maps the weights of a plan file, so that processes share one copy. The file may then be
    replaced or deleted, but not written to, while the session lives."""
    seed: int | None = None
    """For the random operators that the model gives no seed. Without it, the system seeds them."""

    # These ask for a file that ferrule does not write, so setting one gives a warning.
    enable_profiling: bool = False
    optimized_model_filepath: str = ""

    # These tune ONNX Runtime's insides. They are accepted and change nothing.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _entries: dict[str, str] = field(default_factory=dict, repr=False)

    def __setstate__(self, state: tuple[dict[str, object] | None, dict[str, object]]) -> None:
        """What an older release has pickled lacks the newer fields."""
        SessionOptions.__init__(self)
        for name, value in ((state[0] or {}) | state[1]).items():
            setattr(self, name, value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Keeps one of ONNX Runtime's settings. It changes nothing."""
        self._entries = {**self._entries, key: value}  # A new one, since copies share the old.

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise InvalidArgument(f"the options have no entry {key!r}")
        return self._entries[key]

    def _load_flags(self) -> tuple[_core.Flag, ...]:
        """What another thread may raise to stop a load."""
        return ()


class RunOptions:
    """A way to stop runs. Any number of them, on any threads, may share one."""

    __slots__ = (
        "_stop",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    def __init__(self) -> None:
        self._stop = _core.Flag()
        # ONNX Runtime's other fields are accepted and change nothing.
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False

    @property
    def terminate(self) -> bool:
        """While true, runs with these options raise Cancelled before their next step."""
        return self._stop.raised

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.raised = bool(value)
