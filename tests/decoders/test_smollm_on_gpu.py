"""SmolLM2-135M at 4 bits runs on a GPU, and matches the CPU.

It runs in a process of its own: on lavapipe under the validation layer, or else on the device that
FERRULE_TEST_DEVICES names.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx

import ferrule
from bench.decoders import ROOT, folder_of

MODEL = folder_of("smollm2-135m") / "model.onnx"
PROMPT = [504, 1463, 282, 260, 9885, 2327, 5316]
CAPACITY = 16


def on_cpu() -> ferrule.InferenceSession:
    """Its activations are not rounded, as on a GPU."""
    model = onnx.load(MODEL)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 1
    return ferrule.InferenceSession(model.SerializeToString())


def is_about_lengths(node: str, kernel: str) -> bool:
    return "attn_mask_subgraph" in node or kernel.startswith(("plain Cache", "copy"))


def compare(device: str) -> None:
    gpu, cpu = ferrule.InferenceSession(MODEL, device=device), on_cpu()
    names = [each.name for each in gpu.get_inputs() if each.name.startswith("past")]
    caches = {name: np.zeros((1, 3, CAPACITY, 64), np.float32) for name in names}
    new, total = PROMPT, 0
    for turn in range(4):
        total += len(new)
        feeds = {"input_ids": np.array([new]), "attention_mask": np.ones((1, total), np.int64)}
        feeds |= caches
        # A profile shows where each step has run. Later runs have fewer barriers, and replay.
        steps = [] if turn < 2 else None
        ours, expected = gpu._run((), feeds, (), None, steps), cpu.run(None, feeds)
        error = max(
            np.abs(a - b).max() / np.abs(b).max() for a, b in zip(ours, expected, strict=True)
        )
        print(f"{len(new)} of {total} tokens on {device}: error {error:.1e}")
        assert error < 1e-4
        if steps is not None:
            kernels = [kernel for _, kernel, *_ in steps]
            assert kernels.count("attention banded") == 30
            assert "linear" not in kernels and "linear packed" in kernels
            on_host = [(node, kernel) for node, kernel, *_ in steps if kernel.endswith("(host)")]
            assert [step for step in on_host if not is_about_lengths(*step)] == []
        outputs = dict(zip((each.name for each in gpu.get_outputs()), ours, strict=True))
        caches = {name: outputs[name.replace("past_key_values", "present")] for name in names}
        new = [int(outputs["logits"][0, -1].argmax())]


def test_only_lengths_stay_on_the_host() -> None:
    device = os.environ.get("FERRULE_TEST_DEVICES")
    wrapper = [] if device else [ROOT / "tools/with-lavapipe", "env", "FERRULE_GPU_TIMEOUT=1500"]
    paths = [str(ROOT), str(Path(ferrule.__file__).parent.parent)]
    subprocess.run(
        [*wrapper, sys.executable, __file__, device or "vulkan"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        check=True,
        timeout=1800,
    )


if __name__ == "__main__":
    compare(sys.argv[1])
