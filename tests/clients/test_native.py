"""Rust, C++ and Go programs for ONNX Runtime, unchanged under `ferrule exec`.

`make test-clients` builds them. Those that CI leaves out have "full" in their names.
"""

import os
import re
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import client_models
import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"
CLIENTS = ROOT / "build/clients"
MANIFEST = ROOT / "tests/clients/rust/Cargo.toml"
PROGRAMS = {
    "ort1": CLIENTS / "rust/release/ort1",
    "ort2": CLIENTS / "rust/release/ort2",
    "cpp": CLIENTS / "cpp",
    "go": CLIENTS / "go",
}
# Rust and Go ask for a newer interface than conda-forge's library has.
REAL_LIBRARY = next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.1*"))
ENVIRONMENT = os.environ | {
    "ORT_DYLIB_PATH": str(REAL_LIBRARY),
    "ORT_DISABLE_TELEMETRY": "1",
    "FERRULE_LOG": "1",
}
STAND_INS = {
    "cpu": ["env", "CUDA_VISIBLE_DEVICES="],
    "cuda:0": [ROOT / "tools/with-cuda-double"],
    "vulkan:0": [ROOT / "tools/with-lavapipe"],
}
RUNS = {"ort1": 1, "ort2": 2, "cpp": 2, "go": 2}  # Of the model, apart from copies of tensors.


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Gives the arguments for a model: its path, and that of a picture as RGB bytes."""
    folder = tmp_path_factory.mktemp("clients")
    onnx.save(client_models.small_yolo(), folder / "yolo.onnx")
    onnx.save(client_models.small_rtdetr(), folder / "rtdetr.onnx")
    onnx.save(client_models.every_kind_of_field(), folder / "fields.onnx")
    models = {
        "shapes": (ROOT / "demo/shapes.onnx", 256),
        "yolo": (folder / "yolo.onnx", client_models.SIDE),
        "rtdetr": (folder / "rtdetr.onnx", client_models.SIDE),
        "fields": (folder / "fields.onnx", client_models.SIDE),
        "yolov8n": (ROOT / ".cache/models/yolov8n.onnx", 640),
        "rtdetr-l": (ROOT / ".cache/models/rtdetr-l.onnx", 640),
    }

    def arguments(name):
        model, side = models[name]
        picture = Image.open(ROOT / "demo/pictures/square.jpg").convert("RGB").resize((side, side))
        (folder / f"{side}.rgb").write_bytes(picture.tobytes())
        return [model, folder / f"{side}.rgb"]

    return arguments


def start(command, **environment):
    return subprocess.run(
        command, env=ENVIRONMENT | environment, capture_output=True, text=True, timeout=300
    )


def rows(result):
    assert result.returncode == 0, result.stderr
    numbers = np.array([line.split() for line in result.stdout.splitlines()], dtype=float)
    assert numbers.size > 0
    return numbers


def on_real(client, arguments):
    result = start([PROGRAMS[client], *arguments])
    assert "ferrule" not in result.stderr.replace(str(ROOT), "")
    return rows(result)


def on_ferrule(client, arguments, device="cpu"):
    result = start(
        [*STAND_INS[device], BUILD / "ferrule", "exec", "--", PROGRAMS[client], *arguments]
    )
    numbers = rows(result)
    runs = re.findall(r"^\[ferrule verbose.*\] ran on (\S+)", result.stderr, re.MULTILINE)
    assert runs[-RUNS[client] :] == [device] * RUNS[client], result.stderr
    return numbers


def assert_same_rows(actual, expected, tolerance=1e-3):
    """In any order, since boxes of nearly one score may swap."""
    assert actual.shape == expected.shape
    distances = (abs(actual[:, None] - expected) / (1 + abs(expected))).max(axis=2)
    assert distances.min(axis=0).max() < tolerance
    assert distances.min(axis=1).max() < tolerance


def assert_200_clean_exits(client, arguments, device):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: on_ferrule(client, arguments, device), range(200)))
    assert all(np.array_equal(result, results[0]) for result in results)


SMALL = [("ort1", "shapes"), ("ort2", "rtdetr"), ("cpp", "shapes")]


@pytest.mark.parametrize(("client", "model"), SMALL)
def test_gives_the_same_and_falls_back_from_cuda(files, client, model):
    arguments = [*files(model), "cuda"]
    assert_same_rows(on_ferrule(client, arguments), on_real(client, arguments))


@pytest.mark.parametrize(("client", "model"), SMALL[:2])
def test_exits_cleanly_200_times(files, client, model):
    assert_200_clean_exits(client, [*files(model), "cuda"], "cpu")


TOLERANCES = {"cuda": 1e-2, "directml": 1e-3}  # CUDA rounds factors to 11 bits by default.
GPUS = [("cuda", "cuda:0"), ("directml", "vulkan:0")]


@pytest.mark.parametrize(("provider", "device"), GPUS)
@pytest.mark.parametrize(
    ("client", "model"), [("ort1", "yolo"), ("ort2", "rtdetr"), ("cpp", "yolo")]
)
def test_on_a_gpu(files, client, model, provider, device):
    expected = on_real(client, [*files(model), "cpu"])
    actual = on_ferrule(client, [*files(model), provider], device)
    assert_same_rows(actual, expected, TOLERANCES[provider])


@pytest.mark.parametrize(("provider", "device"), GPUS)
@pytest.mark.parametrize(("client", "model"), [("ort1", "yolo"), ("ort2", "rtdetr")])
def test_full_exits_cleanly_200_times_on_a_gpu(files, client, model, provider, device):
    assert_200_clean_exits(client, [*files(model), provider], device)


@pytest.mark.parametrize(("client", "model"), [("ort1", "yolov8n"), ("ort2", "rtdetr-l")])
def test_full_size(files, client, model):
    arguments = [*files(model), "cuda"]
    assert_same_rows(on_ferrule(client, arguments), on_real(client, arguments))


def test_full_go_starts_twice(files):
    arguments = [*files("shapes"), REAL_LIBRARY]
    assert_same_rows(on_ferrule("go", arguments), on_real("go", arguments))


@pytest.mark.parametrize("model", ["fields", "rtdetr", "shapes"])
def test_runs_ort_files(files, tmp_path, model):
    source, picture = files(model)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = str(converted := tmp_path / "model.ort")
    onnxruntime.InferenceSession(source, options)
    assert converted.read_bytes()[4:8] == b"ORTM"
    expected = on_real("cpp", [source, picture, "cpu"])
    assert_same_rows(on_ferrule("cpp", [converted, picture, "cpu"]), expected)


def test_starts_through_cargo(files):
    """The compiler too must start under `exec`, so cargo may not answer for it from its cache."""
    arguments = [*files("rtdetr"), "cpu"]
    cargo = [os.environ.get("CARGO", "cargo"), "run", "--release", "--locked", "--package", "ort2"]
    result = start(
        [BUILD / "ferrule", "exec", "--", *cargo, "--manifest-path", MANIFEST, "--", *arguments],
        CARGO_TARGET_DIR=CLIENTS / "rust",
        CARGO_CACHE_RUSTC_INFO="0",
    )
    assert_same_rows(rows(result), on_real("ort2", arguments))
    assert "] ran on cpu" in result.stderr


def process_status(process):
    """Its state and its parent's id."""
    try:
        state, parent = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[:2]
    except OSError:
        return "", 0
    return state, int(parent)


