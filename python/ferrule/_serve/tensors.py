"""The protocol's tensors: its datatypes, and its two encodings."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ferrule._model import element_text
from ferrule._serve.refusal import Refusal, quoted
from ferrule._values import Array

DTYPES: dict[str, np.dtype[Any]] = {  # In the order of Triton's enum.
    "BOOL": np.dtype(bool),
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BYTES": np.dtype(object),
    "BF16": np.dtype(ml_dtypes.bfloat16),
}
_DATATYPES = {dtype: datatype for datatype, dtype in DTYPES.items()}
_DECLARED = {
    f"tensor({'string' if datatype == 'BYTES' else element_text(dtype.name)})": datatype
    for datatype, dtype in DTYPES.items()
}
_PYTHON_TYPES: dict[str, set[type]] = {"BYTES": {str, bytes}, "BOOL": {bool, int}}
_MOST_AXES = 32
_LENGTH = struct.Struct("<I")


def datatype_of(array: Array) -> str:
    return _DATATYPES[array.dtype]


def datatype_for(declared: str) -> str | None:
    """For a type such as "tensor(float)". None if the protocol cannot carry it."""
    return _DECLARED.get(declared)


def config_name(datatype: str) -> str:
    """As a model's configuration spells it."""
    return "TYPE_STRING" if datatype == "BYTES" else f"TYPE_{datatype}"


def is_float(array: Array) -> bool:
    return datatype_of(array).startswith(("FP", "BF"))


@dataclass(frozen=True)
class Input:
    """What a request says of an input. The methods decode its data."""

    name: str
    datatype: str
    shape: Sequence[int]

    def __post_init__(self) -> None:
        if self.datatype not in DTYPES:
            known = ", ".join(DTYPES)
            raise self.refusal(f"expected a datatype among {known}, got {quoted(self.datatype)}")
        if len(self.shape) > _MOST_AXES:
            raise self.refusal(f"expected at most {_MOST_AXES} axes, got {len(self.shape)}")
        if not all(type(size) is int and size >= 0 for size in self.shape):
            raise self.refusal("expected a shape of whole numbers from 0")
        if math.prod(filter(None, self.shape)) >= 2**59:
            raise self.refusal("the shape is too large")

    def refusal(self, cause: str) -> Refusal:
        return Refusal(f"input {quoted(self.name)}: {cause}")

    def from_bytes(self, data: bytes | memoryview) -> Array:
        """Numbers are read in place."""
        if self.datatype == "BYTES":
            return self._shaped(np.array(self._strings(data), object))
        dtype = DTYPES[self.datatype]
        if len(data) != (size := math.prod(self.shape) * dtype.itemsize):
            raise self.refusal(f"expected {size} bytes for {self._described()}, got {len(data)}")
        if self.datatype == "BOOL":
            return self._shaped(np.frombuffer(data, np.uint8) != 0)
        return self._shaped(np.frombuffer(data, dtype))

    def from_list(self, data: list[Any]) -> Array:
        """`data` is flat, or nested as the shape is."""
        try:
            values = np.array(data, object)
        except ValueError:
            raise self.refusal("the data's lists differ in length, or nest too deep") from None
        if values.ndim > 1 and values.shape != tuple(self.shape):
            raise self.refusal(f"the data are nested as {list(values.shape)}, and not as the shape")
        values = values.reshape(-1)
        allowed = _PYTHON_TYPES.get(self.datatype, {int, float})
        if strangers := sorted(kind.__name__ for kind in set(map(type, values)) - allowed):
            raise self.refusal(f"expected {self.datatype} values, got a {strangers[0]} among them")
        return self._shaped(values if self.datatype == "BYTES" else self._numbers(values))

    def _numbers(self, values: Array) -> Array:
        try:
            with np.errstate(all="ignore"):
                if self.datatype.startswith(("FP", "BF")):
                    return values.astype(np.float64).astype(DTYPES[self.datatype])
                if np.array_equal(converted := values.astype(DTYPES[self.datatype]), values):
                    return converted
        except (OverflowError, ValueError):
            pass
        raise self.refusal(f"some of the values are not {self.datatype}")

    def _strings(self, data: bytes | memoryview) -> list[bytes]:
        strings, end = [], 0
        for _ in range(math.prod(self.shape)):
            start = end + _LENGTH.size
            if start > len(data):
                break
            end = start + _LENGTH.unpack_from(data, end)[0]
            strings.append(bytes(data[start:end]))
        if end != len(data):
            raise self.refusal(f"expected {self._described()}, each after its length in 4 bytes")
        return strings

    def _shaped(self, values: Array) -> Array:
        if values.size != (count := math.prod(self.shape)):
            raise self.refusal(
                f"expected {count} values for {self._described()}, got {values.size}"
            )
        return values.reshape(self.shape)

    def _described(self) -> str:
        return f"{self.datatype} {list(self.shape)}"


def to_bytes(array: Array) -> memoryview:
    """Numbers are not copied."""
    if array.dtype != object:
        return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
    strings = (text.encode(errors="surrogateescape") for text in array.flat)
    return memoryview(b"".join(_LENGTH.pack(len(string)) + string for string in strings))
