"""ferrule.Detector: layouts, what a model is fed, class names and options."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import helper
from PIL import Image

import ferrule
from detectors import (
    CELLS,
    CLASS_SCORES,
    LABELS,
    LETTERBOXED,
    NAMES,
    PICTURE,
    PICTURES,
    SCORES,
    SHAPES,
    SHARES,
    SIDE,
    THINGS,
    centred,
    constant,
    detector_of,
    outputs_of,
    poses,
    rows,
)
from small_models import build, one_node, sum_and_difference, tensor

ULTRALYTICS = {"author": "Ultralytics", "names": NAMES}


def assert_finds_the_things(detector, tolerance=1e-4):
    suppresses = detector.layout in ("yolov5", "yolov8")
    expected = THINGS[0:3:2] if suppresses else THINGS[:3]
    found = detector.detect(PICTURE)
    assert [each.label for each in found] == [label for _, _, label in expected]
    assert_allclose([each.box for each in found], [box for box, _, _ in expected], atol=tolerance)
    assert_allclose([each.score for each in found], [each[1] for each in expected], atol=tolerance)


@pytest.mark.parametrize(
    "layout, metadata",
    [
        ("yolov5", {}),
        ("yolov5", {"names": NAMES, "stride": "32"}),
        ("yolov8", {}),
        ("yolov8", {**ULTRALYTICS, "head": "Detect", "end2end": "False"}),
        ("yolov10", ULTRALYTICS),
        ("yolov10", {"head": "v10Detect"}),
        ("yolov10", {"end2end": "True", "names": "['only']"}),
        ("yolov10", {"args": "{'batch': 1, 'nms': True}", "names": "['one', 'two']"}),
        ("yolov10", {"description": "Ultralytics YOLOv10n model", "names": "['one', 'two']"}),
        ("rtdetr", {}),
        ("rtdetr", {**ULTRALYTICS, "description": "Ultralytics rtdetr-l model"}),
        ("rtdetr", {"head": "RTDETRDecoder"}),
        ("rtdetr-top", {**ULTRALYTICS, "head": "RTDETRDecoder", "end2end": "True"}),
        ("rtdetr-top", {"head": "RTDETRDecoder", "names": "['one', 'two']"}),
        ("rtdetr-original", {}),
        ("hf-detr", {"names": NAMES}),
        ("hf-rtdetr", {"names": NAMES}),
    ],
)
def test_recognises_and_reads_each_layout(layout, metadata):
    detector = ferrule.Detector(detector_of(layout, **metadata))
    assert detector.layout == layout
    assert_finds_the_things(detector)


@pytest.mark.parametrize(
    "shapes, layout",
    [
        ({"output0": (1, 25200, 85)}, "yolov5"),
        ({"output0": (1, 25200, 6)}, "yolov5"),
        ({"output": (1, 25200, 7), "grid": (1, 3, 20, 20, 7)}, "yolov5"),
        ({"output0": (1, 84, 8400)}, "yolov8"),
        ({"output0": (1, 6, 8400)}, "yolov8"),
        ({"output0": (1, 300, 84)}, "rtdetr"),
        ({"logits": (1, 100, 92), "pred_boxes": (1, 100, 4)}, "hf-detr"),
        ({"logits": (1, 300, 80), "pred_boxes": (1, 300, 4)}, "hf-rtdetr"),
    ],
)
def test_knows_the_published_shapes_without_metadata(shapes, layout):
    outputs = {name: np.zeros(shape, np.float16) for name, shape in shapes.items()}
    assert ferrule.Detector(constant(outputs, shape=(1, 3, 640, 640))).layout == layout


@pytest.mark.parametrize("layout", ["yolov10", "rtdetr-top", "hf-detr", "hf-rtdetr"])
def test_asks_for_a_layout_that_is_ambiguous(layout):
    with pytest.raises(ferrule.InvalidArgument, match=f"could be .*{layout}.*layout option"):
        ferrule.Detector(detector_of(layout))
    assert_finds_the_things(ferrule.Detector(detector_of(layout), layout=layout))


@pytest.mark.parametrize("layout", ["hf-detr", "hf-rtdetr"])
def test_given_names_settle_the_layout(layout):
    detector = ferrule.Detector(detector_of(layout), names=["ant", "bee", "cat"])
    assert (detector.layout, detector.detect(PICTURE)[0].name) == (layout, "cat")


def test_one_name_too_few_does_not_make_rtdetr_a_detr():
    outputs = {"logits": np.zeros((1, 300, 80), "f"), "pred_boxes": np.zeros((1, 300, 4), "f")}
    with pytest.raises(ferrule.InvalidArgument, match="80 classes, but it was given 79 names"):
        ferrule.Detector(constant(outputs), names=["thing"] * 79)


def zeros(*shape):
    return {"output0": np.zeros(shape, np.float32)}


@pytest.mark.parametrize(
    "model, options, message",
    [
        (sum_and_difference(), {}, "got 2 inputs"),
        (one_node("Relu", [4, 1, 8, 8]), {}, r"float32 \[4, 1, 8, 8\]"),
        (one_node("Relu", [2000, 3, 8, 8]), {}, "a batch of 1 to 1024"),
        (one_node("Relu", [1, 3, "h", "w"]), {"size": 32}, r"\[1, 3, 32, 32\]"),
        (constant(zeros(1, 1000)), {}, r"\[1, 1000\]"),
        (constant(zeros(1, 2100, 8), {"names": NAMES}, (1, 3, 320, 320)), {}, "2100, 8"),  # YOLOX.
        (constant(zeros(1, 56, CELLS), {"names": "['person']"}), {}, "52 classes, but its meta"),
        (constant(zeros(1, 39, CELLS) | {"masks": np.zeros((1, 32, 4))}), {}, '"masks"'),
        (detector_of("yolov8"), {"layout": "hf-detr"}, "logits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_other_models(model, options, message):
    with pytest.raises(ferrule.Unsupported, match=message):
        ferrule.Detector(model, **options)


def test_notices_a_class_that_is_no_index():
    detector = ferrule.Detector(constant({"y": np.full((1, 9, 6), 0.5, "f")}), layout="yolov10")
    with pytest.raises(ferrule.Unsupported, match="is the layout right"):
        detector.detect(PICTURE)


BOXES = centred(LETTERBOXED)
FOUR = np.ones((4, 1))


def columns(*parts, fill=0):
    return rows(CELLS, *parts, fill=fill).transpose(0, 2, 1)


def with_angles(low, high):
    angles = np.linspace(low, high, CELLS, dtype=np.float32)[None, None]
    return np.concatenate([columns(BOXES, CLASS_SCORES), angles], axis=1)


@pytest.mark.parametrize(
    "output, message",
    [
        (poses()["output0"], "scores from 0 to 1, got 30"),
        (columns(BOXES, CLASS_SCORES, FOUR * np.linspace(-0.5, 0.5, 32)), "got -0.5"),  # Segments.
        (with_angles(-0.7, 0.2), "got -0.7"),
        (with_angles(0, 1), "angle of a rotated box"),
        (columns(BOXES, np.log(CLASS_SCORES), fill=-9), "scores from 0 to 1"),
        (columns(centred(SHARES), CLASS_SCORES), "boxes in pixels"),
        (rows(3 * CELLS, BOXES, SCORES, FOUR * [30, 20, 1]), "got 30"),  # YOLOv5 with points.
        (rows(300, LETTERBOXED, SCORES, 0 * LABELS, FOUR * [30, 20, 1]), "got 30"),
        (rows(300, BOXES, SCORES, 0 * LABELS, FOUR / 2), "boxes from 0 to 1"),  # Chosen, rotated.
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses_values_that_are_no_scores_or_boxes(output, message):
    with pytest.raises(ferrule.Unsupported, match=message):
        ferrule.Detector(constant({"output0": output})).detect(PICTURE)


def test_refuses_scores_in_per_cent():
    model = constant({"y": rows(300, LETTERBOXED, 100 * SCORES, LABELS)})
    with pytest.raises(ferrule.Unsupported, match="scores from 0 to 1, got 90"):
        ferrule.Detector(model, layout="yolov10").detect(PICTURE)


def test_a_detector_may_have_as_many_classes_as_a_pose_has_numbers():
    output = columns(BOXES, CLASS_SCORES, np.zeros((4, 49)))
    assert_finds_the_things(ferrule.Detector(constant({"output0": output})))


def config(**members):
    """As transformers writes it, with the backbone's own type and labels first."""
    backbone = {"id2label": {0: "LABEL_0", 1: "LABEL_1"}, "model_type": "resnet", "note": '"}'}
    labels = {0: "ant", 1: "bee", 2: "cat"}
    return json.dumps({"backbone_config": backbone, "id2label": labels, **members}, indent=2)


