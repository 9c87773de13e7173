"""One row of the sweep, and when two engines agree on it."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from bench.operator_cases.graphs import Builder, Node, first_input

# As a share of a value's size plus that of its tensor's mean: a sum's error is that of its terms.
TOLERANCES = {"float16": 2e-3, "float32": 1e-4, "float64": 1e-10}

# How ferrule's result is held against ONNX Runtime's.
Check = Literal[
    "values",
    "one step",  # Integers that are computed through floats, which each engine rounds its own way.
    "shapes",  # The values are random, or the engines differ by design.
    "inexact peer",  # ONNX Runtime misses the tolerance, so onnx's own evaluator is the judge.
    "no peer",  # ONNX Runtime cannot run it, so the same.
    "no judge",  # Neither can run it, so it is only timed.
]


@dataclass(frozen=True)
class Case:
    root: Node
    note: str = ""
    check: Check = "values"
    opset: int = 21
    is_chain: bool = False  # Of several operators, and so the case of none.

    @property
    def subject(self) -> str:
        return "Chain" if self.is_chain else self.root.operator

    @property
    def name(self) -> str:
        parts = (self.subject, first_input(self.root), self.note)
        return " ".join(map(str, filter(None, parts)))

    def build(self) -> tuple[bytes, dict[str, Any]]:
        """The model, and its feeds."""
        builder = Builder()
        return builder.model(self.root, self.opset).SerializeToString(), builder.feeds


def difference(actual: Any, expected: Any, check: Check = "values") -> str | None:
    """How two results differ, if they do. Each is an array, or a list or a dict of results."""
    if isinstance(expected, list):
        if len(actual) != len(expected):
            return f"{len(actual)} parts, not {len(expected)}"
        found = (difference(*pair, check) for pair in zip(actual, expected, strict=True))
        return next(filter(None, found), None)
    if isinstance(expected, dict):
        if actual.keys() != expected.keys():
            return "other keys"
        columns = (np.array([each[k] for k in expected], np.float32) for each in (actual, expected))
        actual, expected = columns
    if (actual.dtype, actual.shape) != (expected.dtype, expected.shape):
        return f"{actual.dtype}{list(actual.shape)}, not {expected.dtype}{list(expected.shape)}"
    if check == "shapes":
        return None
    if tolerance := TOLERANCES.get(expected.dtype.name):
        finite = np.abs(expected[np.isfinite(expected)])
        floor = tolerance * finite.sum(dtype=float) / max(finite.size, 1)
        right = np.isclose(actual, expected, tolerance, floor, equal_nan=True)
    elif check == "one step":
        right = np.abs(actual.astype(np.int64) - expected) <= 1
    else:
        right = np.asarray(actual == expected)
    if right.all():
        return None
    at = right.argmin()
    count = f"{np.sum(~right)} of {right.size} values differ"
    return f"{count}: number {at} is {actual.flat[at]}, not {expected.flat[at]}"
