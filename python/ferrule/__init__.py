"""A thread-safe ONNX inference engine, with ONNX Runtime's Python interface."""

import atexit as _atexit
import os as _os
import sys
from typing import TYPE_CHECKING

if sys.platform == "win32":
    # Only for this import, since the engine's folder also has the stand-in for ONNX Runtime.
    with _os.add_dll_directory(_os.path.join(_os.path.dirname(__file__), "lib", "ferrule")):
        from ferrule import _core

from ferrule import _core
from ferrule._binding import IOBinding
from ferrule._detection import Detection, RotatedBox
from ferrule._detector import Detector
from ferrule._device import Device
from ferrule._device_tensor import DeviceTensor, pinned_empty
from ferrule._environment import (
    OrtArenaCfg,
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_build_info,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    set_global_thread_pool_sizes,
    set_seed,
)
from ferrule._ep_devices import (
    OrtAllocatorType,
    OrtDevice,
    OrtEpDevice,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemType,
    get_ep_devices,
)
from ferrule._errors import (
    Cancelled,
    Closed,
    DeviceUnavailable,
    Error,
    InvalidArgument,
    InvalidModel,
    NotFound,
    OutOfMemory,
    TimedOut,
    Unsupported,
    WorkerCrashed,
)
from ferrule._install import install_as_onnxruntime
from ferrule._lacking import (
    AdapterFormat,
    LoraAdapter,
    ModelCompiler,
    OrtCompileApiFlags,
    OrtSparseFormat,
    OrtSyncStream,
    SparseTensor,
    register_execution_provider_library,
    unregister_execution_provider_library,
)
from ferrule._log import (
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
)
from ferrule._model import ModelInfo, NodeArg, supported_operators
from ferrule._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ferrule._ort_value import OrtValue, copy_tensors
from ferrule._plans import BuildError, BuildProblem, Plan
from ferrule._providers import get_all_providers, get_available_providers, get_device
from ferrule._session import InferenceSession
from ferrule._video import Frame, Video

__version__: str = _core.version()

# ONNX Runtime's other names for these.
ModelMetadata = ModelInfo
SessionIOBinding = IOBinding

# GPUs close before their drivers' exit handlers if the exiting thread has called the engine. The
# main thread may not have, if another one imported this.
_atexit.register(_core.Device.open, "reference")

__all__ = [
    "AdapterFormat",
    "BuildError",
    "BuildProblem",
    "Cancelled",
    "Closed",
    "Comparison",
    "Detection",
    "Detector",
    "Device",
    "DeviceTensor",
    "DeviceUnavailable",
    "Error",
    "ExecutionMode",
    "ExecutionOrder",
    "Frame",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "LoraAdapter",
    "ModelCompiler",
    "ModelInfo",
    "NodeArg",
    "NotFound",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtCompileApiFlags",
    "OrtDevice",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtSparseFormat",
    "OrtSyncStream",
    "OrtValue",
    "OutOfMemory",
    "Plan",
    "RotatedBox",
    "RunOptions",
    "SessionOptions",
    "SparseTensor",
    "TimedOut",
    "Unsupported",
    "Video",
    "WorkerCrashed",
    "compare",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "install_as_onnxruntime",
    "pinned_empty",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
    "supported_operators",
    "unregister_execution_provider_library",
]

# Tracebacks and pickles then show the public name, which outlives any private module.
for _name in globals().keys() & __all__:
    globals()[_name].__module__ = __name__

if TYPE_CHECKING:
    from ferrule._compare import Comparison, compare
else:

    def __getattr__(name: str) -> object:
        """`compare` is imported when it is first used, since most programs have no use for it."""
        if name not in ("Comparison", "compare"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from ferrule import _compare

        return getattr(_compare, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
