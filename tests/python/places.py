"""Where the tests find ferrule: as it is built, or as a wheel has installed it."""

import os
import signal
import sys
from pathlib import Path

import pytest

import ferrule

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = Path(ferrule.__file__).parent.parent
PROGRAM = Path(os.environ.get("FERRULE_PROGRAM", ROOT / "build" / "release" / "ferrule"))

KILL = getattr(signal, "SIGKILL", signal.SIGTERM)  # On Windows, that one cannot be caught either.

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc, signals or sh")
