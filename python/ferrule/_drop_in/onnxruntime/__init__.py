"""ONNX Runtime's inference API, run by ferrule.

This is `onnxruntime` only under `ferrule exec`, or after `ferrule.install_as_onnxruntime()`.
"""
# ruff: noqa: F401

import pkgutil

import ferrule
from ferrule import ExecutionMode, ExecutionOrder, GraphOptimizationLevel, get_available_providers
from ferrule import ModelInfo as ModelMetadata
from ferrule._binding import IOBinding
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
from ferrule._ort_value import OrtValue, copy_tensors
from ferrule._providers import get_all_providers, get_device

from ._options import RunOptions, SessionOptions
from ._session import InferenceSession, NodeArg

__version__ = get_version_string()
ferrule_version = ferrule.__version__  # The real package has no such name.
SessionIOBinding = IOBinding

# The real package's tools, such as `quantization`, are plain Python over this API. If it is
# installed they can be imported, and they too run on ferrule: its engine is in its own `capi`.
__path__ = pkgutil.extend_path(__path__, __name__)

from . import capi  # noqa: E402
