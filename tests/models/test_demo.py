"""The demo's detector finds the shapes that were drawn, and nothing else."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from bench import engines
from demo.drawing import CLASSES, PICTURES

MODEL = Path(__file__).resolve().parents[2] / "demo" / "shapes.onnx"
TRUTH = json.loads((PICTURES / "truth.json").read_text())
SIDE = 256


def iou(a, b):
    shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(0).prod()
    return shared / (np.subtract(a[2:], a[:2]).prod() + np.subtract(b[2:], b[:2]).prod() - shared)


def detect(run, picture):
    """Names and corners in the picture's pixels, at confidence 0.25 and IoU 0.7 within a class."""
    scale = SIDE / max(picture.size)
    size = round(picture.width * scale), round(picture.height * scale)
    offset = (SIDE - size[0]) // 2, (SIDE - size[1]) // 2
    canvas = Image.new("RGB", (SIDE, SIDE), (114, 114, 114))
    canvas.paste(picture.resize(size, Image.Resampling.BILINEAR), offset)
    images = np.ascontiguousarray(np.asarray(canvas, np.float32).transpose(2, 0, 1)[None]) / 255

    rows = run({"images": images})[0][0].T
    found = []
    for row in sorted(rows[rows[:, 4:].max(axis=1) > 0.25], key=lambda row: -row[4:].max()):
        name, centre, half = CLASSES[row[4:].argmax()], row[:2] - offset, row[2:4] / 2
        box = np.concatenate([centre - half, centre + half]) / scale
        if all(kept_name != name or iou(kept, box) <= 0.7 for kept_name, kept in found):
            found.append((name, box))
    return found


@pytest.mark.parametrize("file", TRUTH)
def test_finds_the_drawn_shapes(engine, file):
    found = detect(engines.load(engine, MODEL), Image.open(PICTURES / file))
    assert len(found) == len(TRUTH[file])
    for shape in TRUTH[file]:
        assert any(name == shape["name"] and iou(box, shape["box"]) > 0.8 for name, box in found)
