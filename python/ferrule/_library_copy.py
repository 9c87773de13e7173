"""A library of operators, in a process that has the real ONNX Runtime too.

A library keeps one engine's table of calls in a global, and crashes when it passes the other
engine's objects to that table. So ferrule loads a copy, which has globals of its own.
"""

import contextlib
import functools
import os
import struct
import sys

from ferrule import _core
from ferrule._errors import Error


def is_needed() -> bool:
    module = sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state")
    is_real = str(getattr(module, "__file__", "")).endswith(".so")  # The stand-in's is Python.
    return is_real and sys.platform == "linux"


@functools.cache
def load(path: str) -> _core.Operators | None:
    """None if the copy does not load: the library itself then gives the error, if there is one."""
    import ctypes  # Here, because these two are slow to import and seldom needed.
    import tempfile

    with contextlib.suppress(OSError, Error, struct.error), tempfile.TemporaryDirectory() as folder:
        ctypes.CDLL(path)  # It checks the file, and brings the libraries that lie beside it.
        copy = os.path.join(folder, os.path.basename(path))
        with open(path, "rb") as source, open(copy, "wb") as target:
            target.write(_without_unique_symbols(bytearray(source.read())))
        return _core.Operators.of_library(copy, path)
    return None


def _without_unique_symbols(elf: bytearray) -> bytearray:
    """GCC marks the globals of headers as unique, so that even copies share them."""
    dynamic_symbols, unique, weak = 11, 10, 2
    first, step, count = struct.unpack_from("=40xQ10xHH", elf)
    for section in range(count):
        kind, start, size = struct.unpack_from("=4xI16xQQ", elf, first + section * step)
        if kind == dynamic_symbols:
            for info in range(start + 4, start + size, 24):
                if elf[info] >> 4 == unique:
                    elf[info] = weak << 4 | elf[info] & 0xF
    return elf
