"""Unmodified programs, each run on the real ONNX Runtime and then under `ferrule exec`.

`make test-clients` installs them, and names their Python in CLIENTS_PYTHON.
"""

import json
import os
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import pytest
import small_decoder
from numpy.testing import assert_allclose
from onnx import numpy_helper
from PIL import Image, ImageDraw, ImageFont

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
FERRULE = ROOT / "build" / "release" / "ferrule"
PYTHON = ROOT / os.environ.get("CLIENTS_PYTHON", ".cache/clients-all-venv/bin/python")
OFFLINE = {
    "ORT_DISABLE_TELEMETRY": "1",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}
RUN_LINE = "ferrule] a run has ended on "


class Outcome(NamedTuple):
    real: Any
    ours: Any
    runs: Counter
    """ferrule's, by the device that they ran on."""


def on_both(folder, program, *arguments, around_ours=()):
    env = os.environ | OFFLINE | {"FERRULE_LOG": "1", "YOLO_CONFIG_DIR": str(folder)}
    command = [PYTHON, HERE / "launch.py", HERE / "programs" / program, *arguments]
    results = []
    for before in ([], [*around_ours, FERRULE, "exec", "--"]):
        done = subprocess.run(
            before + command, cwd=folder, env=env, capture_output=True, text=True, timeout=300
        )
        assert done.returncode == 0, done.stderr
        report = json.loads(done.stdout.splitlines()[-1])
        assert report["real_engine"] == (not before)
        results.append(report["result"])
    devices = [line.split(RUN_LINE)[1] for line in done.stderr.splitlines() if RUN_LINE in line]
    return Outcome(*results, Counter(devices))


def small_network(path):
    model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    g (float[1, 8, height, width] x) => (float[1, 8, height, width] y) {
        a = Conv<pads = [1, 1, 1, 1]>(x, w)
        b = Sigmoid(a)
        y = Add(b, x)
    }""")
    weights = np.random.default_rng(0).standard_normal((8, 8, 3, 3), np.float32) / 8
    model.graph.initializer.append(numpy_helper.from_array(weights, "w"))
    onnx.save(model, path)
    return path


def from_16_threads(folder, *around_ours):
    model = small_network(folder / "model.onnx")
    outcome = on_both(folder, "threads.py", model, around_ours=around_ours)
    for expected, got in zip(outcome.real["outputs"], outcome.ours["outputs"], strict=True):
        assert_allclose(got, expected, rtol=0, atol=1e-5)
    return outcome


def test_directml_from_16_threads(tmp_path):
    _, ours, runs = from_16_threads(tmp_path, ROOT / "tools" / "with-lavapipe")
    assert ours["providers"] == ["DmlExecutionProvider", "CPUExecutionProvider"]
    assert runs == {"vulkan:0": 64}
    events = json.loads((tmp_path / ours["profile"]).read_text())
    steps = [each["args"]["op_name"] for each in events if each["cat"] == "Node"]
    # Each run copies to the card once and back once, so all that lies between ran there.
    assert steps.count("transfer") == 2 * 64 < len(steps)


def test_directml_from_16_threads_falls_back_without_vulkan(tmp_path):
    no_driver = [f"{name}={os.devnull}" for name in ("VK_ICD_FILENAMES", "VK_DRIVER_FILES")]
    real, ours, runs = from_16_threads(tmp_path, "env", *no_driver)
    assert ours["providers"] == real["providers"] == ["CPUExecutionProvider"]
    assert runs == {"cpu": 64}


def test_magika(tmp_path):
    files = {
        "bench/timing.py": "python",
        "src/graph/graph.cc": "cpp",
        "docs/python.md": "markdown",
        "Makefile": "makefile",
        "demo/pictures/tall.jpg": "jpeg",
    }
    real, ours, runs = on_both(tmp_path, "name_files.py", *(ROOT / name for name in files))
    assert [label for label, _ in ours] == [label for label, _ in real] == list(files.values())
    assert_allclose([score for _, score in ours], [score for _, score in real], rtol=0, atol=1e-5)
    assert runs["cpu"] >= 1


def test_ultralytics(tmp_path):
    pictures = ROOT / "demo" / "pictures"
    truth = json.loads((pictures / "truth.json").read_text())
    arguments = [ROOT / "demo" / "shapes.onnx", *(pictures / name for name in truth)]
    real, ours, runs = on_both(tmp_path, "detect.py", *arguments)
    for shapes, expected, got in zip(truth.values(), real["boxes"], ours["boxes"], strict=True):
        assert len(got) == len(shapes)
        assert_allclose(got, expected, rtol=0, atol=1e-2)  # Corners in pixels, score and class.
    assert (real["has_gpu_package"], ours["has_gpu_package"]) == (False, True)
    assert runs["cpu"] >= len(truth)


def test_rapidocr(tmp_path):
    lines = ["Invoice number 20417", "Twelve brass hinges", "Total due: 386.50"]
    page = Image.new("RGB", (640, 320), "white")
    for row, line in enumerate(lines):
        ImageDraw.Draw(page).text((60, 40 + 100 * row), line, "black", ImageFont.load_default(36))
    page.save(tmp_path / "page.png")
    real, ours, runs = on_both(tmp_path, "read_text.py", "page.png")
    assert ours["lines"] == real["lines"] == lines
    assert ours["boxes"] == real["boxes"]
    assert_allclose(ours["scores"], real["scores"], rtol=0, atol=1e-4)
    assert runs["cpu"] >= 3  # It finds, turns and reads the lines.


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    voice = [ROOT / ".cache" / "models" / name for name in ("piper.onnx", "piper.json")]
    text = "Please open the window and close the door."
    return on_both(tmp_path_factory.mktemp("speech"), "speak.py", *voice, text)


def test_piper(speech):
    real, ours, runs = speech
    assert 1 < len(ours["samples"]) / ours["rate"] < 5
    assert_allclose(ours["samples"], real["samples"], rtol=0, atol=1e-3)  # The loudest is 1.
    assert runs == {"cpu": 1}


def test_silero_vad(tmp_path, speech):
    rate, spoken = 16000, speech.real["samples"]
    times = np.arange(0, len(spoken), speech.real["rate"] / rate)
    samples = np.pad(np.interp(times, np.arange(len(spoken)), spoken), rate).astype(np.float32)
    np.save(tmp_path / "samples.npy", samples)
    real, ours, runs = on_both(tmp_path, "find_speech.py", "samples.npy")
    assert ours["spans"] == real["spans"]
    assert_allclose(ours["probabilities"], real["probabilities"], rtol=0, atol=1e-4)
    (span,) = ours["spans"]  # Between a second of silence at each end.
    assert_allclose([span["start"], span["end"]], [rate, len(samples) - rate], atol=0.3 * rate)
    assert runs == {"cpu": 2 * len(ours["probabilities"])}


def test_onnxruntime_genai(tmp_path):
    small_decoder.save(tmp_path)
    real, ours, _ = on_both(tmp_path, "generate.py", tmp_path)
    assert ours == real
    assert len({token for sequence in real[0] for token in sequence[5:]}) > 5
