"""Uses the ferrule that is installed in this Python, on any system, with nothing else installed."""

import ctypes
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
PACKAGE = Path(ferrule.__file__).parent
DROP_IN = Path(subprocess.check_output([PROGRAM, "drop-in"], encoding="utf-8").strip())
DROP_IN_LIBRARY = {"win32": "onnxruntime.dll", "darwin": "libonnxruntime.1.dylib"}.get(
    sys.platform, "libonnxruntime.so.1"
)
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
    # By its path alone, as Rust and Go open it.
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1], winmode=0).OrtGetApiBase"
    subprocess.check_call([sys.executable, "-c", script, DROP_IN / DROP_IN_LIBRARY])


def check_compare():
    printed = subprocess.check_output([PROGRAM, "compare", MODEL, "--seconds", "0", "--json"])
    assert json.loads(printed)["verdict"] == "agree"


def check_tensorrt():
    script = (
        "import sys, tensorrt as trt;"
        "builder = trt.Builder(log := trt.Logger());"
        "network = builder.create_network();"
        "assert trt.OnnxParser(network, log).parse_from_file(sys.argv[1]);"
        "print(builder.build_engine(network, builder.create_builder_config()).get_tensor_name(0))"
    )
    printed = subprocess.check_output([PROGRAM, "exec", "--", sys.executable, "-c", script, MODEL])
    assert printed.strip() == b"images"
    assert (DROP_IN / "tensorrt/include/NvInfer.h").exists()


def check_one_pool():
    """A session of the C interface makes the pool, and Python then finds that one."""
    get_base = ctypes.CDLL(str(DROP_IN / DROP_IN_LIBRARY)).OrtGetApiBase
    table = ctypes.POINTER(ctypes.c_void_p)
    get_base.restype = table
    api = ctypes.CFUNCTYPE(table, ctypes.c_uint32)(get_base()[0])(1)
    create_env, create_session = (ctypes.CFUNCTYPE(ctypes.c_void_p)(api[slot]) for slot in (3, 7))
    env, session = ctypes.c_void_p(), ctypes.c_void_p()
    path = str(MODEL) if sys.platform == "win32" else bytes(MODEL)
    os.environ["FERRULE_THREADS"] = "7"
    assert create_env(2, b"", ctypes.byref(env)) is None
    assert create_session(env, path, None, ctypes.byref(session)) is None
    del os.environ["FERRULE_THREADS"]
    assert " 7 threads" in ferrule.Device("cpu").description


def check_one_engine():
    """With all its kernels: a build that misses a compiler for them goes on without."""
    files = [path.read_bytes() for path in PACKAGE.rglob("*") if path.is_file()]
    (engine,) = [content for content in files if b"FERRULE_WORKER: expected" in content]
    if sys.platform != "darwin":
        assert b".entry ferrule_" in engine, "no CUDA kernels"
        assert b"GLSL.std.450" in engine, "no Vulkan kernels"


def check_the_command():
    """It is a script, and a command under it must not notice."""
    script = "import os, sys; print(sys.argv[1:], os.environ.get('LC_CTYPE')); sys.exit(42)"
    words = [sys.executable, "-c", script, "a b", "*", "", 'x"y', "--"]
    bare = {
        name: value for name, value in os.environ.items() if not name.startswith(("LC_", "LANG"))
    }
    ours = subprocess.run([PROGRAM, "exec", "--", *words], capture_output=True, env=bare)
    assert (ours.returncode, ours.stdout) == (
        42,
        subprocess.run(words, capture_output=True, env=bare).stdout,
    )
    if sys.platform == "linux":
        words = ["sh", "-c", "env | grep LC_CTYPE; grep SigIgn /proc/self/status"]
        seen = subprocess.check_output([PROGRAM, "exec", "--", *words], env=bare)
        assert seen == subprocess.check_output(words, env=bare)


check_one_pool()
check_origin()
check_demo(isolate=False)
check_demo(isolate=True)
check_model()
check_drop_in()
check_compare()
check_tensorrt()
check_one_engine()
check_the_command()
