"""A DirectML session for each thread, made and dropped while the others run. It exits while more
threads are doing the same.

usage: own_sessions.py MODEL STRAGGLERS
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime


def detect(seed):
    options = onnxruntime.SessionOptions()
    options.enable_mem_pattern = False  # DirectML asks for these two.
    options.execution_mode = onnxruntime.ExecutionMode.ORT_SEQUENTIAL
    session = onnxruntime.InferenceSession(sys.argv[1], options, ["DmlExecutionProvider"])
    picture = np.random.default_rng(seed).random((1, 3, 64, 64), np.float32)
    for _ in range(1 + seed % 3):
        (output,) = session.run(None, {"images": picture})
    return session.get_providers(), output.ravel().tolist()


def straggle(running):
    while True:
        detect(0)
        running.set()


with ThreadPoolExecutor(4) as pool:
    providers, outputs = zip(*pool.map(detect, range(12)), strict=True)
for _ in range(int(sys.argv[2])):
    threading.Thread(target=straggle, args=[running := threading.Event()], daemon=True).start()
    running.wait()
print(json.dumps({"providers": providers[-1], "outputs": outputs}))
