"""TensorRT's Python interface, for ONNX models. Under `ferrule exec` this is `import tensorrt`."""

import sys as _sys
from typing import NoReturn as _NoReturn

from ferrule.tensorrt import _common
from ferrule.tensorrt._builder import (
    Builder,
    BuilderFlag,
    DeviceType,
    HardwareCompatibilityLevel,
    IBuilderConfig,
    IInt8Calibrator,
    IInt8EntropyCalibrator,
    IInt8EntropyCalibrator2,
    IInt8MinMaxCalibrator,
    IOptimizationProfile,
    ITimingCache,
    MemoryPoolType,
    PreviewFeature,
    ProfilingVerbosity,
    TacticSource,
)
from ferrule.tensorrt._common import (
    DataType,
    Dims,
    Dims2,
    Dims3,
    Dims4,
    IHostMemory,
    ILogger,
    Logger,
    nptype,
    volume,
)
from ferrule.tensorrt._network import (
    ErrorCode,
    INetworkDefinition,
    ITensor,
    NetworkDefinitionCreationFlag,
    OnnxParser,
    OnnxParserFlag,
    ParserError,
)
from ferrule.tensorrt._runtime import (
    ExecutionContextAllocationStrategy,
    ICudaEngine,
    IExecutionContext,
    IOutputAllocator,
    Runtime,
    TensorFormat,
    TensorIOMode,
    TensorLocation,
)

__version__ = _common.VERSION
tensorrt = _sys.modules[__name__]  # Annotations often say `trt.tensorrt.ICudaEngine`.

float32, float16, int8, int32, bool, uint8, fp8, bfloat16, int64 = DataType


def init_libnvinfer_plugins(logger: object, namespace: str) -> object:
    """Most programs call this whether or not their model has a plug-in."""
    return True


def __getattr__(name: str) -> _NoReturn:
    if "plugin" in name.lower():
        raise _common.Refused(name, _common.NO_PLUGINS)
    if name.endswith(("Layer", "LayerType", "Operation", "Weights")):
        raise _common.Refused(name, _common.NO_LAYERS)
    raise AttributeError(f"ferrule's stand-in for TensorRT has no attribute {name!r}")


__all__ = [
    "Builder",
    "BuilderFlag",
    "DataType",
    "DeviceType",
    "Dims",
    "Dims2",
    "Dims3",
    "Dims4",
    "ErrorCode",
    "ExecutionContextAllocationStrategy",
    "HardwareCompatibilityLevel",
    "IBuilderConfig",
    "ICudaEngine",
    "IExecutionContext",
    "IHostMemory",
    "IInt8Calibrator",
    "IInt8EntropyCalibrator",
    "IInt8EntropyCalibrator2",
    "IInt8MinMaxCalibrator",
    "ILogger",
    "INetworkDefinition",
    "IOptimizationProfile",
    "IOutputAllocator",
    "ITensor",
    "ITimingCache",
    "Logger",
    "MemoryPoolType",
    "NetworkDefinitionCreationFlag",
    "OnnxParser",
    "OnnxParserFlag",
    "ParserError",
    "PreviewFeature",
    "ProfilingVerbosity",
    "Runtime",
    "TacticSource",
    "TensorFormat",
    "TensorIOMode",
    "TensorLocation",
    "bfloat16",
    "float16",
    "float32",
    "fp8",
    "init_libnvinfer_plugins",
    "int8",
    "int32",
    "int64",
    "nptype",
    "uint8",
    "volume",
]
