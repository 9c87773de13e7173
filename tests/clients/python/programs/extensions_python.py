"""Defines operators in Python with onnxruntime-extensions, and runs them from four threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime
from onnxruntime_extensions import PyCustomOpDef as Type
from onnxruntime_extensions import get_library_path, onnx_op


@onnx_op(op_type="Shout", inputs=[Type.dt_string], outputs=[Type.dt_string], attrs=["end"])
def shout(words, end):
    return np.array([word.upper() + end for word in words])


@onnx_op(
    op_type="Above",
    inputs=[Type.dt_float],
    outputs=[Type.dt_float, Type.dt_int64],
    attrs={"level": Type.dt_float},
)
def above(x, level):
    return x[x > level], np.flatnonzero(x > level)


model = onnx.parser.parse_model("""
<ir_version: 8, opset_import: ["": 17, "ai.onnx.contrib": 1]>
g (string[n] words, float[m] x) => (string[n] loud, float[k] negated, int64[k] places) {
    loud = ai.onnx.contrib.Shout<end = "!">(words)
    squares = Mul(x, x)
    kept, places = ai.onnx.contrib.Above<level = 4.5>(squares)
    negated = Neg(kept)
}""")
options = onnxruntime.SessionOptions()
options.register_custom_ops_library(get_library_path())
session = onnxruntime.InferenceSession(model.SerializeToString(), options)


def run(count):
    feeds = {"words": ["stop", "café"], "x": np.arange(count, dtype=np.float32)}
    return [each.tolist() for each in session.run(None, feeds)]


with ThreadPoolExecutor(4) as pool:
    result = list(pool.map(run, range(1, 21)))
