"""Generated models, as bytes, and a way to run a script in a process of its own."""

import functools
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ferrule

# test_gpu.py runs other files' tests with this as the device of every session.
if DEVICE := os.environ.get("FERRULE_TEST_DEVICES"):
    load = ferrule.InferenceSession.__init__
    ferrule.InferenceSession.__init__ = functools.partialmethod(load, device=DEVICE)

FLOATS = helper.make_tensor_type_proto(TensorProto.FLOAT, ["n"])
MAP = helper.make_map_type_proto(
    TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
)


def tensor(name, shape, dtype=np.float32):
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return helper.make_tensor_value_info(name, element, shape)


def build(nodes, inputs, outputs, weights=None, metadata=None, opset=17, **fields):
    initializers = [numpy_helper.from_array(value, name) for name, value in (weights or {}).items()]
    graph = helper.make_graph(nodes, "small", inputs, outputs, initializers, "About the graph")
    opsets = [helper.make_opsetid("", opset)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8, **fields)
    helper.set_model_props(model, metadata or {})
    return model.SerializeToString()


def one_node(operator, shape=None, dtype=np.float32, output="y", **fields):
    node = helper.make_node(operator, ["x"], [output], name="only")
    return build([node], [tensor("x", shape, dtype)], [tensor(output, shape, dtype)], **fields)


def passing(declared):
    """Its output is its input, of any type."""
    x = helper.make_value_info("x", declared)
    return build([], [x], [x])


def sum_and_difference(shape=("n", 3), **fields):
    nodes = [
        helper.make_node("Add", ["a", "b"], ["sum"]),
        helper.make_node("Sub", ["a", "b"], ["difference"]),
    ]
    inputs = [tensor("a", shape), tensor("b", shape)]
    return build(nodes, inputs, [tensor("sum", shape), tensor("difference", shape)], **fields)


def products(steps):
    """y = x w w w ..., for square matrices of any size."""
    names = ["x", *(f"t{i}" for i in range(1, steps)), "y"]
    nodes = [
        helper.make_node("MatMul", [names[i], "w"], [names[i + 1]], name=f"product{i}")
        for i in range(steps)
    ]
    shape = ["n", "n"]
    return build(nodes, [tensor("x", shape), tensor("w", shape)], [tensor("y", shape)])


def matrices(side):
    """Feeds for `products` that make y equal x."""
    x = np.random.default_rng(side).random((side, side), np.float32)
    return {"x": x, "w": np.eye(side, dtype=np.float32)}


def convolution():
    """One 3x3 convolution, wide enough for every tuned path, and its feeds."""
    rng = np.random.default_rng(0)
    shape = [1, 64, 40, 40]
    weights = {"w": rng.standard_normal((64, 64, 3, 3), np.float32) / 24}
    node = helper.make_node("Conv", ["x", "w"], ["y"], name="conv", pads=[1] * 4)
    model = build([node], [tensor("x", shape)], [tensor("y", shape)], weights)
    return model, {"x": rng.standard_normal(shape, np.float32)}


def start_script(body):
    """Starts Python on `body`, with ferrule and this module's names imported."""
    folders = [Path(ferrule.__file__).parent.parent, Path(__file__).parent]
    return subprocess.Popen(
        [sys.executable, "-c", "from small_models import *\n" + textwrap.dedent(body)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """The exit status, output and errors of a script. One that hangs is killed."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    return process.returncode, output, errors
