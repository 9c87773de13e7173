"""Sizes, types, the logger, and what ferrule refuses."""

import enum
import math
import operator
import os
import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import ml_dtypes
import numpy as np

from ferrule._errors import Error

T = TypeVar("T")

_VERSIONS = {"7": "7.2.1", "8": "8.6.1", "10": "10.0.1"}
_major = os.environ.get("NV_TENSORRT_MAJOR") or "10"
if _major not in _VERSIONS:
    raise ImportError(f"NV_TENSORRT_MAJOR: expected 7, 8 or 10, got {_major!r}")
VERSION = _VERSIONS[_major]
IS_10 = _major == "10"

NO_LAYERS = "ferrule takes whole ONNX models, and has no layers: change the model"
NO_PLUGINS = "ferrule has no plug-ins: export the model with ONNX's own operators"
NO_CALIBRATORS = "ferrule does not calibrate: quantise the ONNX model first"


class Refused(AttributeError, NotImplementedError):
    """A part of TensorRT that ferrule lacks. To `hasattr`, it is not there."""

    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name}: {reason}")


class Enum(enum.IntEnum):
    """Programs compare the text of TensorRT's members, and take each for true."""

    def __str__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __format__(self, format_spec: str) -> str:
        return format(str(self), format_spec)

    def __bool__(self) -> bool:
        return True


class DataType(Enum):
    FLOAT = 0
    HALF = 1
    INT8 = 2
    INT32 = 3
    BOOL = 4
    UINT8 = 5
    FP8 = 6
    BF16 = 7
    INT64 = 8

    @property
    def itemsize(self) -> int:
        return np.dtype(nptype(self)).itemsize


_NUMPY_TYPES: list[type] = [np.float32, np.float16, np.int8, np.int32, np.bool_, np.uint8]
_NUMPY_TYPES += [ml_dtypes.float8_e4m3fn, ml_dtypes.bfloat16, np.int64]


def nptype(trt_type: DataType) -> type:
    return _NUMPY_TYPES[trt_type]


def shown_type(number: int, has_int64: Callable[[], bool] = lambda: IS_10) -> DataType:
    return DataType.INT32 if number == DataType.INT64 and not has_int64() else DataType(number)


def volume(iterable: Iterable[int]) -> int:
    return math.prod(iterable)


class Dims(list[int]):
    """Sizes that can be assigned to, and otherwise act as a tuple. -1 is an open one. So is an
    unknown rank, which a program must not take for a scalar."""

    MAX_DIMS = 8

    def __init__(self, shape: Iterable[int] | None = ()) -> None:
        super().__init__(map(operator.index, (-1,) if shape is None else shape))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __getitem__(self, index: Any) -> Any:
        return tuple(self)[index]

    def __repr__(self) -> str:
        return repr(tuple(self))


class _DimsOfARank(Dims):
    def __init__(self, *sizes: Any) -> None:
        super().__init__(sizes[0] if len(sizes) == 1 else sizes)


class Dims2(_DimsOfARank): ...


class Dims3(_DimsOfARank): ...


class Dims4(_DimsOfARank): ...


class ILogger:
    class Severity(Enum):
        INTERNAL_ERROR = 0
        ERROR = 1
        WARNING = 2
        INFO = 3
        VERBOSE = 4

    INTERNAL_ERROR, ERROR, WARNING, INFO, VERBOSE = Severity

    def log(self, severity: Severity, msg: str) -> None:
        raise NotImplementedError


class Logger(ILogger):
    def __init__(self, min_severity: ILogger.Severity = ILogger.Severity.WARNING) -> None:
        self.min_severity = min_severity

    def log(self, severity: ILogger.Severity, msg: str) -> None:
        if severity <= self.min_severity:
            print(f"[ferrule {ILogger.Severity(severity).name.lower()}] {msg}", file=sys.stderr)


def logged(logger: ILogger, call: Callable[..., T], *arguments: object) -> T | None:
    """As in TensorRT, a call that fails tells the logger, and raises nothing."""
    try:
        return call(*arguments)
    except Error as error:
        logger.log(ILogger.Severity.ERROR, str(error))
        return None


def succeeds(logger: ILogger, call: Callable[..., object], *arguments: object) -> bool:
    return logged(logger, lambda: [call(*arguments)]) is not None


class Object:
    """Programs use these in `with`. Each keeps what it needs alive, so its end changes nothing."""

    def __enter__(self: T) -> T:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


class IHostMemory(bytes, Object):
    dtype = DataType.INT8

    @property
    def nbytes(self) -> int:
        return len(self)

    def __repr__(self) -> str:
        return f"<IHostMemory of {len(self)} bytes>"

    __str__ = __repr__


def as_bytes(buffer: Any) -> bytes:
    return buffer if isinstance(buffer, bytes) else bytes(memoryview(buffer))
