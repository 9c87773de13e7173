"""The five programs that ferrule was made for, on Linux and under Wine, each on a GPU's stand-in.

`make test-founding` and `make test-windows-clients` build them. STARTS says how often each starts.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from test_native import BUILD, CLIENTS, ROOT, assert_same_rows, files, on_real, rows  # noqa: F401

STARTS = int(os.environ.get("STARTS", "200"))
HERE = Path(__file__).resolve().parent
LAVAPIPE = ["env", "VALIDATE=0", ROOT / "tools/with-lavapipe"]
INSTALLED = (
    "import ferrule, runpy, sys; ferrule.install_as_onnxruntime(); del sys.argv[0];"
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


class Linux:
    """As it is built."""

    start = ("env", f"PYTHONPATH={BUILD / 'python'}")
    python = sys.executable
    exec = (BUILD / "ferrule", "exec", "--")
    double = (ROOT / "tools/with-cuda-double",)

    def rust(self, name, linked):
        return CLIENTS / ("rust-linked" if linked else "rust") / "release" / name

    def tensorrt(self):
        return [*self.double, BUILD / "tests/trt/trt_client"]


class Wine:
    """As pip has installed it from the wheel."""

    scripts = ROOT / "build/windows-venv/Scripts"
    start = ("wine",)
    python = scripts / "python.exe"
    exec = (scripts / "ferrule.exe", "exec", "--")
    double = ()  # It lies beside the programs.

    def rust(self, name, linked):
        folder = CLIENTS / ("rust-linked" if linked else "rust")
        return folder / f"x86_64-pc-windows-gnu/release/{name}.exe"

    def tensorrt(self):
        return [*self.start, *self.exec, CLIENTS / "windows/trt_client.exe"]


@pytest.fixture(params=[Linux(), Wine()], ids=["linux", "wine"])
def system(request):
    return request.param


def run(*command, status=0):
    environment = os.environ | {"FERRULE_LOG": "1"}
    result = subprocess.run(
        command,
        cwd=ROOT,
        env=environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == status, result.stderr[-2000:]
    return result


def alike_each_time(starts, device, *command):
    """The first of some starts that all exit cleanly, print the same, and use `device`."""

    def start(_):
        result = run(*command)
        assert re.search(f"(ran|ended|engine) on {device}", result.stderr), result.stderr[-2000:]
        assert "Traceback" not in result.stderr, result.stderr[-2000:]
        return result

    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(start, range(starts)))
    assert len({result.stdout for result in results}) == 1
    return results[0]


@pytest.mark.parametrize("program", ["one_session.py", "own_sessions.py"])
def test_python_on_directml(system, files, program):  # noqa: F811
    arguments = [HERE / "python/programs" / program, files("yolo")[0]]
    real = run(*system.start, system.python, *arguments, "0")
    assert "ferrule" not in real.stderr.replace(str(ROOT), "")
    for starts, way in [
        (STARTS, [*system.exec, system.python]),
        (max(STARTS // 10, 1), [system.python, "-c", INSTALLED]),
    ]:
        result = alike_each_time(
            starts, "vulkan:0", *LAVAPIPE, *system.start, *way, *arguments, "3"
        )
        ours = json.loads(result.stdout)
        assert ours["providers"] == ["DmlExecutionProvider", "CPUExecutionProvider"]
        np.testing.assert_allclose(ours["outputs"], json.loads(real.stdout)["outputs"], atol=1e-5)


RUST = [("ort1", "yolo"), ("ort2", "rtdetr")]


@pytest.mark.parametrize(("client", "model"), RUST)
def test_rust_with_default_features_on_cuda(system, files, client, model):  # noqa: F811
    command = [*system.double, *system.start, *system.exec, system.rust(client, linked=True)]
    result = alike_each_time(STARTS, "cuda:0", *command, *files(model), "cuda")
    assert_same_rows(rows(result), on_real(client, [*files(model), "cpu"]), 1e-2)  # In TF32.


@pytest.mark.parametrize("linked", [True, False], ids=["linked", "load-dynamic"])
@pytest.mark.parametrize(("client", "model"), RUST)
def test_rust_on_directml(system, files, client, model, linked):  # noqa: F811
    command = [*LAVAPIPE, *system.start, *system.exec, system.rust(client, linked)]
    result = alike_each_time(max(STARTS // 10, 1), "vulkan:0", *command, *files(model), "directml")
    assert_same_rows(rows(result), on_real(client, [*files(model), "cpu"]))


def test_tensorrt_from_32_threads(system, files):  # noqa: F811
    model, picture = files("yolo")
    result = alike_each_time(STARTS, "cuda:0", *system.tensorrt(), model, "32", picture)
    planes = np.fromfile(picture, np.uint8).reshape(1, 64, 64, 3).transpose(0, 3, 1, 2)
    feeds = {"images": planes.astype(np.float32) / 255}
    (expected,) = onnxruntime.InferenceSession(model).run(None, feeds)
    np.testing.assert_allclose(rows(result)[0], expected.ravel(), atol=1e-5)


@pytest.mark.parametrize(("client", "model"), RUST)
def test_cargo_run_on_linux_needs_no_change(files, client, model):  # noqa: F811
    cargo = [os.environ.get("CARGO", "cargo"), "run", "--release", "--locked", "--package", client]
    places = [
        "--manifest-path",
        HERE / "rust/linked/Cargo.toml",
        "--target-dir",
        CLIENTS / "rust-linked",
    ]
    result = alike_each_time(1, "cpu", *Linux.exec, *cargo, *places, "--", *files(model), "cpu")
    assert_same_rows(rows(result), on_real(client, [*files(model), "cpu"]))


@pytest.mark.parametrize(("client", "model"), RUST)
def test_a_static_release_on_linux_needs_no_exec(files, client, model):  # noqa: F811
    program = CLIENTS / "static" / client
    assert b"onnxruntime" not in subprocess.check_output(["readelf", "--dynamic", program])
    result = alike_each_time(1, "vulkan:0", *LAVAPIPE, program, *files(model), "directml")
    assert_same_rows(rows(result), on_real(client, [*files(model), "cpu"]))


def test_a_release_under_wine_needs_one_dll_and_takes_no_other(files, tmp_path):  # noqa: F811
    """`ort` 1 has left the real library beside a program that ran on it before."""
    program = shutil.copy(Wine().rust("ort1", linked=True), tmp_path)
    packages = Wine.scripts.parent / "Lib/site-packages"
    shutil.copy(packages / "ferrule/lib/ferrule/ferrule.dll", tmp_path)
    shutil.copy(packages / "onnxruntime/capi/onnxruntime.dll", tmp_path)
    result = alike_each_time(1, "cpu", "wine", program, *files("yolo"), "cpu")
    assert_same_rows(rows(result), on_real("ort1", [*files("yolo"), "cpu"]))


def test_microsofts_abi_under_wine_reaches_both_c_interfaces():
    command = [*Wine.start, *Wine.exec, CLIENTS / "windows/microsoft_abi.exe"]
    run(*command, status=42)
