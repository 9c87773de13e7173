"""Full-size models on a GPU against the CPU.

Each runs in a process of its own: on lavapipe under the validation layer, or else on the device
that FERRULE_TEST_DEVICES names.
"""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
from bench import models, samples, tasks
from bench.accuracy import relative_error

ROOT = Path(__file__).resolve().parents[2]
NAMES = ("mobilenetv2", "resnet50", "yolov8n", "yolo11n", "minilm", "vit-b16", "rtdetr-l")
RUN_ONCE = ("vit-b16", "rtdetr-l")  # A software driver takes minutes over them.
TOLERANCE = 5e-3

# Each row's length, and the length that the batch is padded to.
BATCHES = [([17], 17), ([1], 1), ([9, 31, 2], 40), ([128], 128), ([5], 17)]


def sessions(model, device):
    return (ferrule.InferenceSession(model, device=on) for on in (device, "cpu"))


def run_wholly_on_device(session, feeds):
    """The outputs, and the profile that shows where each step has run."""
    steps = []
    outputs = session._run((), feeds, (), None, steps)
    assert steps
    assert [(node, kernel) for node, kernel, *_ in steps if kernel.endswith("(host)")] == []
    assert [kernel for _, kernel, *_ in steps if kernel.startswith("plain")] == []
    return outputs, steps


def compare(name, device):
    gpu, cpu = sessions(models.path(name), device)
    pairs = [[models.feeds(name, seed) for seed in (0, 1)]]
    if name not in models.PICTURE_INPUTS:
        pairs = [[models.sentences(name, *batch, seed) for seed in (0, 1)] for batch in BATCHES]
    for feeds, other_feeds in pairs:
        expected, other = cpu.run(None, feeds)[0], cpu.run(None, other_feeds)[0]
        (actual, *_), steps = run_wholly_on_device(gpu, feeds)
        errors = [relative_error(name, actual, expected, other)]
        if name not in RUN_ONCE:  # A run without a profile has fewer barriers.
            errors.append(relative_error(name, gpu.run(None, other_feeds)[0], other, expected))
        print(f"{name} on {device}: {len(steps)} steps, error {max(errors):.1e}")
        assert max(errors) < TOLERANCE


def with_outputs(path, names, device):
    options = ferrule.SessionOptions()
    options.extra_outputs = names
    return ferrule.InferenceSession(path, options, device=device)


def cut_at(model, values, device):
    """A session that also gives these tensors, and the feeds that their readers take instead."""
    graph = model.graph
    for node in graph.node:
        node.input[:] = [f"{name} fed" if name in values else name for name in node.input]
    for name, value in values.items():
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(f"{name} fed", kind, value.shape))
        graph.output.append(onnx.helper.make_tensor_value_info(name, kind, value.shape))
    session = ferrule.InferenceSession(model.SerializeToString(), device=device)
    return session, {f"{name} fed": value for name, value in values.items()}


def compare_detections(name, device):
    """A near tie in score decides which of two boxes hides the other.

    So the network's predictions must be close to the CPU's, and the detections exactly those that
    the CPU finds in the same predictions.
    """
    path = models.path(name)
    model = onnx.load(path)
    # Ultralytics wraps the network, whose nodes then have this prefix.
    middle = [node for node in model.graph.node if node.name.startswith("/model/")][-1].output[0]
    feeds = models.feeds(name)
    (actual,), steps = run_wholly_on_device(ferrule.InferenceSession(path, device=device), feeds)
    (predicted,) = with_outputs(path, [middle], device).run([middle], feeds)
    cpu = with_outputs(path, [middle], "cpu")
    expected, other = (cpu.run([middle], models.feeds(name, seed))[0] for seed in (0, 1))
    error = relative_error(name, predicted, expected, other)
    print(f"{name} on {device}: {len(steps)} steps, error {error:.1e}")
    assert error < TOLERANCE
    assert "suppress" in (kernel for _, kernel, *_ in steps)

    rest, fed = cut_at(model, {middle: predicted}, "cpu")
    np.testing.assert_array_equal(actual, rest.run(None, feeds | fed)[0])
    # Every row has a box, and many that scored more than the last have been suppressed.
    scores = actual[0, :, 4]
    assert scores.min() > 0
    assert np.count_nonzero(predicted[0, 4:].max(axis=0) > scores[-1]) > 1.2 * len(scores)


def compare_quantized(name, device):
    """A sum near a tie may round to the next byte, and later layers spread that change.

    So each layer is held to the CPU's bytes, given the CPU's bytes as its inputs. The whole model
    may be about as far from the CPU as the CPU is from itself without its rewrites.
    """
    feeds = models.feeds(name)
    gpu, cpu = sessions(models.path(name), device)
    (actual,), steps = run_wholly_on_device(gpu, feeds)
    options = ferrule.SessionOptions()
    options.graph_optimization_level = ferrule.GraphOptimizationLevel.ORT_DISABLE_ALL
    as_written = ferrule.InferenceSession(models.path(name), options, device="cpu")
    expected, unoptimized = cpu.run(None, feeds)[0], as_written.run(None, feeds)[0]
    for part in np.s_[:, :4], np.s_[:, 4:]:
        error, spread = (np.linalg.norm((y - expected)[part]) for y in (actual, unoptimized))
        print(f"{name} on {device}: {len(steps)} steps, {error / spread:.2f} of the CPU's spread")
        assert error < 1.25 * spread

    model = onnx.load(models.path(name))
    names = [node.output[0] for node in model.graph.node if node.op_type == "QuantizeLinear"]
    wanted = with_outputs(models.path(name), names, "cpu").run(names, feeds)
    layers, fed = cut_at(model, dict(zip(names, wanted, strict=True)), device)
    (_, *codes), _ = run_wholly_on_device(layers, feeds | fed)
    gaps = [np.abs(a.astype(int) - b) for a, b in zip(codes, wanted, strict=True)]
    share = max(gap.mean() for gap in gaps)
    print(f"{name} on {device}: at most {share:.1e} of the bytes differ in {len(gaps)} tensors")
    assert max(gap.max() for gap in gaps) <= 1
    assert share < 1e-3


def compare_objects(name, device):
    """With its activations in float16, a trained detector finds what it finds in float32."""
    gpu = ferrule.InferenceSession(
        models.path(name), ferrule.SessionOptions(precision="fast"), device=device
    )
    cpu = ferrule.InferenceSession(models.path(name), device="cpu")
    for index in 0, 1:
        photograph = samples.photograph(index)
        actual = tasks.find_objects(lambda feeds: run_wholly_on_device(gpu, feeds)[0], photograph)
        expected = tasks.find_objects(lambda feeds: cpu.run(None, feeds), photograph)
        assert [label for label, _ in actual] == [label for label, _ in expected] != []
        gap = np.abs(np.subtract([box for _, box in actual], [box for _, box in expected])).max()
        print(f"{name} on {device}: the same {len(actual)} objects, within {gap:.2f} pixels")
        assert gap < 0.005 * max(photograph.size)


COMPARISONS = dict.fromkeys(NAMES, compare) | {
    "detr": compare_objects,
    "yolov8n-nms": compare_detections,
    "yolov8n-qdq": compare_quantized,
}


@pytest.mark.parametrize("name", COMPARISONS)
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
    COMPARISONS[sys.argv[1]](*sys.argv[1:])
