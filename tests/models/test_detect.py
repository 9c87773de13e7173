"""`ferrule detect` beside ultralytics' own `predict`, and with a trained DETR on photographs."""

import collections

import numpy as np
import pytest
from PIL import Image

from bench import models
from bench.ultralytics_peer import photographs, run_ferrule, run_ultralytics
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
    # JPEG decoders round differently, and untrained weights magnify that. PNG gives both the same.
    (tmp_path / "pictures").mkdir()
    for path in photographs():
        Image.open(path).save(tmp_path / "pictures" / f"{path.stem}.png")
    assert_agree(models.path(name), tmp_path / "pictures", tmp_path, confidence)


def test_a_trained_model_agrees_on_jpeg_files(tmp_path):
    assert_agree(PICTURES.parent / "shapes.onnx", PICTURES, tmp_path)


def test_detr_finds_what_is_in_the_photographs(tmp_path):
    flags = "--names", models.path("detr", ".json"), "--confidence", 0.9
    street, men = run_ferrule(models.path("detr"), photographs()[0].parent, tmp_path, *flags)

    def counts(result):
        return collections.Counter(found["name"] for found in result["detections"])

    assert (counts(street)["bus"], counts(street)["person"]) == (1, 4)
    assert counts(men).keys() == {"person", "tie"} and counts(men)["person"] == 2
    (bus,) = (found["box"] for found in street["detections"] if found["name"] == "bus")
    assert bus == pytest.approx([10, 230, 805, 740], abs=30)
