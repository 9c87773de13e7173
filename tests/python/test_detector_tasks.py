"""ferrule.Detector with models of segments, poses, rotated boxes and classes."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from PIL import Image

import ferrule
from detectors import (
    CELLS,
    CLASS_SCORES,
    CORNERS,
    LABELS,
    LETTERBOXED,
    NAMES,
    PICTURE,
    SCORES,
    SIDE,
    centred,
    constant,
    rows,
)
from small_models import build, tensor

KEPT = {"yolov5": [0, 2], "yolov8": [0, 2], "yolov10": [0, 1, 2]}  # Of the things.


def with_extras(layout, extras, boxes=None):
    """The first output, with a row of `extras` for each thing."""
    if layout == "yolov10":
        return rows(300, LETTERBOXED if boxes is None else boxes, SCORES, LABELS, extras)
    boxes = centred(LETTERBOXED) if boxes is None else boxes
    if layout == "yolov5":
        return rows(3 * CELLS, boxes, SCORES**0.5, CLASS_SCORES**0.5, extras)
    return rows(CELLS, boxes, CLASS_SCORES, extras).transpose(0, 2, 1)


def segmenter(layout, coefficients, prototypes, metadata=None, dtype=np.float32):
    """With zeros that make the usual 32 of 3 prototypes."""
    coefficients = np.pad(coefficients, [(0, 0), (0, 29)])
    prototypes = np.pad(prototypes, [(0, 29), (0, 0), (0, 0)])
    outputs = {"output0": with_extras(layout, coefficients), "output1": prototypes[None]}
    return constant({name: each.astype(dtype) for name, each in outputs.items()}, metadata)


# Each cell holds the x and the y of its centre in PICTURE, and 1. So a mask is a half plane.
CELL_Y, CELL_X = np.mgrid[:16, :16] * 8.0 + 4
RAMPS = np.stack([CELL_X, CELL_Y - 32, np.ones((16, 16))])
HALF_PLANES = np.array([[1, 0, -30], [0, -1, 21], [-1, 1, 60.5], [0, 0, 1]])


@pytest.mark.parametrize("layout", KEPT)
@pytest.mark.parametrize("metadata", [{}, {"task": "segment", "names": NAMES}])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_mask_is_cut_by_its_box(layout, metadata, dtype):
    detector = ferrule.Detector(segmenter(layout, HALF_PLANES, RAMPS, metadata, dtype))
    assert (detector.task, detector.layout) == ("segment", layout)
    y, x = np.mgrid[:64, :128] + 0.5
    for found, thing in zip(detector.detect(PICTURE), KEPT[layout], strict=True):
        (a, b, c), (left, top, right, bottom) = HALF_PLANES[thing], CORNERS[thing]
        inside = (left < x) & (x < right) & (top < y) & (y < bottom)
        assert_array_equal(found.mask, inside & (a * x + b * y + c > 0), strict=True)
        assert found.keypoints is found.rotated_box is None


def interpolated(values, height, width):
    """Bilinearly, between the centres of pixels."""
    for size in width, height:
        count = values.shape[1]
        places = (np.arange(size) + 0.5) * count / size - 0.5
        values = np.array([np.interp(places, np.arange(count), row) for row in values]).T
    return values


@pytest.mark.parametrize(
    "height, width, parts",
    [(100, 200, 1), (108, 192, 2), (131, 77, 4), (5, 9, 2), (64, 64, 1), (1, 300, 4)],
)
def test_masks_are_the_prototypes_scaled_to_the_picture(height, width, parts):
    rng = np.random.default_rng(0)
    prototypes, coefficients = rng.standard_normal((19, 16, 16), "f"), rng.standard_normal((1, 19))
    output = rows(300, [[-5, -5, 70, 70, 0.9, 0]], coefficients)
    model = constant({"output1": prototypes[None], "output0": output})
    (found,) = ferrule.Detector(model, task="segment").detect(np.zeros((height, width), np.uint8))

    rows_kept, columns = (max(1, round(n * SIDE / max(height, width))) for n in (height, width))
    top, left = (SIDE - rows_kept) // 2, (SIDE - columns) // 2
    fine = interpolated(np.tensordot(coefficients[0], prototypes, 1), 16 * parts, 16 * parts)
    edges = np.array([top, top + rows_kept, left, left + columns]) * parts // 4
    values = interpolated(fine[edges[0] : edges[1], edges[2] : edges[3]], height, width)
    is_clear = np.abs(values) > 1e-4
    assert_array_equal(found.mask[is_clear], values[is_clear] > 0)


def test_a_thing_that_covers_no_pixel_is_dropped():
    coefficients = np.array([[0, 0, -1], [0, 0, np.nan], [0, 0, 1], [0, 0, 1]])
    (found,) = ferrule.Detector(segmenter("yolov10", coefficients, RAMPS)).detect(PICTURE)
    assert found.label == 1 and found.mask.sum() == 56 * 40


def keypoints(count, size):
    """[things, count, size] on the canvas, of which some lie past the picture's edges."""
    return np.random.default_rng(0).uniform([-4, 10, 0], [68, 54, 1], (4, count, 3))[..., :size]


