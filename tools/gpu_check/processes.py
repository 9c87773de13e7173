"""Every check runs in a process of its own, so that a crash or a lost card spoils no other."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gpu_check.results import Fault, Skip

SKIPPED = 77  # The status with which a program says that this machine lacks what it needs.
MOST_PRINTED = 1 << 16  # Of the standard output in a fault, since that may be a whole tensor.


class Output(NamedTuple):
    out: str
    err: str

    def json(self) -> Any:
        """A driver may print lines of its own around it."""
        text = "\n" + self.out
        return json.JSONDecoder().raw_decode(text, text.index("\n{") + 1)[0]


class Processes:
    """For any number of threads."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.environment = dict(os.environ)
        self._deadline = 0.0

    def end_at(self, deadline: float) -> None:
        """Past this `time.monotonic()`, processes are ended and no more are started."""
        self._deadline = deadline

    def expect_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise Fault("not run: the time ran out; narrow the stage, or give it more --minutes")

    def run(
        self,
        command: Sequence[object],
        variables: Mapping[str, str] | None = None,
        status: int = 0,
        seconds: float = 120,
    ) -> Output:
        """Raises a Fault, with what was printed, unless it ends in time and with `status`."""
        self.expect_time()
        words = [str(word) for word in command]
        # Files, since a pipe would wait for whatever the process has left running.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
            process = subprocess.Popen(
                words,
                env={**self.environment, **(variables or {})},
                cwd=self.scratch,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
            trouble = self._wait(process, seconds)
            out.seek(0)
            err.seek(0)
            output = Output(*(file.read().decode(errors="replace") for file in (out, err)))
        if process.returncode == SKIPPED:
            raise Skip(output.err.strip())
        if trouble or process.returncode != status:
            trouble = trouble or _ending(process.returncode)
            said = _shortened(output.out) + output.err
            raise Fault(f"`{shlex.join(words)}` {trouble}:\n{said}".rstrip())
        return output

    def _wait(self, process: "subprocess.Popen[bytes]", seconds: float) -> str:
        """Why it had to be ended, if it had."""
        limit = time.monotonic() + seconds
        while time.monotonic() < min(limit, self._deadline):
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
                return ""
        # The first signal lets it end its own children. One stuck in a driver may never end.
        for end in (process.terminate, process.kill):
            end()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(3)
        if limit < self._deadline:
            return f"had not ended after {seconds} s, and was killed"
        return "was killed when the time ran out"


def _shortened(text: str) -> str:
    if len(text) <= MOST_PRINTED:
        return text
    half = MOST_PRINTED // 2
    return f"{text[:half]}\n[{len(text) - MOST_PRINTED} characters are left out]\n{text[-half:]}"


def _ending(status: int) -> str:
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"ended with status {status}"
