"""ferrule.Detector with several pictures in a run, on the CPU and on the stand-ins for GPUs."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import helper

import ferrule
from detectors import LABELS, SCORES, SHARES, SIDE, outputs_of, rows
from places import on_linux
from small_models import DEVICE, build, tensor
from test_cuda import pytest_on_the_double
from test_gpu import on_lavapipe

SIZES = [(64, 128), (20, 90), (64, 128), (70, 31), (64, 64)] * 2 + [(64, 128)] * 7
PICTURES = [np.full((*size, 3), 15 * i, np.uint8) for i, size in enumerate(SIZES)]


def responsive(outputs, batch, metadata=None, sides=(SIDE, SIDE)):
    """Its outputs are these, but their fractions grow with the picture's brightness."""
    nodes = [helper.make_node("ReduceMean", ["images"], ["mean"], axes=[1, 2, 3], keepdims=0)]
    inputs, declared, weights = [tensor("images", [batch, 3, *sides])], [], {}
    for name, value in outputs.items():
        weights[f"{name}_shape"] = np.int64([-1] + [1] * (value.ndim - 1))
        weights[f"{name}_gain"] = np.float32(0.05) * (value % 1 != 0)
        weights[f"{name}_value"] = value.astype(np.float32)
        nodes += [
            helper.make_node("Reshape", ["mean", f"{name}_shape"], [f"{name}_mean"]),
            helper.make_node("Mul", [f"{name}_mean", f"{name}_gain"], [f"{name}_rise"]),
            helper.make_node("Add", [f"{name}_rise", f"{name}_value"], [name]),
        ]
        declared.append(tensor(name, [batch, *value.shape[1:]]))
    if "shares" in outputs:  # The authors' RT-DETR.
        inputs.append(tensor("orig_target_sizes", [batch, 2], "i8"))
        nodes += [
            helper.make_node("Cast", ["orig_target_sizes"], ["size"], to=1),
            helper.make_node("Concat", ["size", "size"], ["sides"], axis=1),
            helper.make_node("Reshape", ["sides", "row"], ["scale"]),
            helper.make_node("Mul", ["shares", "scale"], ["boxes"]),
        ]
        weights["row"] = np.int64([-1, 1, 4])
        declared.append(tensor("boxes", [batch, 4, 4]))
    return build(nodes, inputs, declared, weights, metadata)


LAYOUTS = "yolov5", "yolov8", "yolov10", "rtdetr", "rtdetr-top", "hf-detr", "hf-rtdetr"
OUTPUTS = {layout: outputs_of(layout) for layout in LAYOUTS} | {
    "rtdetr-original": {"shares": rows(4, SHARES), "labels": LABELS.T, "scores": SCORES.T},
    "classes": {"output0": SCORES.T},
}


def detector_of(layout, batch, metadata=None, **shape):
    model = responsive(OUTPUTS[layout], batch, metadata, **shape)
    task = "classify" if layout == "classes" else None
    return ferrule.Detector(model, device=DEVICE, layout=layout, task=task)


def numbers(found):
    return [[*each.box, each.score, each.label] for each in found]


def assert_each_is_as_if_alone(detector, alone):
    results = detector.detect_batch(PICTURES)
    assert len({str(numbers(found)) for found in results}) == len(PICTURES)
    for picture, found in zip(PICTURES, results, strict=True):
        assert_allclose(numbers(found), numbers(alone.detect(picture)), atol=1e-3)
    return results


@pytest.mark.parametrize("layout", OUTPUTS)
def test_a_fixed_batch(layout):
    detector = detector_of(layout, 3)
    assert detector.batch_size == 3
    results = assert_each_is_as_if_alone(detector, detector_of(layout, 1))
    assert detector.detect(PICTURES[1]) == results[1]


def test_an_open_batch_with_canvases_of_several_sizes():
    metadata = {"stride": "16", "imgsz": "[64, 64]"}
    detector = detector_of("yolov8", "n", metadata, sides=("h", "w"))
    assert detector.batch_size == (8 if DEVICE else 1)
    assert_each_is_as_if_alone(detector, detector)


def test_each_picture_has_its_own_prototypes():
    ramp = np.linspace(-0.05, 0.001, 256).reshape(1, 1, 16, 16).transpose(0, 1, 3, 2)
    outputs = {"output0": rows(300, [[0, 0, 64, 64, 1, 0, 1]]), "output1": ramp}
    models = (responsive(outputs, batch, {"task": "segment"}) for batch in (4, 1))
    batched, alone = (ferrule.Detector(model, device=DEVICE) for model in models)
    areas = [found.mask.sum() for (found,) in batched.detect_batch(PICTURES[-6:])]
    assert areas == sorted(set(areas)) == [alone.detect(p)[0].mask.sum() for p in PICTURES[-6:]]


@pytest.mark.parametrize(
    "metadata, on_a_gpu",
    [({}, 1), ({"args": "{'nms': True}", "batch": "4"}, 4), ({"end2end": "True", "batch": "1"}, 8)],
)
def test_an_exported_suppression_gets_no_more_than_its_own_batch(metadata, on_a_gpu):
    assert detector_of("yolov10", "n", metadata).batch_size == (on_a_gpu if DEVICE else 1)


def test_refuses_outputs_of_another_batch():
    nodes = [helper.make_node("Identity", ["value"], ["y"])]
    inputs, value = [tensor("images", [2, 3, SIDE, SIDE])], OUTPUTS["yolov8"]["output0"]
    model = build(nodes, inputs, [tensor("y", value.shape)], {"value": value})
    with pytest.raises(ferrule.Unsupported, match='"y" to have a batch of 2'):
        ferrule.Detector(model, device=DEVICE).detect(PICTURES[0])


def test_takes_any_iterable_of_pictures():
    def refilled(frame):
        for picture in PICTURES[-4:]:
            frame[:] = picture
            yield frame

    detector = detector_of("yolov8", 3)
    expected = detector.detect_batch(PICTURES[-4:])
    assert detector.detect_batch(refilled(PICTURES[0].copy())) == expected
    assert detector.detect_batch(np.stack(PICTURES[-4:])) == expected
    assert detector.detect_batch([]) == []
    for one in PICTURES[0], "a.png", b"", None:
        with pytest.raises(ferrule.InvalidArgument, match="expected a list of pictures"):
            detector.detect_batch(one)


THE_REST = __file__, "-k", "not stand_in"


@on_linux
def test_on_the_stand_in_for_cuda():
    pytest_on_the_double(*THE_REST)


def test_on_the_stand_in_for_vulkan():
    on_lavapipe(sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *THE_REST)
