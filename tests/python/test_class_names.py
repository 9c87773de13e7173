"""Class names, from files as people save them."""

import json

import pytest

import ferrule
from detectors import NAMES, PICTURE, detector_of

CLASSES = ["traffic light", "café", "猫"]
LINES = "\n".join(CLASSES)


@pytest.mark.parametrize(
    "content",
    [
        LINES.encode(),
        f"{LINES}\n".replace("\n", "\r\n").encode("utf-8-sig"),
        LINES.replace("\n", "\r").encode(),
        f"\n {LINES}\n\x1a".replace("\n", "\xa0\t\n\n").encode(),
        f"\ufeff{LINES}\r\n".encode("utf-16-le"),
        f"\ufeff{LINES}".encode("utf-16-be"),
        json.dumps(CLASSES).encode(),
        "2: 猫\n0: traffic light\n1: café".encode(),
        "0,traffic light\n1,café\n2,猫".encode(),
        "0 traffic light\n1 café\n2  猫".encode(),
        json.dumps({"model_type": "yolov8", "id2label": dict(enumerate(CLASSES))}).encode(),
        repr(dict(enumerate(CLASSES))).encode(),
        json.dumps({"d_model": 8, "id2label": dict(enumerate(CLASSES))}, indent=2).encode(),
    ],
)
def test_names_however_they_were_saved(content, tmp_path):
    (tmp_path / "names.txt").write_bytes(content)
    detector = ferrule.Detector(detector_of("yolov8", names=NAMES), names=tmp_path / "names.txt")
    assert detector.names == dict(enumerate(CLASSES))
    assert [each.name for each in detector.detect(PICTURE)] == ["猫", "café"]


@pytest.mark.parametrize(
    "content, message",
    [
        (b"", "no text"),
        ("ant\r\ncafé".encode("cp1252"), "line 2 is not UTF-8"),
        ("ant\nbee".encode("utf-16-le"), "line 1 is not UTF-8"),
        (b"\xff\xfe\x00\xd8", "broken UTF-16"),
        (b"path: data\nnames:\n  0: ant", "YAML"),
        (b'{"d_model": 8}', "id2label"),
        (b"id,name\n0,ant\n1,bee", 'a number and a name, as on other lines, got "id,name"'),
        (b"# Our classes\nant\nbee", "comment or code: line 1"),
        (b'```json\n["ant", "bee", "cat"]\n```', "comment or code: line 1"),
    ],
)
def test_bad_names(content, message, tmp_path):
    (tmp_path / "names.txt").write_bytes(content)
    with pytest.raises(ferrule.InvalidArgument, match=f"names.txt: .*{message}"):
        ferrule.Detector(detector_of("yolov8"), names=tmp_path / "names.txt")


@pytest.mark.parametrize("names", [["1,000 yen", "4:3", "#"], ["1 euro", "2 euro", "3 euro"]])
def test_a_name_may_start_with_a_number_or_be_a_sign(names, tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(names))
    detector = ferrule.Detector(detector_of("yolov8"), names=tmp_path / "names.txt")
    assert detector.names == dict(enumerate(names))
