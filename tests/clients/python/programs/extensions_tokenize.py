"""Runs a model that has operators of onnxruntime-extensions: alone, then from eight threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

import onnxruntime
from onnxruntime_extensions import get_library_path

model, *texts = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(get_library_path())
session = onnxruntime.InferenceSession(model, options)
names = [each.name for each in session.get_outputs()]


def run(text):
    outputs = session.run(None, {"text": [text]})
    return {name: each.tolist() for name, each in zip(names, outputs, strict=True)}


result = {"alone": [run(text) for text in texts]}
with ThreadPoolExecutor(8) as pool:
    result["together"] = list(pool.map(run, texts * 20))
