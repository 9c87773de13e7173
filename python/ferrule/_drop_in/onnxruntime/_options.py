"""ferrule's options, with ONNX Runtime's exceptions and its default precision."""

import os
from dataclasses import dataclass

import ferrule
from ferrule._options import Precision

from . import _errors


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions(ferrule.SessionOptions):
    precision: Precision | None = None  # type: ignore[assignment]
    """None is FERRULE_PRECISION, or else as in ONNX Runtime: TF32 on CUDA, float32 elsewhere."""

    _Mistake = RuntimeError
    __hash__ = object.__hash__
    __eq__ = object.__eq__

    def register_custom_ops_library(self, path: str | os.PathLike[str], /) -> None:
        try:
            ferrule.SessionOptions.register_custom_ops_library(self, path)
        except ferrule.Error as error:
            raise _errors.status(_errors.Fail, error) from None


class RunOptions(ferrule.RunOptions):
    __slots__ = ()

    _Mistake = RuntimeError
