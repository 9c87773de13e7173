"""What a comparison found, for programs and for people."""

import dataclasses
import json
import math
import textwrap
from dataclasses import dataclass, field
from typing import Any, Literal

from ferrule._command_line import printable
from ferrule._compare.difference import WORST_FACTOR

Cause = Literal["wrong", "fusion", "rounding", "tie", "random", "models"]


@dataclass(kw_only=True)
class Side:
    """One of the two that are compared."""

    name: str
    description: str = ""
    milliseconds: float | None = None
    """The median time of a run."""
    failure: str | None = None
    """Its refusal, crash or hang."""


@dataclass(frozen=True, kw_only=True)
class Output:
    name: str
    value: str
    """Such as "float32 [1, 1000]"."""
    agrees: bool
    error: float
    worst: float
    absolute: float
    note: str


@dataclass(frozen=True, kw_only=True)
class Finding:
    """A node at which the two sides part."""

    node: str
    operator: str
    cause: Cause
    explanation: str
    sources: list[str] = field(default_factory=list)
    """For "rounding", the nodes whose rounding it amplifies."""


@dataclass(kw_only=True)
class Comparison:
    """The result of `compare`. It is true if the outputs agree, and prints as the command does."""

    verdict: Literal["agree", "differ", "failed"] = "failed"
    subject: Side
    baseline: Side
    tolerance: float
    tolerance_reason: str
    inputs: dict[str, str] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    """In the order of the graph."""
    notes: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return self.verdict == "agree"

    @property
    def speedup(self) -> float | None:
        """The baseline's latency over the subject's."""
        ours, theirs = self.subject.milliseconds, self.baseline.milliseconds
        return theirs / ours if ours and theirs else None

    def to_json(self) -> str:
        """An infinite error is null."""

        def finite(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {
                k: None if isinstance(v, float) and not math.isfinite(v) else v for k, v in fields
            }

        fields = dataclasses.asdict(self, dict_factory=finite)
        return json.dumps(fields | {"speedup": self.speedup}, indent=2)

    def __str__(self) -> str:
        about = [["Subject", self.subject.description], ["Baseline", self.baseline.description]]
        about += [["Input", f"{name}: {value}"] for name, value in self.inputs.items()]
        limits = f"error {self.tolerance:g}, worst {self.tolerance * WORST_FACTOR:g}"
        about.append(["Tolerance", f"{limits} ({self.tolerance_reason})"])
        parts = [_table(about), self._output_table(), self._latency_table()]
        parts += [
            _paragraph(
                f'{"Then" if index else "First"} they part at {each.operator} "{each.node}".'
            )
            + "\n"
            + _paragraph(each.explanation, "  ")
            for index, each in enumerate(self.findings)
        ]
        failures = [side.failure for side in (self.subject, self.baseline) if side.failure]
        parts += map(_paragraph, [*failures, *self.notes, self._summary()])
        return "\n\n".join(filter(None, parts))

    def _output_table(self) -> str:
        rows = [
            [
                each.name,
                each.value,
                *(
                    f"{x:.2g}" if x < math.inf else "-"
                    for x in (each.error, each.worst, each.absolute)
                ),
                ("ok" if each.agrees else "DIFFERS") + (f": {each.note}" if each.note else ""),
            ]
            for each in self.outputs
        ]
        return _table([["Output", "", "Error", "Worst", "Absolute", ""], *rows]) if rows else ""

    def _latency_table(self) -> str:
        sides = [side for side in (self.subject, self.baseline) if side.milliseconds is not None]
        rows = [["", side.name, f"{side.milliseconds:.4g} ms"] for side in sides]
        if self.speedup:
            rows.append(
                ["", "ratio", f"{self.speedup:.3g} (above 1, {self.subject.name} is faster)"]
            )
        if rows:
            rows[0][0] = "Latency"
        return _table(rows)

    def _summary(self) -> str:
        if self.verdict == "failed":
            return "FAILED: the outputs could not be compared."
        if self.verdict == "differ":
            return f"DIFFERENT: {self.subject.name} does not agree with {self.baseline.name}."
        apart = ", apart from those ties or random numbers" if self.findings else ""
        return f"OK: {self.subject.name} agrees with {self.baseline.name}{apart}."


def _paragraph(text: str, indent: str = "") -> str:
    wrapper = textwrap.TextWrapper(100, indent, indent)
    wrapper.break_long_words = wrapper.break_on_hyphens = False
    return wrapper.fill(printable(" ".join(text.split("\n"))))


def _table(rows: list[list[str]]) -> str:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
