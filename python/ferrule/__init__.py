"""A thread-safe ONNX inference engine, with ONNX Runtime's Python interface."""

import atexit as _atexit
import os as _os
import sys

if sys.platform == "win32":
    # Only for this import, since the engine's folder also has the stand-in for ONNX Runtime.
    with _os.add_dll_directory(_os.path.join(_os.path.dirname(__file__), "lib", "ferrule")):
        from ferrule import _core

from ferrule import _core
from ferrule._compare import Comparison, compare
from ferrule._detector import Detection, Detector
from ferrule._device import Device
from ferrule._device_tensor import DeviceTensor, pinned_empty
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
from ferrule._model import ModelInfo, NodeArg, supported_operators
from ferrule._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ferrule._plans import BuildError, BuildProblem, Plan
from ferrule._providers import get_available_providers
from ferrule._session import InferenceSession

__version__: str = _core.version()

# GPUs close before their drivers' exit handlers if the exiting thread has called the engine. The
# main thread may not have, if another one imported this.
_atexit.register(_core.Device.open, "reference")

__all__ = [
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
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidArgument",
    "InvalidModel",
    "ModelInfo",
    "NodeArg",
    "NotFound",
    "OutOfMemory",
    "Plan",
    "RunOptions",
    "SessionOptions",
    "TimedOut",
    "Unsupported",
    "WorkerCrashed",
    "compare",
    "get_available_providers",
    "install_as_onnxruntime",
    "pinned_empty",
    "supported_operators",
]

# Tracebacks and pickles then show the public name, which outlives any private module.
for _name in __all__:
    globals()[_name].__module__ = __name__
