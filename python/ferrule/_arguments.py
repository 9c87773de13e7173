"""Turns what callers pass into what the extension takes, or says what is wrong with it."""

import operator
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

from ferrule import _core
from ferrule._errors import InvalidArgument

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


def precision(name: object, what: str = "precision") -> _core.Precision:
    known = _core.Precision.__members__
    if not isinstance(name, str) or name not in known:
        raise InvalidArgument(f"{what}: expected one of {list(known)}, got {name!r:.80}")
    return known[name]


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


def tensor_names(what: str, names: Iterable[str]) -> list[str]:
    try:
        return [name.encode().decode() for name in output_names(names)]
    except (InvalidArgument, UnicodeError):
        raise InvalidArgument(f"{what}: expected a list of names, got {names!r:.80}") from None


def entries(settings: Mapping[Any, Any]) -> dict[str, str]:
    """Keys and values as text that UTF-8 can hold."""

    def text(value: object) -> str:
        return str(value).encode(errors="backslashreplace").decode()

    return {text(key): text(value) for key, value in settings.items()}


def feeds(inputs: Mapping[str, object]) -> dict[str, object]:
    if not isinstance(inputs, Mapping):
        raise InvalidArgument(
            f"input_feed: expected a dict from names to arrays, got {type(inputs).__name__}"
        )
    return dict(inputs)