@pytest.mark.parametrize(
    "members",
    [
        {"model_type": "deformable_detr"},
        {"model_type": "conditional_detr"},
        {"model_type": "yolos"},
        {"architectures": ["DetaForObjectDetection"]},
    ],
)
@pytest.mark.parametrize("place", ["model.onnx", "onnx/model.onnx"])
def test_refuses_other_families_by_their_config(members, place, tmp_path):
    (tmp_path / "config.json").write_text(config(**members))
    (tmp_path / "onnx").mkdir()
    (path := tmp_path / place).write_bytes(detector_of("hf-rtdetr", names=NAMES))
    for model, options in (
        (path, {}),
        (path, {"layout": "hf-rtdetr"}),
        (ferrule.InferenceSession(path), {}),
        (path.read_bytes(), {"names": tmp_path / "config.json"}),
    ):
        with pytest.raises(ferrule.Unsupported, match=r"config\.json: .*would be misread"):
            ferrule.Detector(model, **options)
    path.write_bytes(detector_of("yolov8"))  # The file is not about this one.
    assert_finds_the_things(ferrule.Detector(path))


@pytest.mark.parametrize(
    "model_type, layout, other",
    [("detr", "hf-detr", "hf-rtdetr"), ("rt_detr_v2", "hf-rtdetr", "hf-detr")],
)
def test_a_config_settles_the_layout(model_type, layout, other, tmp_path):
    (tmp_path / "config.json").write_text(config(model_type=model_type))
    (path := tmp_path / "model.onnx").write_bytes(detector_of(layout))
    assert_finds_the_things(ferrule.Detector(path))
    assert ferrule.Detector(path, names=tmp_path / "config.json").detect(PICTURE)[0].name == "cat"
    with pytest.raises(ferrule.InvalidArgument, match=f"shows {layout}"):
        ferrule.Detector(path, layout=other)
    preprocessor = tmp_path / "preprocessor_config.json"
    preprocessor.write_text(json.dumps({"do_normalize": layout == "hf-detr"}))
    assert ferrule.Detector(path).layout == layout
    preprocessor.write_text(json.dumps({"do_normalize": layout != "hf-detr"}))
    with pytest.raises(ferrule.Unsupported, match="do_normalize"):
        ferrule.Detector(path)


