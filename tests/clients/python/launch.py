"""Runs a program, and prints as JSON its `result` and whether ONNX Runtime's engine was loaded.

The program cannot use the network from Python, nor start pip.
"""

import json
import runpy
import sys
from pathlib import Path

attempts = []


def stay_offline(event, arguments):
    installs = event == "subprocess.Popen" and "install" in str(arguments[1])
    if installs or event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        attempts.append(f"{event}{arguments[:2]}")  # The program may swallow the error.
        raise PermissionError(event)


sys.addaudithook(stay_offline)
del sys.argv[0]
result = runpy.run_path(sys.argv[0], run_name="__main__")["result"]
assert not attempts, attempts
libraries = Path("/proc/self/maps").read_text()
real_engine = "onnxruntime_pybind11_state" in libraries or "capi/libonnxruntime.so" in libraries
print(json.dumps({"result": result, "real_engine": real_engine}))
