"""The kernels' tests and a whole model, on processors that qemu emulates."""

import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "demo/shapes.onnx"
ARM = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu"]

# The emulator, the build and the best instruction set of each.
PROCESSORS = {
    "cortex-a53": ([*ARM, "cortex-a53"], "arm", "neon"),
    "neoverse-n1": ([*ARM, "neoverse-n1"], "arm", "neon-dot"),
    "large-pages": ([*ARM, "neoverse-n1", "-p", "65536"], "arm", "neon-dot"),
    "nehalem": (["qemu-x86_64", "-cpu", "Nehalem"], "release", "baseline"),
}


def run(processor, program, *arguments):
    emulator, build, _ = PROCESSORS[processor]
    command = [*emulator, ROOT / "build" / build / program, *arguments]
    environment = {name: text for name, text in os.environ.items() if name != "FERRULE_ISA"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("processor", "tests"),
    [
        ("cortex-a53", "*"),
        ("neoverse-n1", "Byte*:Packed*"),  # Its floats are those of the one above.
        ("nehalem", "*"),
    ],
)
def test_kernels(processor, tests):
    printed = run(processor, "tests/cpu_test", "--gtest_brief=1", f"--gtest_filter={tests}")
    assert "[  PASSED  ] 0 tests" not in printed


@pytest.mark.parametrize("processor", PROCESSORS)
def test_the_best_instruction_set_is_chosen(processor):
    assert f"cpu ({PROCESSORS[processor][2]}, " in run(processor, "ferrule", "doctor")


@pytest.mark.parametrize("processor", PROCESSORS)
def test_a_whole_model_agrees_with_onnx_runtime(processor, tmp_path):
    peer = onnxruntime.InferenceSession(MODEL)
    (declared,), (output,) = peer.get_inputs(), peer.get_outputs()
    picture = Image.open(ROOT / "demo/pictures/square.jpg").resize(declared.shape[:1:-1])
    images = np.ascontiguousarray(np.float32(picture).transpose(2, 0, 1)[None] / 255)
    np.save(tmp_path / "images.npy", images)

    run(processor, "ferrule", "run", MODEL, tmp_path / "images.npy", "-o", tmp_path)

    (expected,) = peer.run(None, {declared.name: images})
    actual = np.load(tmp_path / f"{output.name}.npy")
    assert expected[0, 4:].max() > 0.5  # It finds something.
    np.testing.assert_allclose(actual[0, :4], expected[0, :4], atol=1e-2)  # Pixels.
    np.testing.assert_allclose(actual[0, 4:], expected[0, 4:], atol=1e-4)  # Scores.