@pytest.mark.parametrize("layout", ["yolov8", "yolov10"])
@pytest.mark.parametrize(
    "count, size, metadata, options",
    [
        (17, 3, {"task": "pose", "kpt_shape": "[17, 3]", "names": NAMES}, {}),
        (4, 3, {"kpt_shape": "[4, 3]"}, {}),
        (6, 2, {"task": "pose", "kpt_shape": "[6, 2]"}, {}),
        (17, 3, {}, {"task": "pose", "names": ["ant", "bee", "cat"]}),
        (5, 2, {"names": NAMES}, {"task": "pose"}),
    ],
)
def test_key_points(layout, count, size, metadata, options):
    points = keypoints(count, size)
    model = constant({"output0": with_extras(layout, points.reshape(4, -1))}, metadata)
    detector = ferrule.Detector(model, **options)
    assert (detector.task, detector.layout) == ("pose", layout)
    expected = np.ones((4, count, 3), np.float32)
    expected[..., :size] = points
    expected[..., :2] = np.clip((points[..., :2] - [0, 16]) * 2, 0, [128, 64])
    for found, thing in zip(detector.detect(PICTURE), KEPT[layout], strict=True):
        assert_allclose(found.box, CORNERS[thing])
        assert_allclose(found.keypoints, expected[thing], atol=1e-4, strict=True)
        assert found.mask is found.rotated_box is None


@pytest.mark.parametrize("layout, kept", [("yolov8", [0, 2]), ("yolov10", [0, 1, 2])])
@pytest.mark.parametrize("metadata, task", [({"task": "obb", "names": NAMES}, None), ({}, "obb")])
def test_rotated_boxes(layout, kept, metadata, task):
    # The first two lie on one another, and the third crosses them and the picture's edges.
    boxes = np.array([[32, 32, 40, 6], [32, 32, 6, 41], [32, 32, 40, 6], [4, 4, 4, 4]])
    angles = np.array([[np.arctan2(3, 4)], [np.arctan2(3, 4) + np.pi / 2], [-np.pi / 2], [0]])
    model = constant({"output0": with_extras(layout, angles, boxes)}, metadata)
    found = ferrule.Detector(model, task=task).detect(PICTURE)
    expected = np.hstack([(boxes - [0, 16, 0, 0]) * 2, angles])
    assert_allclose([each.rotated_box for each in found], expected[kept], atol=1e-4)
    corners = [[92.4, 60.8], [99.6, 51.2], [35.6, 3.2], [28.4, 12.8]]
    assert_allclose(found[0].rotated_box.corners, corners, atol=1e-4)
    assert_allclose(found[0].box, [28.4, 3.2, 99.6, 60.8], atol=1e-4)
    assert_allclose(found[-1].box, [58, -8, 70, 72], atol=1e-4)


