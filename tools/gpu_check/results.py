"""Checks, and the folder that their results go to."""

import collections
import contextlib
import json
import textwrap
import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpu_check import report

Figures = dict[str, Any]


class Fault(Exception):
    """A check has failed."""


class Skip(Exception):
    """A check needs another maker's program, which this machine lacks. Never for a device."""


@dataclass
class Check:
    name: str
    action: Callable[[], Figures]
    device: str = ""
    model: str = ""
    precision: str = ""


class Results:
    """Adds to what earlier runs have left in the folder. For any number of threads."""

    FILE = "results.jsonl"

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.counts = collections.Counter(passed=0, failed=0, skipped=0)
        self._lock = threading.Lock()
        # A run that was killed may have left half a line.
        if (folder / self.FILE).read_bytes()[-1:] not in (b"", b"\n"):
            self._append("\n")

    def add(self, stage: str, check: Check) -> None:
        """Runs the check. Whatever goes wrong in it is its result."""
        start = time.monotonic()
        try:
            outcome = {"status": "passed"} | check.action()
        except Exception as error:
            outcome = _outcome_of(error)
        self._write(stage, check, outcome | {"seconds": round(time.monotonic() - start, 2)})

    def add_failure(self, stage: str, check: Check, error: Exception) -> None:
        self._write(stage, check, _outcome_of(error))

    def summary(self) -> str:
        return ", ".join(f"{count} {status}" for status, count in self.counts.items())

    def write_report(self) -> None:
        results = []
        for line in (self.folder / self.FILE).read_bytes().splitlines():
            with contextlib.suppress(ValueError):
                results.append(json.loads(line))
        (self.folder / "report.md").write_text(report.markdown(results), "utf-8")

    def _append(self, text: str) -> None:
        with (self.folder / self.FILE).open("a", encoding="utf-8") as file:
            file.write(text)

    def _write(self, stage: str, check: Check, outcome: Figures) -> None:
        labels = {"device": check.device, "model": check.model, "precision": check.precision}
        result = {"stage": stage, "check": check.name} | labels | outcome
        with self._lock:
            self._append(json.dumps(result) + "\n")
            self.counts[result["status"]] += 1
            print(f"{result['status']:7} {report.title(result)}", flush=True)
            if "why" in result:
                print(textwrap.shorten(result["why"], 600), flush=True)


def _outcome_of(error: Exception) -> Figures:
    is_ours = isinstance(error, Fault | Skip)
    why = str(error) if is_ours else "".join(traceback.format_exception(error))
    return {"status": "skipped" if isinstance(error, Skip) else "failed", "why": why}