@pytest.mark.parametrize("names", [None, ["thing"] * 91])
def test_knows_the_published_shape_of_deformable_detr(names):
    outputs = {"logits": np.zeros((1, 300, 91), "f"), "pred_boxes": np.zeros((1, 300, 4), "f")}
    with pytest.raises(ferrule.Error, match=r"Deformable|could be"):
        ferrule.Detector(constant(outputs), names=names)


@pytest.mark.parametrize(
    "keys, message",
    [((1, 2, 3), "the first is 1"), ((0, 1, 3), "2 is missing"), ((0, 1, 1, 2), "1 comes twice")],
)
@pytest.mark.parametrize("layout", ["yolov8", "yolov10"])
def test_refuses_names_that_are_not_numbered_as_classes_are(keys, message, layout, tmp_path):
    entries = [f'"{key}": "name"' for key in keys]
    literal = "{" + ", ".join(entries) + "}"
    lines = "\n".join(f"{key}: name" for key in keys)
    for content in literal, f'{{"id2label": {literal}}}', lines:
        (tmp_path / "names").write_text(content)
        with pytest.raises(ferrule.InvalidArgument, match=message):
            ferrule.Detector(detector_of(layout), layout=layout, names=tmp_path / "names")
    if len(set(keys)) == len(keys):
        with pytest.raises(ferrule.InvalidArgument, match=message):
            ferrule.Detector(detector_of(layout), layout=layout, names=dict.fromkeys(keys, "name"))
    model = detector_of(layout, names=literal)
    with pytest.raises(ferrule.Unsupported, match=f"metadata: .*{message}"):
        ferrule.Detector(model, layout=layout)
    assert_finds_the_things(ferrule.Detector(model, layout=layout, names=["name"] * 3))


def test_a_title_above_the_names_is_one_name_too_many():
    with pytest.raises(ferrule.InvalidArgument, match="3 classes, but it was given 4 names"):
        ferrule.Detector(detector_of("yolov10", **ULTRALYTICS), names=["title", "a", "b", "c"])


def test_half_precision():
    outputs = {"output0": outputs_of("yolov8")["output0"].astype(np.float16)}
    assert_finds_the_things(ferrule.Detector(constant(outputs, dtype=np.float16)), 1e-3)