PROBABILITIES = np.float32([[0.04, 0.5, 0.01, 0.2, 0.02, 0.2, 0.03]])


def test_the_five_likeliest_classes():
    model = constant({"output0": PROBABILITIES}, {"task": "classify", "names": str([*"abcdefg"])})
    detector = ferrule.Detector(model, confidence=0.9)
    assert (detector.task, detector.layout) == ("classify", "classes")
    assert detector.detect(PICTURE) == [
        ((0, 0, 128, 64), PROBABILITIES[0, label], label, "abcdefg"[label])
        for label in (1, 3, 5, 0, 6)
    ]
    assert len(ferrule.Detector(model, max_boxes=2).detect(PICTURE)) == 2


@pytest.mark.parametrize(
    "size, canvas, scaled, corner",
    [
        ((50, 35), (8, 8), (11, 8), (2, 0)),
        ((33, 55), (8, 8), (8, 13), (0, 2)),
        ((3, 2), (8, 8), (12, 8), (2, 0)),
        ((50, 35), (8, 6), (8, 6), (0, 0)),
    ],
)
def test_a_classifier_sees_the_middle_as_pillow_scales_it(size, canvas, scaled, corner):
    picture = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), np.uint8)
    resized = Image.fromarray(picture).resize(scaled, Image.Resampling.BILINEAR)
    middle = np.asarray(resized.crop((*corner, *np.add(corner, canvas))))
    # Each class's score is how far one value is from the right one.
    nodes = [
        helper.make_node("Sub", ["images", "right"], ["error"]),
        helper.make_node("Abs", ["error"], ["distance"]),
        helper.make_node("Flatten", ["distance"], ["y"]),
    ]
    right = middle.transpose(2, 0, 1)[None] / np.float32(255)
    model = build(nodes, [tensor("images", right.shape)], [tensor("y", None)], {"right": right})
    assert ferrule.Detector(model, task="classify").detect(picture)[0].score == 0


def posing(count, metadata=None):
    points = keypoints(count, 3).reshape(4, -1)
    return constant({"output0": with_extras("yolov8", points)}, metadata)


TURNED = {
    layout: constant({"output0": with_extras(layout, SCORES - 1, centred(LETTERBOXED))})
    for layout in ("yolov5", "yolov8", "yolov10")
}


