"""Suits the process to serving, where Linux's defaults do not."""

import contextlib
import ctypes
import os
import platform
import sys

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8


def tune() -> None:
    """Call it before the server's threads start."""
    if sys.platform != "linux":
        return
    # Then a thread that wakes waits for its turn, and does not interrupt a run to move a few bytes.
    if os.sched_getscheduler(0) == os.SCHED_OTHER:
        with contextlib.suppress(OSError):  # A sandbox may forbid it.
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        # Each thread would get an arena, and each arena keep the most tensors that it ever held.
        mallopt(_ARENA_MAX, 1)
        # A tensor reuses the pages of an earlier one, and so starts with no page faults.
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 64 << 20)
