"""The clients' DirectML path, on the library as TSan builds it. See `make test-clients-tsan`."""

import re
import subprocess
import sys

import pytest
from test_native import CLIENTS, ROOT, files, start  # noqa: F401

DROP_IN = ROOT / "build/tsan/drop_in"
RUNTIME = subprocess.check_output(["c++", "-print-file-name=libtsan.so"], text=True).strip()


def assert_no_race_on_vulkan(command):
    result = start(
        [ROOT / "tools/with-lavapipe", "env", f"LD_PRELOAD={RUNTIME}", *command],
        LD_LIBRARY_PATH=DROP_IN,
        ORT_DYLIB_PATH=DROP_IN / "libonnxruntime.so.1",
        PYTHONPATH=DROP_IN / "python",
        TSAN_OPTIONS="verbosity=1",
    )
    assert "Running under ThreadSanitizer" in result.stderr
    assert "WARNING: ThreadSanitizer" not in result.stderr
    assert result.returncode == 0, result.stderr
    assert re.search("(ran|has ended) on vulkan:0", result.stderr)


@pytest.mark.parametrize(("client", "model"), [("ort1", "yolo"), ("ort2", "rtdetr")])
def test_rust(files, client, model):  # noqa: F811
    (program,) = CLIENTS.glob(f"rust-tsan/*/release/{client}")
    assert_no_race_on_vulkan([program, *files(model), "directml"])


def test_cpp(files):  # noqa: F811
    assert_no_race_on_vulkan([CLIENTS / "cpp", *files("yolo"), "directml"])


def test_python_from_16_threads(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/clients/python")
    from test_packages import HERE, small_network

    monkeypatch.chdir(tmp_path)
    model = small_network(tmp_path / "model.onnx")
    assert_no_race_on_vulkan([sys.executable, HERE / "programs/threads.py", model])
