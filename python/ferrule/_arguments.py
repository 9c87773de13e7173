"""Turns what callers pass into what the extension takes, or says what is wrong with it."""

import operator
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ferrule._errors import InvalidArgument

Array = NDArray[Any]
Model = str | os.PathLike[str] | bytes | bytearray | memoryview

MAX_THREADS = 2**31 - 1


def source(model: Model) -> str | bytes:
    """An absolute path, or bytes that cannot change."""
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model)
    return path("the model", model, expected="a path or bytes")


def path(what: str, value: str | os.PathLike[str], expected: str = "a path") -> str:
    if not isinstance(value, str | os.PathLike):
        raise InvalidArgument(f"{what}: expected {expected}, got {type(value).__name__}")
    name = os.fsdecode(value)
    if "\0" in name:
        raise InvalidArgument(f"{what}: expected {expected}, got text with a null character")
    return name if os.path.isabs(name) else os.path.join(os.getcwd(), name)


def whole_number(what: str, value: int, least: int, most: int) -> int:
    if not hasattr(value, "__index__") or not least <= operator.index(value) <= most:
        raise InvalidArgument(f"{what}: expected an integer from {least} to {most}, got {value!r}")
    return operator.index(value)


def seconds(timeout: object) -> float:
    if not isinstance(timeout, Real) or not float(timeout) >= 0:
        raise InvalidArgument(f"timeout: expected 0 or more seconds, got {timeout!r}")
    return float(timeout)


def output_names(names: Iterable[str]) -> list[str]:
    # A list comes first, because the abstract classes take a microsecond to check.
    if type(names) is list or (
        isinstance(names, Iterable) and not isinstance(names, str | Mapping)
    ):
        listed = list(names)
        for name in listed:
            if not isinstance(name, str):
                break
        else:
            return listed
    raise InvalidArgument(f"output_names: expected a list of names or None, got {names!r:.80}")


def feeds(inputs: Mapping[str, object]) -> dict[str, object]:
    if not isinstance(inputs, Mapping):
        raise InvalidArgument(
            f"input_feed: expected a dict from names to arrays, got {type(inputs).__name__}"
        )
    return dict(inputs)


def dense_array(name: str, value: object, declared: str) -> Array:
    """`value` as an array that can be read in place; a copy only if it is not one already.

    Python's numbers and lists have no type of their own, so they take the `declared` one.
    """
    if not isinstance(name, str):
        raise InvalidArgument(f"input_feed: expected names as keys, got {name!r:.80}")
    expected = f'input "{name}": expected an array of {declared}'
    try:
        array = np.asarray(value)
        if isinstance(value, list | tuple) or type(value) in (bool, int, float):
            array = _converted(array, declared)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{expected}: {error}") from None
    if array.dtype.name not in _TENSOR_TYPES:
        came = array.dtype.name if isinstance(value, np.ndarray) else type(value).__name__
        raise InvalidArgument(f"{expected}, got {came}")
    return np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])


_TENSOR_TYPES = frozenset(
    {"bool", "bfloat16", "float16", "float32", "float64"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)


def _converted(array: Array, declared: str) -> Array:
    if declared not in _TENSOR_TYPES or array.dtype.name not in _TENSOR_TYPES:
        return array
    with np.errstate(all="ignore"):
        converted = array.astype(declared)
    if "float" not in declared and not np.array_equal(converted, array):
        raise ValueError("some of the values are not of that type")
    return converted
