"""ONNX Runtime as a shared library, through its C interface. Only a worker may import this: it
shares the library's fate, and its end frees what is never released here."""

import ctypes
import os
import sys
import weakref
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from ferrule._compare.feeds import dtype_of
from ferrule._compare.graph import ELEMENT_NUMBERS, ELEMENTS, Values
from ferrule._compare.worker import DATA_FOLDER, Settings

# Each function's place in the table, which never changes.
_SLOTS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "DisableTelemetryEvents": 6,
    "CreateSession": 7,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "SetSessionGraphOptimizationLevel": 23,
    "SetIntraOpNumThreads": 24,
    "RegisterCustomOpsLibrary": 29,
    "SessionGetOutputCount": 31,
    "SessionGetOutputName": 37,
    "CreateTensorAsOrtValue": 48,
    "GetTensorMutableData": 51,
    "FillStringTensor": 52,
    "GetStringTensorDataLength": 53,
    "GetStringTensorContent": 54,
    "GetTensorElementType": 60,
    "GetDimensionsCount": 61,
    "GetDimensions": 62,
    "GetTensorTypeAndShape": 65,
    "GetValueType": 67,
    "GetAllocatorWithDefaultOptions": 78,
    "GetValue": 80,
    "GetValueCount": 81,
    "CreateValue": 82,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
    "ReleaseTensorTypeAndShapeInfo": 99,
    "AddSessionConfigEntry": 130,
    "HasValue": 192,
    "GetBuildInfoString": 254,
}
_API_VERSION = 15
_WARNINGS = 2
_TENSOR, _SEQUENCE, _MAP = 1, 2, 3
# Not on Windows, where the system has a library of that name that is not the user's.
_USUAL_NAMES = {
    "linux": ["libonnxruntime.so", "libonnxruntime.so.1"],
    "darwin": ["libonnxruntime.dylib"],
}.get(sys.platform, [])


class StandIn(Exception):
    """The library is ferrule's own."""


def find(settings: Settings) -> "OrtLibrary | None":
    """The one that the settings name, or else that Rust's `ort` or the loader would take."""
    if settings.library:
        return OrtLibrary(settings.library, settings)
    for name in filter(None, [os.environ.get("ORT_DYLIB_PATH"), *_USUAL_NAMES]):
        try:
            return OrtLibrary(name, settings)
        except (OSError, StandIn):
            continue
    return None


