"""Starts `ferrule serve` for a test."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PROGRAM = os.environ.get("FERRULE_PROGRAM", str(ROOT / "build" / "release" / "ferrule"))
PATIENCE = 120  # Seconds, for what takes far fewer on an idle machine.
IS_WINDOWS = sys.platform == "win32"


def start(*arguments, variables=(), **options):
    environment = {**os.environ, "FERRULE_PYTHON": sys.executable, **dict(variables)}
    command = [PROGRAM, "serve", *map(str, arguments)]
    return subprocess.Popen(command, env=environment, encoding="utf-8", **options)


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "it did not happen"
        time.sleep(0.01)
    return value


class Server:
    """On free ports. Leaving its `with` stops it, and it must then end well."""

    def __init__(self, *arguments):
        self._folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        self._log = Path(self._folder.name, "log")
        self._status = None
        self._signal = Path(self._folder.name, "signal")
        stand_in = {"SIGNAL_FILE": str(self._signal), "PYTHONPATH": str(HERE / "without_console")}
        with self._log.open("w") as log:
            options = {"stdout": subprocess.PIPE, "stderr": log}
            self.process = start(
                "--port", 0, *arguments, variables=stand_in if IS_WINDOWS else {}, **options
            )
        self.line = self.process.stdout.readline()
        match = re.fullmatch(r"Serving .* at http://(\S+) and grpc://(\S+)\n", self.line)
        assert match, self.log()
        self.http, self.grpc = match.groups()

    def log(self):
        return self._log.read_text()

    def stop(self, status=0):
        """Sends the signal. `status` is what the server must then end with."""
        if IS_WINDOWS:
            self._signal.touch()
        else:
            self.process.send_signal(signal.SIGTERM)
        self._status = status

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        try:
            if failure is None:
                if self._status is None:
                    self.stop()
                assert self.process.wait(PATIENCE) == self._status
                assert "Traceback" not in self.log()
                assert "a request failed" not in self.log()
        finally:
            self.process.kill()
            self.process.communicate()
            print(self.log()[-4000:], file=sys.stderr)
            self._folder.cleanup()
