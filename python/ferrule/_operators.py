"""Custom operators, as the options hold them."""

import itertools
import os
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrule import _arguments, _core, _library_copy, _values
from ferrule._errors import InvalidArgument

_keys = itertools.count()
_functions: "weakref.WeakValueDictionary[int, OperatorFunction]" = weakref.WeakValueDictionary()


class OperatorLibrary:
    """A pickle has its path, and unpickling loads it again."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        absolute = _arguments.path("the library", path)
        is_file = os.path.dirname(path) or os.path.exists(absolute)
        self._path = absolute if is_file else os.fsdecode(path)  # The system searches for a name.
        copy = _library_copy.load(absolute) if is_file and _library_copy.is_needed() else None
        self.native = copy or _core.Operators.of_library(self._path, None)

    def __reduce__(self) -> tuple[object, ...]:
        return OperatorLibrary, (self._path,)


class OperatorFunction:
    """Whatever runs `native` must keep this alive."""

    def __init__(
        self, op_type: str, function: Callable[..., Any], output_types: Iterable[DTypeLike]
    ) -> None:
        (self._type,) = _arguments.tensor_names("the operator's type", [op_type])
        if not callable(function):
            raise InvalidArgument(f"{op_type}: expected a function, got {function!r:.80}")
        self.function = function
        if isinstance(output_types, str | type | np.dtype):
            raise InvalidArgument(f"output_types: expected a list of dtypes, got {output_types!r}")
        try:
            self._dtypes = [np.dtype(each) for each in output_types]
        except (TypeError, ValueError) as error:
            raise InvalidArgument(f"output_types: expected a list of dtypes: {error}") from None
        examples = [
            _values.to_array(
                "output_types", np.empty(0, each), "string" if each.kind in "OUS" else "numbers"
            )
            for each in self._dtypes
        ]
        key = next(_keys)
        _functions[key] = self
        self.native = _core.Operators.of_function(op_type, key, examples)

    def __reduce__(self) -> tuple[object, ...]:
        return OperatorFunction, (self._type, self.function, self._dtypes)


def call(
    key: int, inputs: list[Any], attributes: dict[str, Any], output_types: list[_core.Type | None]
) -> list[_values.Array | _core.Container | None] | tuple[str, Exception]:
    """For the extension: the outputs, or else a message and its cause."""
    try:
        results = _functions[key].function(*inputs, **attributes)
        outputs = results if isinstance(results, tuple) else (results,)
        return [
            None
            if output is None or declared is None
            else _values.to_value(f"output {index}", output, declared)
            for index, (output, declared) in enumerate(zip(outputs, output_types, strict=False))
        ]
    except Exception as error:
        return f"{type(error).__name__}: {error}".encode(errors="replace").decode(), error
