"""A session's profile, in the trace format that ONNX Runtime writes and Perfetto opens."""

import json
import os
import threading
import time
import weakref
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from ferrule import Error, _core
from ferrule._session import Step

_MOST_EVENTS = 1_000_000  # As in ONNX Runtime, later ones are dropped.


class Profile:
    """Any number of threads may add to it. It is saved at `end`, or else when it is freed."""

    def __init__(self, file_prefix: str, load_began: int) -> None:
        """Times count from `load_began`, a `time.time_ns()`. The load has just ended."""
        self._start = time.perf_counter_ns() - (time.time_ns() - load_began)
        self._events: list[dict[str, Any]] = []
        stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")[:-3]
        self._stem = f"{file_prefix}_{stamp}"
        self._save = weakref.finalize(self, _save, os.path.abspath(self._stem), self._events)
        self._add("Session", "session_initialization", 0, self.now(), {})

    def now(self) -> int:
        return time.perf_counter_ns() - self._start

    def add_run(self, start: int, steps: Iterable[Step], provider: str) -> None:
        end = self.now()
        for node, kernel, shapes, offset, duration in steps:
            details = {"op_name": kernel, "provider": provider, "shapes": shapes}
            self._add("Node", f"{node}_kernel_time", start + offset, duration, details)
        self._add("Session", "model_run", start, end - start, {})

    def end(self) -> str:
        """Saves the file, and returns its name."""
        return self._stem + (self._save() or ".json")

    def _add(self, kind: str, name: str, start: int, duration: int, args: dict[str, str]) -> None:
        if len(self._events) < _MOST_EVENTS:
            who = {"pid": os.getpid(), "tid": threading.get_native_id()}
            when = {"ph": "X", "ts": start // 1000, "dur": duration // 1000}
            self._events.append({"cat": kind, "name": name, **who, **when, "args": args})


def _save(stem: str, events: list[dict[str, Any]]) -> str:
    """Returns the end of the name, which keeps apart the sessions of one millisecond."""
    content = ("[\n" + ",\n".join(map(json.dumps, events.copy())) + "\n]\n").encode()
    ending, number = ".json", 1
    while True:
        try:
            _core.write_file(content, stem + ending, replace=False, sources=[])
            return ending
        except Error:
            if not os.path.lexists(stem + ending):
                raise
        number += 1
        ending = f"_{number}.json"
