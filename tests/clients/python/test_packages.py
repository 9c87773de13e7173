"""Unmodified programs, each run on the real ONNX Runtime and then under `ferrule exec`."""

import json
import os

import numpy as np
import onnx
import small_decoder
from both_engines import ROOT, on_both
from numpy.testing import assert_allclose
from onnx import numpy_helper
from PIL import Image, ImageDraw, ImageFont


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


def test_onnxruntime_genai(tmp_path):
    small_decoder.save(tmp_path)
    real, ours, _ = on_both(tmp_path, "generate.py", tmp_path)
    assert ours == real
    assert len({token for sequence in real[0] for token in sequence[5:]}) > 5
