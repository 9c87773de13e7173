"""Detection beside ultralytics' own `predict`, and with a trained DETR on photographs."""

import collections
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import ferrule
from bench import models
from bench.ultralytics_peer import ENVIRONMENT, photographs, run_ferrule, run_ultralytics
from demo import scenes, task_models
from demo.drawing import PICTURES


def distances(boxes, others):
    """For each box, how far the sides of the nearest other one of its class are, in pixels."""
    return [
        min(
            (
                np.abs(np.subtract(box["box"], other["box"])).max()
                for other in others
                if other["class"] == box["class"]
            ),
            default=np.inf,
        )
        for box in boxes
    ]


def assert_agree(model, pictures, out, confidence=0.25):
    ours = run_ferrule(model, pictures, out, "--format", "none", "--confidence", confidence)
    theirs, _ = run_ultralytics(model, pictures, "--confidence", confidence)
    for mine, peer in zip(ours, theirs, strict=True):
        found, expected = mine["detections"], peer["detections"]
        assert mine["picture"] == peer["picture"]
        assert len(found) == len(expected) >= 3
        assert max(distances(found, expected) + distances(expected, found)) < 1


# The untrained RT-DETR scores nothing near the usual confidence.
@pytest.mark.parametrize(
    "name, confidence", [("yolov8n", 0.25), ("yolov8n-dynamic", 0.25), ("rtdetr-l", 0.001)]
)
def test_boxes_are_those_of_ultralytics(name, confidence, tmp_path):
    assert_agree(models.path(name), photographs()[0].parent, tmp_path, confidence)


def test_a_trained_model_agrees_on_jpeg_files(tmp_path):
    assert_agree(PICTURES.parent / "shapes.onnx", PICTURES, tmp_path)


SIZES = [(480, 320), (333, 517), (1920, 1080), (320, 320), (200, 151), (701, 290), (1280, 720)]
CONFIDENCE = 0.05  # Low, so that there is much to suppress.
EXPORTS = [
    pytest.param(file, task, id=file.stem)
    for name, task in task_models.MODELS.items()
    for file in task_models.exports(name)
]


def draw_scenes(task, folder):
    rng = np.random.default_rng(1)
    paths = [folder / f"{width}x{height}.png" for width, height in SIZES]
    for path, size in zip(paths, SIZES, strict=True):
        side = min(size) if task == "classify" else max(size)
        scenes.draw(rng, task, *size, side / task_models.side_of(task))[0].save(path)
    return paths


def assert_same(found, peer, index):
    assert found.label == peer["labels"][index]
    assert found.score == pytest.approx(peer["scores"][index], abs=0.01)
    if "boxes" in peer:
        assert_allclose(found.box, peer["boxes"][index], atol=1)
    if "keypoints" in peer:
        assert_allclose(found.keypoints[:, :2], peer["keypoints"][index, :, :2], atol=1)
        assert_allclose(found.keypoints[:, 2], peer["keypoints"][index, :, 2], atol=0.01)
    if "rotated" in peer:
        assert_allclose(found.rotated_box.corners, peer["corners"][index], atol=1)
        assert found.rotated_box.angle == pytest.approx(peer["rotated"][index, 4], abs=0.01)
    if "masks" in peer:
        mine, theirs = found.mask, peer["masks"][index]
        assert (mine & theirs).sum() / (mine | theirs).sum() >= 0.98


def across_the_edge(detector, path, fewer):
    """Engines round halves differently, which decides an overlap within 0.01 of the limit."""
    other = ferrule.Detector(detector.session, confidence=CONFIDENCE, iou=0.69 if fewer else 0.71)
    return other.detect(path)


@pytest.mark.parametrize("model, task", EXPORTS)
def test_each_task_gives_what_ultralytics_does(model, task, tmp_path):
    assert model.exists(), "run `python -m demo.train_tasks`"
    paths = draw_scenes(task, tmp_path)
    script = Path(__file__).with_name("task_peer.py")
    arguments = model, task_models.side_of(task), CONFIDENCE, tmp_path
    subprocess.run([ENVIRONMENT / "bin" / "python", script, *map(str, arguments)], check=True)

    detector = ferrule.Detector(model, confidence=CONFIDENCE)
    assert detector.task == task
    for path, found in zip(paths, detector.detect_batch(paths), strict=True):
        peer = dict(np.load(path.with_suffix(".npz")))
        if model.stem.endswith("half") and len(found) != len(peer["labels"]):
            found = across_the_edge(detector, path, fewer=len(found) > len(peer["labels"]))
        assert len(found) == len(peer["labels"]) >= 2
        order = list(range(len(found)))
        if task != "classify":  # Near ties may come in either order.
            theirs = np.c_[peer["boxes"], 100 * peer["labels"]]
            order = [np.abs(theirs - [*e.box, 100 * e.label]).max(1).argmin() for e in found]
        assert len(set(order)) == len(found)
        for each, index in zip(found, order, strict=True):
            assert_same(each, peer, index)


def test_detr_finds_what_is_in_the_photographs(tmp_path):
    flags = "--names", models.path("detr", ".json"), "--confidence", 0.9
    street, men = run_ferrule(models.path("detr"), photographs()[0].parent, tmp_path, *flags)

    def counts(result):
        return collections.Counter(found["name"] for found in result["detections"])

    assert (counts(street)["bus"], counts(street)["person"]) == (1, 4)
    assert counts(men).keys() == {"person", "tie"} and counts(men)["person"] == 2
    (bus,) = (found["box"] for found in street["detections"] if found["name"] == "bus")
    assert bus == pytest.approx([10, 230, 805, 740], abs=30)
