"""Runs ONNX's node tests on an engine that has ONNX Runtime's interface.

As a program, it runs the pickled cases of a file on ONNX Runtime, from a position on, and prints a
word for each: "refused" at load, "failed" or "passed".
"""

import pickle
import sys
from pathlib import Path

import numpy as np
from onnx import TensorProto, numpy_helper
from onnx.backend.test.runner import Runner


def to_value(stored):
    if isinstance(stored, list):
        return [to_value(item) for item in stored]
    if stored is None or isinstance(stored, dict):
        return stored
    return numpy_helper.to_array(stored) if isinstance(stored, TensorProto) else np.asarray(stored)


def feeds_of(case, inputs):
    values = zip(case.model.graph.input, inputs, strict=True)
    return {info.name: to_value(value) for info, value in values}


def assert_similar(actual, expected, case):
    """By the suite's own comparison, which would let a sequence that is too short pass."""
    if isinstance(expected, list):
        assert isinstance(actual, list) and len(actual) == len(expected)
        for pair in zip(actual, expected, strict=True):
            assert_similar(*pair, case)
    elif isinstance(expected, np.ndarray):
        assert isinstance(actual, np.ndarray)
        Runner.assert_similar_outputs([expected], [actual], rtol=case.rtol, atol=case.atol)
    else:
        assert actual == expected


def assert_stored_outputs(session, case):
    assert case.data_sets
    for inputs, outputs in case.data_sets:
        assert_similar(session.run(None, feeds_of(case, inputs)), to_value(list(outputs)), case)


def onnx_runtime_outcome(case):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    outcome = "refused"
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString(), options)
        outcome = "failed"
        assert_stored_outputs(session, case)
    except Exception:  # Its exceptions have no base class of their own.
        return outcome
    return "passed"


if __name__ == "__main__":
    for case in pickle.loads(Path(sys.argv[1]).read_bytes())[int(sys.argv[2]) :]:
        print(onnx_runtime_outcome(case), flush=True)
