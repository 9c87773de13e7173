"""Turns the values that callers feed into those that the extension reads."""

import contextlib
import importlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from ferrule import _core
from ferrule._errors import InvalidArgument

Array = NDArray[Any]

_NUMPY_TYPES = frozenset(
    {"bool", "float16", "float32", "float64", "complex64", "complex128"}
    | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
_ML_TYPES = frozenset(
    {
        "bfloat16",
        "float4_e2m1fn",
        "float6_e2m3fn",
        "float6_e3m2fn",
        "int2",
        "int4",
        "uint2",
        "uint4",
    }
    | {f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")}
)
_NUMBER_TYPES = _NUMPY_TYPES | _ML_TYPES


def import_dtypes(types: Iterable[_core.Type]) -> None:
    """Teaches NumPy the types that it lacks, if any is among these."""
    # A tensor's type is its own item, and containers nest three deep at most.
    if any(declared.item.item.item.name in _ML_TYPES for declared in types):
        with contextlib.suppress(ImportError):  # A run that needs it says so.
            importlib.import_module("ml_dtypes")


def readable(feeds: Mapping[str, object], types: Mapping[str, _core.Type]) -> dict[str, object]:
    """The feeds as the extension takes them. An array is copied only if it must be."""
    result: dict[str, object] = {}
    for name, value in feeds.items():
        if not isinstance(name, str):
            raise InvalidArgument(f"input_feed: expected names as keys, got {name!r:.80}")
        declared = types.get(name)
        if declared is None:
            result[name] = np.empty(0)  # The run refuses the name, and lists the right ones.
        elif declared.name != "optional":
            result[name] = to_value(f'input "{name}"', value, declared)
        elif value is not None:
            result[name] = to_value(f'input "{name}"', value, declared.item)
    return result


def is_writable(value: object) -> TypeGuard[Array]:
    """Whether a run can write an output to it as it lies."""
    if not isinstance(value, np.ndarray) or value.dtype.hasobject or value.dtype.kind in "USMm":
        return False
    return value.flags.carray and value.dtype.isnative


def writable(arrays: Mapping[str, Array]) -> dict[str, Array]:
    if not isinstance(arrays, Mapping):
        raise InvalidArgument(f"out: expected a dict of arrays, got {type(arrays).__name__}")
    checked = dict(arrays)
    for name, array in checked.items():
        if not isinstance(name, str) or not is_writable(array):
            raise InvalidArgument(
                f"out: expected a name and a writable, contiguous array of numbers for {name!r:.80}"
            )
    return checked


def to_value(what: str, value: object, declared: _core.Type) -> Array | _core.Container:
    if declared.name == "sequence":
        if not isinstance(value, list | tuple):
            raise InvalidArgument(f"{what}: expected a list, got {type(value).__name__}")
        items = [to_value(f"{what}, item {i}", item, declared.item) for i, item in enumerate(value)]
    elif declared.name == "map":
        if not isinstance(value, Mapping):
            raise InvalidArgument(f"{what}: expected a dict, got {type(value).__name__}")
        if (simple := _core.Container.of_dict(declared, value)) is not None:
            return simple
        items = [
            to_value(f"{what}, keys", list(value.keys()), declared.key),
            to_value(f"{what}, values", list(value.values()), declared.item),
        ]
    else:
        return to_array(what, value, declared.name)
    try:
        return _core.Container(declared, items)
    except InvalidArgument as error:
        raise InvalidArgument(f"{what}: {error}") from None


def to_array(what: str, value: object, declared: str) -> Array:
    """Python's numbers and lists have no type of their own, so they take the `declared` one."""
    expected = f"{what}: expected an array of {declared}"
    try:
        if declared == "string":
            return _strings(value)
        array = np.asarray(value)
        if isinstance(value, list | tuple) or type(value) in (bool, int, float, complex):
            array = _converted(value, array, declared)
    except (OverflowError, TypeError, ValueError) as error:
        raise InvalidArgument(f"{expected}: {error}") from None
    if array.dtype.name not in _NUMBER_TYPES:
        came = array.dtype.name if isinstance(value, np.ndarray) else type(value).__name__
        raise InvalidArgument(f"{expected}, got {came}")
    return np.require(array, array.dtype.newbyteorder("="), ["C_CONTIGUOUS", "ALIGNED"])


def _strings(value: object) -> Array:
    array = np.asarray(value, dtype=object, order="C")
    for element in array.flat:
        if isinstance(element, str):
            element.encode(errors="surrogateescape")  # Raises what the extension cannot explain.
        elif not isinstance(element, bytes):
            raise TypeError(f"an element is {type(element).__name__}, not str or bytes")
    return array


def _converted(value: object, array: Array, declared: str) -> Array:
    """`array` is what NumPy made of `value`."""
    if declared not in _NUMBER_TYPES or array.dtype.name not in _NUMBER_TYPES:
        return array
    if array.dtype.kind == "c" and "complex" not in declared:
        return array
    if declared not in np.sctypeDict:
        raise TypeError("NumPy has that type only with the package ml_dtypes")
    if declared in ("int64", "uint64") and array.dtype.kind == "f":
        array = np.asarray(value, dtype=object)  # Beside a float, a large integer was rounded.
    with np.errstate(all="ignore"):
        converted = array.astype(declared)
    if ("int" in declared or declared == "bool") and not np.array_equal(converted, array):
        raise ValueError("some of the values are not of that type")
    return converted