def fed(layout, picture, shape=(1, 3, SIDE, SIDE), mask=None, **options):
    """What a model is given, which this one hands back as the right sides of its boxes."""
    if layout == "yolov10":
        outputs, ends = ["y"], [helper.make_node("Concat", ["box", "rest"], ["y"], axis=2)]
    else:
        outputs = ["logits", "pred_boxes"]
        ends = [
            helper.make_node("Identity", ["rest"], ["logits"]),
            helper.make_node("Identity", ["box"], ["pred_boxes"]),
        ]
    nodes = [
        helper.make_node("Reshape", ["images", "column"], ["values"]),
        helper.make_node("Mul", ["values", "scale"], ["scaled"]),
        helper.make_node("Add", ["scaled", "offset"], ["box"]),
        helper.make_node("Mul", ["values", "nothing"], ["blank"]),
        helper.make_node("Add", ["blank", "scores"], ["rest"]),
        *ends,
    ]
    height, width, _ = picture.shape
    weights = {
        "column": np.int64([1, -1, 1]),
        "scale": np.float32([0, 0, 1, 0] if layout == "yolov10" else [1 / width, 0, 0, 0]),
        "offset": np.float32([0, 0, 0, 0]),
        "nothing": np.float32([0, 0]),
        "scores": np.float32([1, 0] if layout == "yolov10" else [9, -9]),
    }
    inputs = [tensor("images", shape), *([tensor("pixel_mask", mask, "i8")] if mask else [])]
    model = build(nodes, inputs, [tensor(name, None) for name in outputs], weights)
    detector = ferrule.Detector(model, layout=layout, max_boxes=10**6, **options)
    values = np.array([each.box[2] for each in detector.detect(picture)])
    return values * SIDE / max(height, width) if layout == "yolov10" else values


def noise(height, width):
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def planes(picture, size):
    scaled = Image.fromarray(picture).resize(size, Image.Resampling.BILINEAR)
    return np.asarray(scaled).transpose(2, 0, 1) / 255


@pytest.mark.parametrize("size", [(150, 211), (20, 33), (64, 64), (1, 300)])
def test_hugging_face_rtdetr_is_stretched_as_pillow_does(size):
    picture = noise(*size)
    assert_allclose(fed("hf-rtdetr", picture), planes(picture, (SIDE, SIDE)).ravel(), atol=0.004)


@pytest.mark.parametrize("mask", [None, ["n", "h", "w"], [1, 64, 64]])
def test_detr_keeps_proportions_and_is_standardised(mask):
    picture = noise(90, 120)
    mean, deviation = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    expected = (planes(picture, (40, 30)) - mean) / deviation
    values = fed("hf-detr", picture, ["n", 3, "h", "w"], mask, size=30)
    assert_allclose(values, expected.ravel(), atol=0.004 / 0.224)


def test_yolo_is_letterboxed():
    picture = noise(SIDE, 32)
    expected = np.pad(picture, [(0, 0), (16, 16), (0, 0)], constant_values=114) / 255
    # Turned, so that the grey is above and below, and no box is moved sideways.
    values = fed("yolov10", picture.transpose(1, 0, 2))
    assert_allclose(values, expected.transpose(2, 1, 0).ravel(), atol=1e-6)


def test_limits():
    model = detector_of("yolov8")

    def count(**options):
        return len(ferrule.Detector(model, **options).detect(PICTURE))

    assert [count(confidence=0.05), count(confidence=0.7), count(confidence=1)] == [3, 1, 0]
    assert [count(iou=0.95), count(iou=0.95, max_boxes=2)] == [3, 2]


@pytest.mark.parametrize(
    "options, message",
    [
        ({"confidence": float("nan")}, "confidence"),
        ({"iou": "high"}, "iou"),
        ({"max_boxes": 0}, "max_boxes"),
        ({"size": 32}, r"\[1, 3, 64, 64\]"),
        ({"layout": "yolo"}, "expected one of yolov5, yolov8"),
        ({"names": ["one", "two"]}, "3 classes, but it was given 2 names"),
        ({"names": [1, 2, 3]}, "expected text"),
        ({"names": 3}, "a path, a list or a dict"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ferrule.InvalidArgument, match=message):
        ferrule.Detector(detector_of("yolov8"), **options)


def test_a_class_without_a_name_has_its_number():
    assert ferrule.Detector(detector_of("yolov8")).detect(PICTURE)[0].name == "class 2"


def test_threads_pickles_and_closing():
    path = PICTURES / "tall.jpg"
    options = ferrule.SessionOptions(intra_op_num_threads=1)
    with ferrule.Detector(SHAPES.read_bytes(), options, device="cpu", names=list("abcd")) as made:
        expected = made.detect(path)
        assert len(expected) == 4
        copy, found = pickle.loads(pickle.dumps((made, expected)))
    with pytest.raises(ferrule.Closed):
        made.detect(path)

    pictures = [str(path), path.read_bytes(), copy.annotate(path, [])] * 4
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(copy.detect, pictures)) == [expected] * 12 == [found] * 12


def test_takes_a_session():
    session = ferrule.InferenceSession(SHAPES)
    assert ferrule.Detector(session).session is session
    with pytest.raises(ferrule.InvalidArgument, match="expected neither"):
        ferrule.Detector(session, device="cpu")


def test_in_a_worker_process():
    path = PICTURES / "tall.jpg"
    with ferrule.Detector(SHAPES, ferrule.SessionOptions(isolate=True)) as isolated:
        assert isolated.detect(path) == ferrule.Detector(SHAPES).detect(path) != []
