"""All of ONNX's node tests, on each device, against their stored outputs and tolerances."""

import copy
import functools
import pickle
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import ferrule
import node_suite
from node_failures import CEILING, DRAWN, FAILURES, PADS_COUNTED, ROUNDING_STORED
from node_suite import assert_similar, assert_stored_outputs, feeds_of

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # Making the cases overflows and divides by zero on purpose.
    SUITE = {case.name: case for case in load_model_tests(kind="node")}
LISTED = {name: failure for failure in FAILURES for name in failure.names}
DEVICES = ["cpu", "reference"]


def load(case, device):
    return ferrule.InferenceSession(case.model.SerializeToString(), device=device)


@functools.cache
def error_of(name, device):
    try:
        session = load(SUITE[name], device)
        for _ in range(30 if name in DRAWN.names else 1):  # One draw may match by luck.
            assert_stored_outputs(session, SUITE[name])
    except (ferrule.Error, AssertionError) as error:
        return error
    return None


@pytest.mark.parametrize("name", SUITE)
def test_node(name):
    for device in DEVICES:
        error = error_of(name, device)
        if name in LISTED:
            assert error, f"it passes on {device}: take it off the list, and lower the ceiling"
            assert isinstance(error, LISTED[name].error), f"listed as: {LISTED[name].reason}"
        elif error:
            raise AssertionError(f"it fails on {device}") from error


def test_the_list_of_failures_does_not_grow():
    assert set(LISTED) <= set(SUITE)
    assert sum(len(failure.names) for failure in FAILURES) == len(LISTED) <= CEILING


def test_every_operator_that_the_suite_has_is_in_a_case_that_passes():
    def operators(names):
        return {node.op_type for name in names for node in SUITE[name].model.graph.node}

    missing = operators(SUITE) - operators(set(SUITE) - set(LISTED))
    assert missing == {"Bernoulli", "ImageDecoder", "RandomUniformLike"}


def assert_outputs(case, device, evaluate):
    for inputs, _ in case.data_sets:
        feeds = feeds_of(case, inputs)
        assert_similar(load(case, device).run(None, feeds), evaluate(feeds), case)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ROUNDING_STORED.names)
def test_an_inverse_dft_gives_what_the_evaluator_gives_in_float64(name, device):
    def evaluate(feeds):
        signal = SUITE[name].model.graph.input[0].name
        wide = {**feeds, signal: feeds[signal].astype(np.float64)}
        return [ReferenceEvaluator(SUITE[name].model).run(None, wide)[0].astype(np.float32)]

    assert_outputs(SUITE[name], device, evaluate)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PADS_COUNTED.names)
def test_a_pool_without_pads_gives_what_the_evaluator_gives_without_counting_them(name, device):
    model = copy.deepcopy(SUITE[name].model)
    next(a for a in model.graph.node[0].attribute if a.name == "count_include_pad").i = 0
    assert_outputs(SUITE[name], device, lambda feeds: ReferenceEvaluator(model).run(None, feeds))


def onnx_runtime_outcomes(folder):
    """In another process, which starts again after a case that ends it."""
    cases = folder / "cases.pickle"
    cases.write_bytes(pickle.dumps(list(SUITE.values())))
    outcomes = []
    while len(outcomes) < len(SUITE):
        command = [sys.executable, node_suite.__file__, cases, str(len(outcomes))]
        child = subprocess.run(command, capture_output=True, text=True, timeout=600)
        assert child.returncode != 1, child.stderr  # An exception is the script's own fault.
        outcomes += child.stdout.split() + ["crashed"] * (child.returncode != 0)
    return outcomes[: len(SUITE)]


def test_the_score_on_the_whole_suite(capsys, tmp_path):
    """No case is left out and no output is recomputed."""
    ours = sum(error_of(name, "cpu") is None for name in SUITE)
    outcomes = onnx_runtime_outcomes(tmp_path)
    theirs, refused = outcomes.count("passed"), outcomes.count("refused")
    with capsys.disabled():
        print(
            f"\nOf the {len(SUITE)} node tests of onnx {onnx.__version__},"
            f" ferrule passes {ours} ({ours / len(SUITE):.1%})."
            f" ONNX Runtime {onnxruntime.__version__} loads {len(SUITE) - refused},"
            f" and passes {theirs} ({theirs / len(SUITE):.1%})."
        )
    assert len(SUITE) >= 2228
    assert ours >= 0.97 * len(SUITE)
    # Its Python interface takes no ml_dtypes array, so it is granted every case that it loads.
    assert ours > len(SUITE) - refused
    assert theirs > len(SUITE) / 2  # Fewer would mean that the comparison is broken.
