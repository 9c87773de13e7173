"""Small models for the server's tests."""

import contextlib
import os

import onnx
from onnx import parser

from servers import eventually


def parsed(graph):
    return parser.parse_model(
        f'<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]> {graph}'
    )


def rename(old, new):
    def is_done():
        with contextlib.suppress(PermissionError):  # Windows refuses while the server looks at it.
            os.replace(old, new)
        return not old.exists()

    eventually(is_done)


def save(path, graph):
    """At once, as a deployment does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(".draft")
    onnx.save(parsed(graph), draft)
    rename(draft, path)
    return path


def affine(offset=1):
    return f"""g (float[n, 3] x) => (float[n, 3] y, float[n, 3] twice)
        <float two = {{2}}, float offset = {{{offset}}}> {{
            twice = Mul(x, two)
            y = Add(twice, offset)
        }}"""


def identity(element, shape="[n, m]"):
    return f"g ({element}{shape} x) => ({element}{shape} y) {{ y = Identity(x) }}"


# y = 10 x. An index past 9 fails inside the run.
LOOKUP = """g (int64[n, m] x) => (float[n, m] y)
    <float[10] table = {0, 10, 20, 30, 40, 50, 60, 70, 80, 90}> { y = Gather(table, x) }"""

# Counts to x, so a request chooses how long its run takes.
COUNT = """g (int64[1] x) => (double y) <double zero = {0}, double one = {1}, bool yes = {1}> {
    turns = Squeeze(x)
    y = Loop(turns, yes, zero) <body = b (int64 i, bool go, double sum) => (bool on, double next) {
        on = Identity(go)
        next = Add(sum, one)
    }>
}"""
FOR_EVER = 2**62

# x zeros, so a request chooses how large its answer is.
ZEROS = "g (int64[1] x) => (float[n] y) { y = ConstantOfShape(x) }"
