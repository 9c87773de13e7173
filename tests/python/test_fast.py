"""precision="fast" reaches the CPU's 16-bit kernels from every front end."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import ferrule
from places import PROGRAM
from small_models import build, tensor

FAST = ferrule.SessionOptions(precision="fast")
X, W = np.random.default_rng(0).standard_normal((2, 256, 256), np.float32)

pytestmark = [
    pytest.mark.filterwarnings("error"),
    pytest.mark.skipif(
        "avx" not in ferrule.Device.cpu().description, reason="only x86 with AVX2 has the kernels"
    ),
]


@pytest.fixture(autouse=True)
def beside_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    node = helper.make_node("MatMul", ["x", "w"], ["y"])
    model = build([node], [tensor("x", X.shape)], [tensor("y", X.shape)], {"w": W})
    Path("model.onnx").write_bytes(model)
    np.save("x.npy", X)


def result(model="model.onnx", options=None):
    return ferrule.InferenceSession(model, options).run(None, {"x": X})[0]


def expect_fast(y):
    exact = result()
    assert 0 < np.linalg.norm(y - exact) < 1e-3 * np.linalg.norm(exact)
    assert_array_equal(y, result(options=FAST))


def call(*words, **variables):
    done = subprocess.run(
        [PROGRAM, *words], env=os.environ | variables, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize("isolate", [False, True])
def test_a_session(isolate):
    expect_fast(result(options=ferrule.SessionOptions(precision="fast", isolate=isolate)))


@pytest.mark.parametrize("map_weights", [False, True])
def test_a_plan(map_weights):
    ferrule.Plan.build("model.onnx", FAST).save("fast.plan")
    expect_fast(result("fast.plan", ferrule.SessionOptions(map_weights=map_weights)))


def test_a_plan_for_the_other_arithmetic_is_compiled_again_from_unrounded_weights():
    ferrule.Plan.build("model.onnx").save("plain.plan")
    with pytest.warns(UserWarning, match="compiled again"):
        expect_fast(result("plain.plan", FAST))
    ferrule.Plan.build("model.onnx", FAST).save("fast.plan")
    with pytest.warns(UserWarning, match="compiled again"):
        assert_array_equal(result("fast.plan", ferrule.SessionOptions(precision="tf32")), result())


def test_the_command_line():
    call("run", "model.onnx", "x.npy", "--precision", "fast")
    expect_fast(np.load("outputs/y.npy"))
    assert " int16" in call("bench", "model.onnx", "--precision=fast", "--runs=1", "--profile")


@pytest.mark.skipif(sys.platform != "linux", reason="exec preloads a library")
def test_an_unchanged_program_under_exec():
    script = (
        "import numpy as np, onnxruntime as ort\n"
        "np.save('y.npy', ort.InferenceSession('model.onnx').run(None, {'x': np.load('x.npy')})[0])"
    )
    call("exec", "--", sys.executable, "-c", script, FERRULE_PRECISION="fast")
    expect_fast(np.load("y.npy"))


def test_ferrules_own_session_does_not_read_the_variable(monkeypatch):
    exact = result()
    monkeypatch.setenv("FERRULE_PRECISION", "fast")
    assert_array_equal(result(), exact)
