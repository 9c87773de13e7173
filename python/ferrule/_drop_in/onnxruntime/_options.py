"""ferrule's options, with ONNX Runtime's exceptions and its default precision."""

from dataclasses import dataclass

import ferrule
from ferrule._options import Precision


@dataclass(slots=True, kw_only=True, eq=False)
class SessionOptions(ferrule.SessionOptions):
    precision: Precision | None = None

    _Mistake = RuntimeError
    __hash__ = object.__hash__
    __eq__ = object.__eq__


class RunOptions(ferrule.RunOptions):
    __slots__ = ()

    _Mistake = RuntimeError