@pytest.mark.parametrize(
    "model, options, message",
    [
        (posing(17), {}, r"scores from 0 to 1.*\(--task\)"),
        (posing(17), {"names": list("abc")}, r"54 classes.*\(--task\)"),
        (posing(17), {"task": "pose"}, r"names of its classes \(--names\)"),
        (posing(4), {"task": "pose", "names": list("abc")}, "needs kpt_shape"),
        (posing(4, {"kpt_shape": "[3, 4]"}), {}, r"\[points, 3\], got \[3, 4\]"),
        (posing(4, {"kpt_shape": "[2000000000, 3]"}), {}, "adds 6000000000"),
        (posing(4, {"kpt_shape": "[3, 3]", "names": NAMES}), {}, "6 classes, but its metadata"),
        (posing(4, {"task": "pose"}), {"task": "obb"}, "cannot be obb: .* says pose"),
        (posing(4), {"task": "segment"}, "no output of prototypes"),
        (posing(4), {"task": "classify"}, "for the task classify"),
        (posing(4), {"task": "poses"}, 'expected detect, .* got "poses"'),
        (TURNED["yolov8"], {}, r"\(--task\)"),
        (TURNED["yolov10"], {}, r"\(--task\)"),
        (TURNED["yolov5"], {"task": "obb", "layout": "yolov5"}, "for the task obb"),
        (segmenter("yolov8", HALF_PLANES, RAMPS), {"task": "detect"}, "an output of prototypes"),
        (segmenter("yolov8", HALF_PLANES, RAMPS[:, :0]), {}, r"prototypes \[1, 32, height"),
        (segmenter("yolov8", HALF_PLANES, RAMPS, {"names": "['a']"}), {}, "3 classes"),
        (segmenter("yolov8", HALF_PLANES, RAMPS[:2]), {}, r"something else.*\(--task\)"),
        (constant({"y": PROBABILITIES}), {}, r"\[1, 7\].*\(--task\)"),
        (constant({"y": np.log(PROBABILITIES)}), {"task": "classify"}, "gives logits"),
        (constant({"y": PROBABILITIES}), {"task": "classify", "names": ["a"]}, "7 classes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_what_would_be_misread(model, options, message):
    with pytest.raises((ferrule.Unsupported, ferrule.InvalidArgument), match=message):
        ferrule.Detector(model, **options).detect(PICTURE)


def test_a_pickled_detector_keeps_its_task():
    detector = pickle.loads(pickle.dumps(ferrule.Detector(TURNED["yolov8"], task="obb")))
    assert detector.detect(PICTURE)[0].rotated_box.angle == pytest.approx(-0.1)


FIELDS = (10.0, 20.0, 60.0, 50.0), 0.5, 1, "bee"
EXTRAS = {
    "keypoints": [[100, 50, 1]],
    "mask": np.pad(np.ones((6, 6)), [(40, 18), (100, 22)]),
    "rotated_box": (90, 40, 30, 20, 0.5),
}


def test_a_detection_is_a_named_tuple_of_four():
    plain, full = ferrule.Detection(*FIELDS), ferrule.Detection(*FIELDS, **EXTRAS)
    assert plain.keypoints is plain.mask is plain.rotated_box is None
    assert full == plain == FIELDS == tuple(full) == ferrule.Detection(**full._asdict())
    assert hash(full) == hash(FIELDS) and full[-1] == full.name
    assert repr(plain) == "Detection(box=(10.0, 20.0, 60.0, 50.0), score=0.5, label=1, name='bee')"
    assert ferrule.Detection._make(FIELDS).mask is None
    for again in pickle.loads(pickle.dumps(full)), copy.deepcopy(full), full._replace(score=0.5):
        assert type(again) is ferrule.Detection and again == full
        for name, value in EXTRAS.items():
            assert_array_equal(getattr(again, name), value)
    for name in "score", "mask":
        with pytest.raises(AttributeError):
            setattr(full, name, None)
    for name in "keypoints", "mask":
        with pytest.raises(ferrule.InvalidArgument, match=name):
            ferrule.Detection(*FIELDS, **{name: [1, 2, 3]})


@pytest.mark.parametrize("name", EXTRAS)
def test_annotate_draws_all_that_a_detection_has(name):
    plain = ferrule.Detector.annotate(PICTURE, [FIELDS])
    full = ferrule.Detector.annotate(PICTURE, [ferrule.Detection(*FIELDS, **{name: EXTRAS[name]})])
    assert not plain[36:, 90:].any() and full[36:, 90:].any()


def test_annotate_draws_a_found_mask_in_its_place():
    found = ferrule.Detector(segmenter("yolov8", HALF_PLANES, RAMPS)).detect(PICTURE)
    whole = [ferrule.Detection(*each, mask=each.mask) for each in found]
    annotate = ferrule.Detector.annotate
    assert_array_equal(annotate(PICTURE, found), annotate(PICTURE, whole))
    below_the_tag = np.s_[36:52, 70:114]
    tinted = annotate(PICTURE, found).any(axis=2)
    assert_array_equal(tinted[below_the_tag], found[1].mask[below_the_tag])


def test_annotate_warns_of_a_name_that_no_font_has():
    with pytest.warns(UserWarning, match="font") as caught:
        ferrule.Detector.annotate(PICTURE, [(*FIELDS[:3], "\U000dffff")])
    assert caught[0].filename == __file__
