"""Tiny detectors of every layout, which find the same things whatever they are shown."""

import io
from pathlib import Path

import numpy as np
from onnx import helper
from PIL import Image

from small_models import build, tensor

DEMO = Path(__file__).resolve().parents[2] / "demo"
SHAPES = DEMO / "shapes.onnx"
PICTURES = DEMO / "pictures"

SIDE = 64
CELLS = 8 * 8 + 4 * 4 + 2 * 2
NAMES = "{0: 'ant', 1: 'bee', 2: 'cat'}"

# On a picture of 128x64: corners, score and class. The second lies almost on the first.
PICTURE = np.zeros((64, 128, 3), np.uint8)
THINGS = [
    ((16, 8, 48, 40), 0.9, 2),
    ((16, 8, 48, 38), 0.8, 2),
    ((64, 16, 120, 56), 0.6, 1),
    ((0, 0, 8, 8), 0.1, 0),
]
CORNERS = np.float32([thing[0] for thing in THINGS])
SCORES = np.float32([[thing[1]] for thing in THINGS])
LABELS = np.int64([[thing[2]] for thing in THINGS])
CLASS_SCORES = np.where(np.arange(3) == LABELS, SCORES, 0.01)
LETTERBOXED = CORNERS / 2 + [0, 16, 0, 16]
SHARES = CORNERS / [128, 64, 128, 64]


def centred(corners):
    return np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])


def rows(count, *columns, fill=0):
    """[1, count, columns], with the things last."""
    table = np.hstack(columns).astype(np.float32)
    return np.pad(table, [(count - len(table), 0), (0, 0)], constant_values=fill)[None]


def constant(outputs, metadata=None, shape=(1, 3, SIDE, SIDE), dtype=np.float32):
    nodes = [helper.make_node("Identity", [f"{name}_value"], [name]) for name in outputs]
    declared = [tensor(name, value.shape, value.dtype) for name, value in outputs.items()]
    weights = {f"{name}_value": value for name, value in outputs.items()}
    return build(nodes, [tensor("images", shape, dtype)], declared, weights, metadata)


def original_rtdetr(metadata=None):
    nodes = [
        helper.make_node("Cast", ["orig_target_sizes"], ["size"], to=1),
        helper.make_node("Concat", ["size", "size"], ["scale"], axis=1),
        helper.make_node("Mul", ["shares", "scale"], ["boxes"]),
    ]
    inputs = [tensor("images", ["n", 3, SIDE, SIDE]), tensor("orig_target_sizes", ["n", 2], "i8")]
    outputs = [tensor("labels", None, "i8"), tensor("boxes", None), tensor("scores", None)]
    weights = {"shares": rows(4, SHARES), "labels": LABELS.T, "scores": SCORES.T}
    return build(nodes, inputs, outputs, weights, metadata)


def outputs_of(layout):
    boxes = rows(100, centred(SHARES))
    if layout == "hf-detr":
        nothing = 1 - CLASS_SCORES.sum(axis=1, keepdims=True)
        logits = rows(100, np.log(CLASS_SCORES) + 3, np.log(nothing) + 3)
        logits[0, :-4, -1] = 200
        return {"logits": logits, "pred_boxes": boxes}
    if layout == "hf-rtdetr":
        logits = rows(100, np.log(CLASS_SCORES / (1 - CLASS_SCORES)), fill=-200)
        return {"pred_boxes": boxes, "logits": logits}
    return {
        "output0": {
            "yolov5": rows(3 * CELLS, centred(LETTERBOXED), SCORES**0.5, CLASS_SCORES**0.5),
            "yolov8": rows(CELLS, centred(LETTERBOXED), CLASS_SCORES).transpose(0, 2, 1),
            "yolov10": rows(300, LETTERBOXED, SCORES, LABELS),
            "rtdetr": rows(300, centred(SHARES), CLASS_SCORES),
            "rtdetr-top": rows(300, centred(SHARES), SCORES, LABELS),
        }[layout]
    }


def poses():
    """One class, and the place and score of 17 points."""
    points = np.tile([30, 20, 0.9], (4, 17))
    return {"output0": rows(CELLS, centred(LETTERBOXED), SCORES, points).transpose(0, 2, 1)}


def detector_of(layout, **metadata):
    if layout == "rtdetr-original":
        return original_rtdetr(metadata)
    return constant(outputs_of(layout), metadata)


def encoded(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture = Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture
    picture.save(file, kind, **options)
    return file.getvalue()