class OrtLibrary:
    def __init__(self, path: str, settings: Settings) -> None:
        self._settings = settings
        entry = ctypes.CDLL(path).OrtGetApiBase
        entry.restype = ctypes.POINTER(c_void_p)
        get_api, get_version = entry()[:2]
        version = ctypes.CFUNCTYPE(c_char_p)(get_version)().decode()
        self._table = ctypes.CFUNCTYPE(ctypes.POINTER(c_void_p), c_int)(get_api)(_API_VERSION)
        if not self._table:
            raise ValueError(
                f"{path} is version {version}; the oldest that works is 1.{_API_VERSION}"
            )
        if ctypes.string_at(self._invoke("GetBuildInfoString")).startswith(b"ferrule"):
            raise StandIn(f"{path} is ferrule's stand-in")
        self._env = self._get("CreateEnv", _WARNINGS, b"compare")
        self._call("DisableTelemetryEvents", self._env)
        self._allocator = self._get("GetAllocatorWithDefaultOptions")
        self.description = f"ONNX Runtime {version} on the CPU, from {path}"

    def load(self, model: str | bytes, folder: str | None, optimize: bool) -> "Session":
        options = self._get("CreateSessionOptions")
        self._call("SetIntraOpNumThreads", options, self._settings.options.intra_op_num_threads)
        if not optimize:
            self._call("SetSessionGraphOptimizationLevel", options, 0)
        for library in self._settings.custom_ops:
            self._get("RegisterCustomOpsLibrary", options, os.fsencode(library))
        if isinstance(model, str):
            path = model if sys.platform == "win32" else os.fsencode(model)
            return Session(self, self._get("CreateSession", self._env, path, options))
        if folder:
            self._call("AddSessionConfigEntry", options, DATA_FOLDER.encode(), os.fsencode(folder))
        size = c_size_t(len(model))
        return Session(self, self._get("CreateSessionFromArray", self._env, model, size, options))

    def run(self, session: c_void_p, names: list[str] | None, feeds: Values) -> list[Any]:
        outputs = [name.encode() for name in names] if names else self._output_names(session)
        values = [self._to_value(each) for each in feeds.values() if each is not None]
        inputs = [name.encode() for name, each in feeds.items() if each is not None]
        results = (c_void_p * len(outputs))()
        try:
            fed = (_array(c_char_p, inputs), _array(c_void_p, values), c_size_t(len(inputs)))
            asked = (_array(c_char_p, outputs), c_size_t(len(outputs)), results)
            self._call("Run", session, None, *fed, *asked)
            return [self._take(c_void_p(each)) for each in results]
        finally:
            for value in values:
                self.release("Value", value)

    def release(self, kind: str, handle: c_void_p) -> None:
        self._invoke(f"Release{kind}", handle)

    def _invoke(self, function: str, *arguments: Any) -> c_void_p:
        return c_void_p(ctypes.CFUNCTYPE(c_void_p)(self._table[_SLOTS[function]])(*arguments))

    def _call(self, function: str, *arguments: Any) -> None:
        if status := self._invoke(function, *arguments):
            message = ctypes.string_at(self._invoke("GetErrorMessage", status))
            raise RuntimeError(message.decode(errors="replace"))

    def _get(self, function: str, *arguments: Any, kind: Any = c_void_p) -> Any:
        """For a function whose last parameter takes its result."""
        result = kind()
        self._call(function, *arguments, ctypes.byref(result))
        return result if kind is c_void_p else result.value

    def _output_names(self, session: c_void_p) -> list[bytes]:
        count = self._get("SessionGetOutputCount", session, kind=c_size_t)
        return [
            self._get("SessionGetOutputName", session, c_size_t(i), self._allocator, kind=c_char_p)
            for i in range(count)
        ]

    def _to_value(self, given: Any) -> Any:
        if isinstance(given, dict | list):
            items = given
            if isinstance(given, dict):
                numbers = np.array([*given.values()])
                items = [
                    np.array([*given]),
                    numbers.astype("f") if numbers.dtype == "d" else numbers,
                ]
            parts = [self._to_value(each) for each in items]
            kind = _MAP if isinstance(given, dict) else _SEQUENCE
            value = self._get("CreateValue", _array(c_void_p, parts), c_size_t(len(parts)), kind)
            for part in parts:
                self.release("Value", part)
            return value
        array = np.asarray(given, order="C")
        is_text = array.dtype.kind in "OUS"
        element = ELEMENT_NUMBERS["object" if is_text else array.dtype.name]
        shape = (_array(c_int64, array.shape), c_size_t(array.ndim))
        value = self._get("CreateTensorAsOrtValue", self._allocator, *shape, element)
        if is_text:
            texts = [each if isinstance(each, bytes) else str(each).encode() for each in array.flat]
            self._call("FillStringTensor", value, _array(c_char_p, texts), c_size_t(len(texts)))
        elif array.size:
            ctypes.memmove(
                self._get("GetTensorMutableData", value), array.ctypes.data, array.nbytes
            )
        return value

    def _take(self, value: c_void_p) -> Any:
        """Copies it, and releases it."""
        try:
            if not value or not self._get("HasValue", value, kind=c_int):
                return None
            kind = self._get("GetValueType", value, kind=c_int)
            if kind == _TENSOR:
                return self._tensor(value)
            count = self._get("GetValueCount", value, kind=c_size_t)
            items = [
                self._take(self._get("GetValue", value, i, self._allocator)) for i in range(count)
            ]
            return (
                dict(zip(*(each.tolist() for each in items), strict=True))
                if kind == _MAP
                else items
            )
        finally:
            self.release("Value", value)

    def _tensor(self, value: c_void_p) -> Any:
        info = self._get("GetTensorTypeAndShape", value)
        element = ELEMENTS[self._get("GetTensorElementType", info, kind=c_int)]
        shape = (c_int64 * self._get("GetDimensionsCount", info, kind=c_size_t))()
        self._call("GetDimensions", info, shape, c_size_t(len(shape)))
        self.release("TensorTypeAndShapeInfo", info)
        if element in ("int4", "uint4"):
            raise TypeError(f"an output of {element} cannot be read")
        array = np.empty(shape[:], dtype_of(element))
        if array.size and element == "object":
            size = self._get("GetStringTensorDataLength", value, kind=c_size_t)
            text, starts = ctypes.create_string_buffer(size + 1), (c_size_t * array.size)()
            self._call(
                "GetStringTensorContent", value, text, c_size_t(size), starts, c_size_t(array.size)
            )
            data, ends = text.raw, [*starts[1:], size]
            array.reshape(-1)[:] = [
                data[a:b].decode(errors="surrogateescape")
                for a, b in zip(starts, ends, strict=True)
            ]
        elif array.size:
            ctypes.memmove(
                array.ctypes.data, self._get("GetTensorMutableData", value), array.nbytes
            )
        return array


class Session:
    def __init__(self, library: OrtLibrary, handle: c_void_p) -> None:
        self._library, self._handle = library, handle
        weakref.finalize(self, library.release, "Session", handle)

    def run(self, names: list[str] | None, feeds: Values) -> list[Any]:
        return self._library.run(self._handle, names, feeds)


def _array(kind: Any, items: Any) -> Any:
    return (kind * len(items))(*items)
