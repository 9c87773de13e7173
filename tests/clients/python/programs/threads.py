"""One DirectML session, and 16 threads that each have their own data and shape."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime

THREADS, RUNS = 16, 4
providers = ["DmlExecutionProvider", "CPUExecutionProvider"]
options = onnxruntime.SessionOptions()
options.enable_profiling = True
session = onnxruntime.InferenceSession(sys.argv[1], options, providers=providers)
together = threading.Barrier(THREADS)


def work(thread):
    rng = np.random.default_rng(thread)
    together.wait()
    shape = (1, 8, 4 + thread, 9)
    return [
        session.run(None, {"x": rng.random(shape, np.float32)})[0].tolist() for _ in range(RUNS)
    ]


with ThreadPoolExecutor(THREADS) as pool:
    outputs = list(pool.map(work, range(THREADS)))
result = {
    "outputs": outputs,
    "providers": session.get_providers(),
    "profile": session.end_profiling(),
}
