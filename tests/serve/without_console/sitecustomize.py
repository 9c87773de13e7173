"""Stands in for Ctrl-Break, which needs a console. The signal comes when SIGNAL_FILE appears."""

import contextlib
import os
import signal
import threading
import time


def watch(path):
    while True:
        time.sleep(0.02)
        with contextlib.suppress(OSError):
            os.remove(path)
            signal.raise_signal(signal.SIGBREAK)


threading.Thread(target=watch, args=[os.environ["SIGNAL_FILE"]], daemon=True).start()