def test_rust_survives_the_death_of_its_worker():
    survivor = [CLIENTS / "rust/release/survivor", ROOT / "demo/shapes.onnx"]
    with subprocess.Popen(
        [BUILD / "ferrule", "exec", "--", *survivor],
        env=os.environ | {"FERRULE_ISOLATE": "1"},
        stdout=subprocess.PIPE,
        text=True,
    ) as client:
        try:
            assert client.stdout.readline() == "running\n"
            processes = filter(str.isdigit, os.listdir("/proc"))
            (worker,) = [int(each) for each in processes if process_status(each)[1] == client.pid]
            # A death between two runs gives no error, so the worker is held until one waits for it.
            os.kill(worker, signal.SIGSTOP)
            for process, states in [(worker, ("T", "")), (client.pid, ("S", "Z"))]:
                while process_status(process)[0] not in states:
                    time.sleep(0.001)
            os.kill(worker, signal.SIGKILL)
            error, again = client.communicate(timeout=120)[0].splitlines()
        finally:
            client.kill()
    assert f"the worker (process {worker}) was killed by signal 9 (SIGKILL)" in error
    assert (again, client.returncode) == ("running again", 0)


def test_an_isolated_client_uses_a_gpu_and_loads_no_driver(files):
    client, model = "ort1", "yolo"
    command = [*STAND_INS["vulkan:0"], BUILD / "ferrule", "exec", "--", PROGRAMS[client]]
    result = start([*command, *files(model), "directml"], FERRULE_ISOLATE="1", LD_DEBUG="files")
    assert_same_rows(rows(result), on_real(client, [*files(model), "cpu"]))
    # The loader starts each line with the id of its process.
    loading = re.findall(r"^ *(\d+):\s+file=(\S+)", result.stderr, re.MULTILINE)
    with_driver = {process for process, name in loading if "libvulkan" in name}
    with_client = {process for process, name in loading if "libonnxruntime" in name}
    assert with_driver and with_client and not with_driver & with_client


def test_needs_only_the_library_path(files):
    """The loader takes the library for the release that the program was linked against."""
    result = start([PROGRAMS["cpp"], *files("shapes"), "cpu"], LD_LIBRARY_PATH=BUILD / "drop_in")
    assert result.returncode == 0
    assert {line[:9] for line in result.stderr.splitlines()} == {"[ferrule "}


def test_exports_only_what_onnx_runtime_does():
    library = BUILD / "drop_in/libonnxruntime.so.1"
    listing = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    names = {line.split()[-1] for line in listing.splitlines()}
    others = {name for name in names if not re.match("VERS_|OrtSessionOptionsAppendExec", name)}
    assert others == {"OrtGetApiBase"}
