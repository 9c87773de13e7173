"""ONNX Runtime's option classes, and ferrule's own fields."""

import enum
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ferrule import _arguments, _core, _providers
from ferrule._ep_devices import OrtEpDevice, OrtExecutionProviderDevicePolicy, get_ep_devices
from ferrule._errors import InvalidArgument
from ferrule._lacking import refuse
from ferrule._model import ModelInfo
from ferrule._operators import OperatorFunction, OperatorLibrary
from ferrule._ort_value import OrtValue
from ferrule._values import Array

Delegate = Callable[[list[OrtEpDevice], dict[str, str], dict[str, str], int], list[OrtEpDevice]]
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


class LoadFlag:
    """Copies of the options share it, so that it reaches their loads. A pickle has its value."""

    def __init__(self, raised: bool = False) -> None:
        self.flag = _core.Flag()
        self.flag.raised = raised

    def __reduce__(self) -> tuple[type["LoadFlag"], tuple[bool]]:
        return LoadFlag, (self.flag.raised,)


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

    enable_profiling: bool = False
    """Times each step of each run, for the file that `end_profiling` writes."""
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    """Gets a copy of the model as it came, since ferrule optimises at every load."""
    log_severity_level: int = -1
    """From 0 (verbose) to 4 (fatal). -1 means that of `set_default_logger_severity`."""
    logid: str = ""
    use_per_session_threads: bool = True
    """If false, `set_global_thread_pool_sizes` takes the place of `intra_op_num_threads`."""

    # These tune ONNX Runtime's insides. They are accepted and change nothing.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_verbosity_level: int = 0
    use_deterministic_compute: bool = False

    # Copies share these, so they are replaced and never changed.
    _entries: dict[str, str] = field(default_factory=dict, repr=False)
    _axis_sizes: dict[str, int] = field(default_factory=dict, repr=False)
    _denoted_sizes: dict[str, int] = field(default_factory=dict, repr=False)
    _weights: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)
    _data_files: dict[str, Array] = field(default_factory=dict, repr=False, compare=False)
    _operators: tuple[OperatorLibrary | OperatorFunction, ...] = field(
        default=(), repr=False, compare=False
    )
    _added: tuple[tuple[str, Mapping[str, str]], ...] = field(default=(), repr=False)
    _policy: OrtExecutionProviderDevicePolicy | Delegate | None = field(default=None, repr=False)
    _load_cancelled: LoadFlag = field(default_factory=LoadFlag, repr=False, compare=False)

    _Mistake: ClassVar[type[Exception]] = InvalidArgument

    def __setstate__(self, state: tuple[dict[str, object] | None, dict[str, object]]) -> None:
        """What an older release has pickled lacks the newer fields."""
        SessionOptions.__init__(self)
        for name, value in ((state[0] or {}) | state[1]).items():
            setattr(self, name, value)

    def add_session_config_entry(self, key: str, value: str) -> None:
        """One of ONNX Runtime's settings. Most tune its insides, and change nothing here."""
        self._entries = {**self._entries, key: value}

    def get_session_config_entry(self, key: str) -> str:
        return _entry(self, key)

    def add_free_dimension_override_by_name(self, name: str, size: int, /) -> None:
        """Fixes the size of the inputs' axes that the model calls `name`."""
        self._axis_sizes = self._axis_sizes | self._axis_size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int, /) -> None:
        """Fixes the size of the inputs' axes with a denotation, such as "DATA_BATCH"."""
        self._denoted_sizes = self._denoted_sizes | self._axis_size(denotation, size)

    def add_initializer(self, name: str, value: OrtValue | Array, /) -> None:
        """A weight to use in place of the model's. Each load reads it, and makes a copy."""
        self.add_external_initializers([name], [value])

    def add_external_initializers(
        self, names: Iterable[str], values: Iterable[OrtValue | Array], /
    ) -> None:
        wrapped = [
            each if isinstance(each, OrtValue) else OrtValue.ortvalue_from_numpy(each)
            for each in values
        ]
        self._weights = self._extended(self._weights, names, [each.numpy() for each in wrapped])

    def add_external_initializers_from_files_in_memory(
        self, names: Iterable[str], buffers: Sequence[Any], lengths: Sequence[int], /
    ) -> None:
        """The bytes of the model's files of external weights, by its names for them."""
        if len(buffers) != len(lengths):
            raise self._Mistake(f"expected {len(buffers)} lengths, got {len(lengths)}")
        files = [np.frombuffer(buffer, np.uint8) for buffer in buffers]
        for file, length in zip(files, lengths, strict=True):
            if not 0 <= length <= file.size:
                raise self._Mistake(f"expected a length from 0 to {file.size}, got {length}")
        cut = [file[:length] for file, length in zip(files, lengths, strict=True)]
        self._data_files = self._extended(self._data_files, names, cut)

    def add_provider(self, name: str, options: Mapping[str, str], /) -> None:
        """For a session that is given no providers."""
        if name not in (known := _providers.get_all_providers()):
            raise self._Mistake(f"expected one of {', '.join(known)}, got {name!r}")
        self._added += ((name, dict(options)),)

    def add_provider_for_devices(
        self, devices: Sequence[OrtEpDevice], options: Mapping[str, str], /
    ) -> None:
        for device in devices:
            self.add_provider(device.ep_name, {**device.ep_options, **options})

    def has_providers(self) -> bool:
        return bool(self._added) or self._policy is not None

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy, /) -> None:
        self._policy = OrtExecutionProviderDevicePolicy(policy)

    def set_provider_selection_policy_delegate(self, delegate: Delegate, /) -> None:
        self._policy = delegate

    def set_load_cancellation_flag(self, cancelled: bool, /) -> None:
        """While it is set, loads with these options stop."""
        self._load_cancelled.flag.raised = bool(cancelled)

    def register_custom_ops_library(self, path: str | os.PathLike[str], /) -> None:
        """Loads a library of custom operators that was written for ONNX Runtime."""
        self._operators += (OperatorLibrary(path),)

    def register_custom_op(
        self, op_type: str, function: Callable[..., Any], output_types: Iterable[DTypeLike] = ()
    ) -> None:
        """Computes the nodes of a type such as "com.example.Swish" by `function(*inputs,
        **attributes)`, which returns an array or a tuple of them.

        Without `output_types`, an output has the type that the model declares for it, or else that
        of the first input.
        """
        self._operators += (OperatorFunction(op_type, function, output_types),)

    def _axis_size(self, name: str, size: int) -> dict[str, int]:
        if not 0 <= operator.index(size) < 2**63:
            raise self._Mistake(f'axis "{name}": expected a size of 0 or more, got {size}')
        return dict.fromkeys(_arguments.tensor_names("the axis", [name]), operator.index(size))

    def _extended(
        self, arrays: dict[str, Array], names: Iterable[str], added: list[Array]
    ) -> dict[str, Array]:
        names = _arguments.tensor_names("names", names)
        if len(names) != len(added):
            raise self._Mistake(f"expected a name for each of {len(added)}, got {len(names)}")
        arrays = arrays.copy()
        for name, array in zip(names, added, strict=True):
            if name in arrays:
                raise self._Mistake(f"the options have {name!r} already")
            arrays[name] = array
        return arrays

    def _preference(self, model: str | bytes) -> tuple[_providers.Providers, int]:
        """The providers, or else the selection policy, of a session that is given none."""
        policy = self._policy
        if self._added or policy is None:
            return self._added, 0
        if not callable(policy):
            return (), int(policy)
        devices = get_ep_devices()
        chosen = policy(devices, ModelInfo.read(model).custom_metadata_map, {}, len(devices))
        return [(device.ep_name, device.ep_options) for device in chosen], 0


class RunOptions:
    """A way to stop runs. Any number of them, on any threads, may share one."""

    __slots__ = (
        "_entries",
        "_stop",
        "_trims",
        "log_severity_level",
        "log_verbosity_level",
        "logid",
        "only_execute_path_to_fetches",
    )

    _Mistake: ClassVar[type[Exception]] = InvalidArgument

    def __init__(self) -> None:
        self._stop = _core.Flag()
        self._entries: dict[str, str] = {}
        self._trims = False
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

    def add_run_config_entry(self, key: str, value: str, /) -> None:
        self._entries[key] = value
        self._trims = _core.trims_after_run(_arguments.entries(self._entries))

    def get_run_config_entry(self, key: str, /) -> str:
        return _entry(self, key)

    def add_active_adapter(self, adapter: object, /) -> NoReturn:
        refuse("LoRA adapters")


def _entry(options: SessionOptions | RunOptions, key: str) -> str:
    if key not in options._entries:
        raise options._Mistake(f"the options have no entry {key!r}")
    return options._entries[key]
