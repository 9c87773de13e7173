"""Full-size models on a GPU against the CPU.

Each runs in a process of its own: on lavapipe under the validation layer, or else on the device
that FERRULE_TEST_DEVICES names.
"""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
from bench import models
from bench.accuracy import relative_error

ROOT = Path(__file__).resolve().parents[2]
NAMES = ("mobilenetv2", "resnet50", "yolov8n", "yolo11n", "minilm", "vit-b16", "rtdetr-l")
RUN_ONCE = ("vit-b16", "rtdetr-l")  # A software driver takes minutes over them.
TOLERANCE = 5e-3

# Each row's length, and the length that the batch is padded to.
BATCHES = [([17], 17), ([1], 1), ([9, 31, 2], 40), ([128], 128), ([5], 17)]


def compare(name, device):
    gpu, cpu = (ferrule.InferenceSession(models.path(name), device=on) for on in (device, "cpu"))
    pairs = [[models.feeds(name, seed) for seed in (0, 1)]]
    if name not in models.PICTURE_INPUTS:
        pairs = [[models.sentences(name, *batch, seed) for seed in (0, 1)] for batch in BATCHES]
    for feeds, other_feeds in pairs:
        expected, other = cpu.run(None, feeds)[0], cpu.run(None, other_feeds)[0]
        # A profile shows where each step has run. The run without one has fewer barriers.
        steps = []
        errors = [relative_error(name, gpu._run((), feeds, (), None, steps)[0], expected, other)]
        if name not in RUN_ONCE:
            errors.append(relative_error(name, gpu.run(None, other_feeds)[0], other, expected))
        print(f"{name} on {device}: {len(steps)} steps, error {max(errors):.1e}")
        assert steps
        assert [(node, kernel) for node, kernel, *_ in steps if kernel.endswith("(host)")] == []
        assert max(errors) < TOLERANCE


@pytest.mark.parametrize("name", NAMES)
def test_model_runs_wholly_on_the_gpu_and_matches_the_cpu(name):
    device = os.environ.get("FERRULE_TEST_DEVICES")
    wrapper = [] if device else [ROOT / "tools/with-lavapipe", "env", "FERRULE_GPU_TIMEOUT=1500"]
    paths = [str(ROOT), str(Path(ferrule.__file__).parent.parent)]
    subprocess.run(
        [*wrapper, sys.executable, __file__, name, device or "vulkan"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        check=True,
        timeout=1800,
    )


if __name__ == "__main__":
    compare(*sys.argv[1:])
