"""An engine in a process of its own, so that its crash or hang is an error here."""

import collections
import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from ferrule._compare.graph import Values
from ferrule._compare.worker import Settings
from ferrule._errors import InvalidArgument

_IMPORTS = 60  # The seconds that a start gets beyond the timeout.
_START = "import sys; sys.path[:] = sys.argv[1:]; from ferrule._compare.worker import main; main()"


class EngineFailed(Exception):
    """It refused a request, crashed or hung. After the last two, it is no longer `alive`."""


class Engine:
    def __init__(
        self, name: str, settings: Settings, timeout: float, waiting: Callable[[], object]
    ) -> None:
        """`waiting` is called several times a second while the engine works."""
        self.name = name
        self._settings = settings
        self._timeout = timeout
        self._waiting = waiting
        self._log: collections.deque[bytes] = collections.deque(maxlen=3)
        self._process = subprocess.Popen(
            [sys.executable, "-c", _START, *_module_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=_environment(),
        )
        self._logger = threading.Thread(
            target=self._log.extend, args=(self._process.stderr,), daemon=True
        )
        self._logger.start()

    def start(self) -> str | None:
        """Its description. None if it is ONNX Runtime, and that is not installed."""
        description: str | None = self._ask("start", "start", self._settings, extra=_IMPORTS)
        return description

    def load(self, model: str | bytes, folder: str | None, optimize: bool = True) -> None:
        self._ask("load the model", "load", model, folder, optimize)

    def run(self, names: list[str] | None, feeds: Values) -> tuple[list[Any], float]:
        outputs, seconds = self._ask("run the model", "run", names, feeds)
        return outputs, seconds

    def time(
        self, names: list[str], feeds: Values, seconds: float
    ) -> tuple[list[Any], list[float]]:
        outputs, times = self._ask(
            "run the model again", "time", names, feeds, seconds, extra=seconds
        )
        return outputs, times

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        # On Windows that may have been only a launcher. Its child ends with its input.
        for pipe in (self._process.stdin, self._process.stdout):
            with contextlib.suppress(OSError):
                assert pipe is not None
                pipe.close()
        self._logger.join(1)
        if self._process.stderr and not self._logger.is_alive():
            self._process.stderr.close()

    def _ask(self, job: str, method: str, *arguments: object, extra: float = 0) -> Any:
        answers = []
        faults: list[Exception] = []

        def exchange() -> None:
            assert self._process.stdin is not None and self._process.stdout is not None
            try:
                pickle.dump((method, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
                self._process.stdin.flush()
                answers.append(pickle.load(self._process.stdout))
            except Exception as fault:
                faults.append(fault)

        thread = threading.Thread(target=exchange, daemon=True)
        thread.start()
        deadline = time.monotonic() + self._timeout + extra
        while thread.is_alive():
            if time.monotonic() > deadline:
                self.close()
                raise EngineFailed(f"{self.name} did not {job} within {self._timeout:g} s")
            self._waiting()
            thread.join(0.1)
        if faults:
            if not isinstance(faults[0], OSError | EOFError | pickle.UnpicklingError):
                raise InvalidArgument(
                    f"cannot send this to another process: {faults[0]}"
                ) from faults[0]
            raise EngineFailed(f"{self.name} crashed when it was to {job}: {self._last_words()}")
        error, result = answers[0]
        if error is not None:
            raise EngineFailed(f"{self.name} could not {job}: {error}")
        return result

    def _last_words(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
        self.close()
        status = self._process.returncode
        cause = f"status {status:#x}" if status > 255 else f"status {status}"
        if status < 0:
            cause = signal.strsignal(-status) or cause
        return "; ".join([cause, *(line.decode(errors="replace").strip() for line in self._log)])


def _has_stand_in(folder: str) -> bool:
    """Whether `ferrule exec` or `install_as_onnxruntime` has put this folder on a search path."""
    marks = ("_stand_in_finder.py", "package-metadata", "python/_stand_in_finder.py")
    return bool(folder) and any(os.path.exists(os.path.join(folder, mark)) for mark in marks)


def _module_path() -> list[str]:
    folders = [os.path.abspath(each) for each in sys.path if not _has_stand_in(each)]
    ours = os.path.dirname(os.path.realpath(os.path.dirname(os.path.dirname(__file__))))
    return folders if ours in folders else [ours, *folders]


def _environment() -> dict[str, str]:
    """This process's, without what `ferrule exec` has added."""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    for variable in ("PYTHONPATH", "LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH", "LD_PRELOAD"):
        entries = environment.pop(variable, "").split(os.pathsep)
        kept = [e for e in entries if not _has_stand_in(e) and "libferrule_preload" not in e]
        if any(kept):
            environment[variable] = os.pathsep.join(kept)
    if _has_stand_in(os.path.dirname(environment.get("ORT_DYLIB_PATH", ""))):
        del environment["ORT_DYLIB_PATH"]
    return environment
