"""Uses the ferrule that is installed in this Python, on any system, with nothing else installed."""

import importlib.metadata
import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import ferrule

DEMO = Path(__file__).resolve().parents[2] / "demo"
MODEL = DEMO / "shapes.onnx"
PROGRAM = Path(sysconfig.get_path("scripts")) / "ferrule"
FEEDS = {"images": np.random.default_rng(0).random((1, 3, 256, 256), np.float32)}


def check_origin():
    assert Path(ferrule.__file__).resolve().is_relative_to(Path(sys.prefix).resolve())
    assert ferrule.__version__ == importlib.metadata.version("ferrule")


def check_demo(isolate):
    truth = json.loads((DEMO / "pictures/truth.json").read_text())
    pictures = [DEMO / "pictures" / name for name in truth]
    with tempfile.TemporaryDirectory() as folder:
        command = [PROGRAM, "detect", MODEL, *pictures, "--json", "--out", folder]
        environment = os.environ | {"FERRULE_ISOLATE": str(int(isolate))}
        results = json.loads(subprocess.check_output(command, env=environment))
        assert len(list(Path(folder).glob("*.png"))) == len(truth)
    for result, shapes in zip(results, truth.values(), strict=True):
        found = sorted(detection["name"] for detection in result["detections"])
        assert found == sorted(shape["name"] for shape in shapes)


def check_model():
    (tuned,) = ferrule.InferenceSession(MODEL).run(None, FEEDS)
    (plain,) = ferrule.InferenceSession(MODEL, device="reference").run(None, FEEDS)
    np.testing.assert_allclose(tuned, plain, rtol=1e-3, atol=1e-3)

    with ferrule.InferenceSession(MODEL, isolate=True) as isolated:
        np.testing.assert_array_equal(isolated.run(None, FEEDS)[0], tuned)
        assert isolated.worker_pid not in (None, os.getpid())


def check_drop_in():
    script = (
        "import ctypes, importlib.metadata, os;"
        "importlib.metadata.version('onnxruntime-gpu');"
        "import onnxruntime;"
        "ctypes.CDLL(os.environ['ORT_DYLIB_PATH']).OrtGetApiBase;"
        "print(onnxruntime.get_build_info())"
    )
    command = [PROGRAM, "exec", "--", sys.executable, "-c", script]
    assert b"ferrule" in subprocess.check_output(command)
    if sys.platform == "linux":
        command[-1] = "import ctypes; ctypes.CDLL('/no/such/libonnxruntime.so').OrtGetApiBase"
        assert subprocess.check_output(command, stderr=subprocess.STDOUT) == b""


def check_gpu_kernels():
    """A build that misses a compiler for them goes on without."""
    binary = Path(ferrule._core.__file__).read_bytes()
    assert b".entry ferrule_" in binary, "no CUDA kernels"
    assert b"GLSL.std.450" in binary, "no Vulkan kernels"


check_origin()
check_demo(isolate=False)
check_demo(isolate=True)
check_model()
check_drop_in()
if sys.platform != "darwin":
    check_gpu_kernels()
