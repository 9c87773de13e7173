"""Runs a model from four threads at once."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import ferrule

session = ferrule.InferenceSession("demo/shapes.onnx")
images = np.zeros((1, 3, 256, 256), np.float32)

with ThreadPoolExecutor(4) as pool:
    runs = [pool.submit(session.run, None, {"images": images}) for _ in range(4)]

for run in runs:
    (boxes,) = run.result()
    print(f"{boxes.size} numbers, the first {boxes.flat[0]:g}")
