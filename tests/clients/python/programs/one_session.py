"""One DirectML session under many threads. It exits while more threads are running it.

usage: one_session.py MODEL STRAGGLERS
"""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["DmlExecutionProvider"])


def detect(seed):
    picture = np.random.default_rng(seed).random((1, 3, 64, 64), np.float32)
    return session.run(None, {"images": picture})[0].ravel().tolist()


def straggle(running):
    while True:
        detect(0)
        running.set()


with ThreadPoolExecutor(8) as pool:
    outputs = list(pool.map(detect, range(16)))
for _ in range(int(sys.argv[2])):
    threading.Thread(target=straggle, args=[running := threading.Event()], daemon=True).start()
    running.wait()
print(json.dumps({"providers": session.get_providers(), "outputs": outputs}))
