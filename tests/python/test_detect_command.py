"""`ferrule detect`."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import helper
from PIL import Image

import ferrule
from detectors import NAMES, PICTURE, PICTURES, SHAPES, constant, detector_of, encoded, poses, rows
from places import PROGRAM
from small_models import build, tensor
from test_cli import call, error, in_an_empty_folder  # noqa: F401
from test_detector_tasks import HALF_PLANES, RAMPS, keypoints, segmenter, with_extras
from videos import level_of, light_meter

TRUTH = json.loads((PICTURES / "truth.json").read_text())
TALL = PICTURES / "tall.jpg"
LINES = Path("detections/detections.jsonl")


def detect_json(*words, status=0):
    return json.loads(call("detect", SHAPES, *words, "--json", status=status).stdout)


def parsed(lines):
    return [json.loads(line) for line in lines.splitlines()]


def saved(folder="detections"):
    return sorted(set(os.listdir(folder)) - {LINES.name})


def reference_boxes(picture, side=256):
    """Corners and score of every anchor, with both the resizing and the model in ONNX Runtime."""
    size = np.round(np.array(picture.size) * side / max(picture.size)).astype(int)
    left, top = margin = (side - size) // 2
    node = helper.make_node("Resize", ["x", "", "", "sizes"], ["y"], mode="linear")
    sizes = {"sizes": np.int64([1, 3, *size[::-1]])}
    resize = build([node], [tensor("x", None)], [tensor("y", None)], sizes)
    x = np.asarray(picture, np.float32).transpose(2, 0, 1)[None]
    canvas = np.full((1, 3, side, side), 114, np.float32)
    (scaled,) = onnxruntime.InferenceSession(resize).run(None, {"x": x})
    canvas[..., top : top + size[1], left : left + size[0]] = scaled

    rows = onnxruntime.InferenceSession(SHAPES).run(None, {"images": canvas / 255})[0][0].T
    centre, half = rows[:, :2] - margin, rows[:, 2:4] / 2
    corners = np.hstack([centre - half, centre + half]) * np.tile(picture.size / size, 2)
    return corners.clip(0, picture.size * 2), rows[:, 4:].max(axis=1)


def test_reports_the_models_box_for_each_drawn_shape():
    results = detect_json(*(PICTURES / name for name in TRUTH))
    for result, (name, shapes) in zip(results, TRUTH.items(), strict=True):
        corners, scores = reference_boxes(Image.open(PICTURES / name))
        assert len(result["detections"]) == len(shapes)
        for shape in shapes:
            found = min(
                result["detections"],
                key=lambda each: np.abs(np.subtract(each["box"], shape["box"])).sum(),
            )
            errors = np.abs(corners - found["box"]).max(axis=1)
            assert found["name"] == shape["name"]
            assert errors.min() < 0.5  # Pixels. Two JPEG decoders differ a little.
            assert found["score"] == pytest.approx(scores[errors.argmin()], abs=0.02)
        saved, original = Image.open(result["saved_as"]), Image.open(PICTURES / name)
        changed = np.abs(np.asarray(saved, int) - original).max(axis=2) > 20
        assert 0.01 < changed.mean() < 0.3


def test_gives_the_same_on_any_number_of_callers():
    many = detect_json(PICTURES, PICTURES, "--callers", 8)
    assert many == detect_json(PICTURES, PICTURES, "--callers", 1, "--overwrite")
    assert [Path(each["picture"]).name for each in many] == sorted(TRUTH) * 2
    assert len(saved()) == 8


def test_saves_what_the_library_draws():
    drawn = ferrule.Detector.annotate(TALL, ferrule.Detector(SHAPES).detect(TALL))
    (png,), (jpg,), (none,) = (
        detect_json(TALL, "--format", kind) for kind in ("png", "jpg", "none")
    )
    assert (png["height"], png["width"], 3) == drawn.shape
    Image.open(png["saved_as"]).verify()
    assert_array_equal(Image.open(png["saved_as"]), drawn)
    assert np.abs(np.asarray(Image.open(jpg["saved_as"]), int) - drawn).mean() < 4
    assert (none["saved_as"], saved()) == (None, ["tall.jpg", "tall.png"])
    assert parsed(LINES.read_text()) == [png, jpg, none]


def test_folders():
    names = ["A.JPG", "a.png", "été 写真.Jpeg", "._a.jpg", "notes.txt", "deeper/a.jpg"]
    Path("album/deeper").mkdir(parents=True)
    for name in names:
        shutil.copy(TALL, Path("album", name))
    results = detect_json("album/")
    assert [Path(each["picture"]).name for each in results] == names[:3]
    assert saved() == ["A.png", "a-2.png", "été 写真.png"]
    for _ in range(2):  # The second time, it must not take its own results for pictures.
        assert len(detect_json("album", "-r", "-o", "album/found", "--overwrite")) == 4
    assert "deeper_a.png" in saved("album/found")


def test_goes_on_after_bad_pictures():
    Path("notes.jpg").write_text("not a picture")
    Path("half.jpg").write_bytes(TALL.read_bytes()[:9000])
    Path("empty").mkdir()
    result = call("detect", SHAPES, "notes.jpg", "half.jpg", "empty", "lost.png", TALL, status=1)
    reasons = ["notes.jpg: expected a JPEG", "half.jpg: the JPEG", "empty: the folder", "lost.png"]
    for reason, line in zip(reasons, result.stderr.splitlines(), strict=True):
        assert reason in line
    assert "tall.jpg: 4 found" in result.stdout
    assert ["error" in each for each in parsed(LINES.read_text())] == [True] * 4 + [False]
    assert saved() == ["tall.png"]


def test_replaces_earlier_results_only_when_told():
    detect_json(TALL)
    Path("detections/tall.png").write_text("earlier")
    assert "--overwrite" in error("detect", SHAPES, PICTURES)
    assert (saved(), Path("detections/tall.png").read_text()) == (["tall.png"], "earlier")
    detect_json(PICTURES / "wide.jpg")
    assert len(parsed(LINES.read_text())) == 2
    assert detect_json(TALL, "--overwrite") == parsed(LINES.read_text())
    assert Image.open("detections/tall.png").size == Image.open(TALL).size


def test_earlier_lines_survive_a_mistyped_name_and_a_cut_one():
    LINES.parent.mkdir()
    LINES.write_text('{"picture":"cut')
    detect_json("typo", "--overwrite", status=1)
    cut, added = LINES.read_text().splitlines()
    assert (cut, json.loads(added)["picture"]) == ('{"picture":"cut', "typo")


def test_never_replaces_an_input():
    original = encoded(PICTURE)
    Path("mine.png").write_bytes(original)
    assert "replace the input" in error("detect", SHAPES, ".", "-o", ".", "--overwrite")
    assert Path("mine.png").read_bytes() == original


def test_stops_when_it_cannot_save():
    Path("detections/tall.png").mkdir(parents=True)
    assert 'tall.png": it is a folder' in error("detect", SHAPES, TALL, "--overwrite")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems' names are always Unicode")
def test_a_name_that_is_not_utf8():
    shutil.copy(TALL, os.fsdecode(b"caf\xe9.jpg"))
    assert detect_json(".")[0]["picture"] == "./caf\ufffd.jpg"
    assert saved() == [os.fsdecode(b"caf\xe9.png")]


def test_json_lines_and_progress():
    result = call("detect", SHAPES, PICTURES, "--jsonl", "--progress", "--format", "none")
    assert result.stdout == LINES.read_text()
    assert len(parsed(result.stdout)) == 4
    assert "4 of 4 pictures" in result.stderr
    assert call("detect", SHAPES, TALL).stderr == ""


def test_layout_and_names():
    Path("black.png").write_bytes(encoded(PICTURE))
    Path("names.txt").write_bytes("ant\r\n\r\nbee\r\ncat\r\n".encode("utf-8-sig"))
    words = ["detect", detector_of("rtdetr-top"), "black.png", "--names", "names.txt"]
    assert "yolov10 or rtdetr-top: say which with the layout option (--layout)" in error(*words)
    assert "rtdetr-top" in call(*words, "--layout", "other", status=2).stderr
    assert "cat  0.90  (16, 8) to (48, 40)" in call(*words, "--layout", "rtdetr-top").stdout


def test_refuses_what_it_would_misread():
    Path("black.png").write_bytes(encoded(PICTURE))
    assert "poses" in error("detect", constant(poses()), "black.png")
    assert not LINES.read_text()
    Path("names.json").write_text('{"1": "ant", "2": "bee", "3": "cat"}')
    words = ["detect", detector_of("yolov8"), "black.png", "--names", "names.json"]
    assert "names.json: expected names numbered from 0 to 2" in error(*words)
    Path("config.json").write_text('{"model_type": "deformable_detr"}')
    assert "deformable_detr" in error("detect", detector_of("hf-rtdetr", names=NAMES), "black.png")
    assert saved() == []


def test_help_has_an_example():
    assert "ferrule detect yolov8n.onnx" in call("detect", "--help").stdout


def test_takes_a_plan():
    call("build", SHAPES, "-o", "shapes.plan")
    planned = call("detect", "shapes.plan", TALL, "--json", "--format", "none").stdout
    assert json.loads(planned) == detect_json(TALL, "--format", "none")


def found_by_both(model, *flags, **options):
    Path("black.png").write_bytes(encoded(PICTURE))
    (result,) = json.loads(call("detect", model, "black.png", "--json", *flags).stdout)
    found = ferrule.Detector(model, **options).detect(PICTURE)
    assert found
    drawn = ferrule.Detector.annotate(PICTURE, found)
    assert_array_equal(Image.open("detections/black.png"), drawn)
    return zip(result["detections"], found, strict=True)


@pytest.mark.parametrize("is_whole", [False, True])
def test_masks_are_cocos_run_lengths(is_whole):
    model = segmenter("yolov8", HALF_PLANES, RAMPS)
    if is_whole:  # Its runs go on from one column to the next, and reach the last pixel.
        output = rows(300, [[-5, -5, 70, 70, 0.9, 0]], [[1, 1, -40] + [0] * 29])
        prototypes = np.pad(RAMPS, [(0, 29), (0, 0), (0, 0)]).astype(np.float32)
        model = constant({"output0": output, "output1": prototypes[None]})
    for line, found in found_by_both(model):
        counts = line["mask"]["counts"]
        assert line["mask"]["size"] == [64, 128] and all(counts[1:])
        covered = np.repeat(np.arange(len(counts)) % 2, counts)
        assert_array_equal(covered.reshape(128, 64).T, found.mask)


def test_key_points():
    Path("names.txt").write_text("ant\nbee\ncat")
    model = constant({"output0": with_extras("yolov8", keypoints(17, 3).reshape(4, -1))})
    flags = ["--task", "pose", "--names", "names.txt"]
    for line, found in found_by_both(model, *flags, task="pose", names="names.txt"):
        assert_array_equal(line["keypoints"], found.keypoints)


def test_rotated_boxes():
    model = constant({"output0": with_extras("yolov8", np.full((4, 1), 0.5))})
    for line, found in found_by_both(model, "--task", "obb", task="obb"):
        assert line["rotated_box"] == list(found.rotated_box)
        assert_allclose(line["corners"], found.rotated_box.corners, atol=1e-4)


def test_a_fixed_batch_goes_on_after_a_bad_picture():
    for level in 100, 120, 140, 160, 180:
        Path(f"{level}.png").write_bytes(encoded(np.full((64, 64, 3), level, np.uint8)))
    Path("120.png").write_text("not a picture")
    results = json.loads(call("detect", light_meter(3), ".", "--json", status=1).stdout)
    assert "error" in results.pop(1)
    assert [level_of(each["detections"][0]["score"]) for each in results] == [100, 140, 160, 180]


def test_warns_once_of_names_that_no_font_has(monkeypatch):
    Path("data.yaml").write_text("names: [圆, 方, 角, 星]", encoding="utf-8")
    monkeypatch.setenv("FERRULE_FONTS", os.getcwd())
    (warning,) = call("detect", SHAPES, PICTURES, "--names", "data.yaml").stderr.splitlines()
    assert warning.startswith("ferrule: warning: ") and "font" in warning


def test_pictures_wait_for_a_slow_reader_of_their_results():
    Path("black.png").write_bytes(encoded(PICTURE))
    Path("names.txt").write_text("\n".join(letter * 50_000 for letter in "abc"))  # Fills a pipe.
    Path("model.onnx").write_bytes(detector_of("yolov8"))
    command = [PROGRAM, "detect", "model.onnx", *["black.png"] * 100, "--names", "names.txt"]
    with subprocess.Popen([*command, "--jsonl"], stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        time.sleep(0.5)
        ahead = len(saved())
        assert len(running.stdout.readlines()) == 99
    assert ahead < 20
