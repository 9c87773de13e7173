"""Class names, from files as people save them."""

import json

import pytest

import ferrule
from detectors import NAMES, PICTURE, detector_of

CLASSES = ["traffic light", "café", "猫"]
LINES = "\n".join(CLASSES)
DATA_YAML = """\
# Our data 🚀
path: ../data  # It's here.
nc: 3
names:
  0: traffic light  # Any colour.
  2: "猫"
  1: 'café'
download: |
  names: ["not", "these"]
"""


def names_in(content, path):
    path.write_bytes(content.encode())
    return list(ferrule.Detector(detector_of("yolov8"), names=path).names.values())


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
        json.dumps({"limit": float("inf"), "id2label": dict(enumerate(CLASSES))}).encode(),
        json.dumps({"nc": 3, "names": CLASSES}).encode(),
        DATA_YAML.encode(),
        DATA_YAML.replace("\n", "\r\n").encode("utf-8-sig"),
        DATA_YAML.encode("utf-16"),
        "---\nnames: [traffic light, 'café',\n  猫]\nnc: 3\n\x1a".encode(),
        "  pet: &pet 猫\n  names :\n  - traffic light\n  - café\n  - *pet".encode(),
        "all: &all {0: traffic light, 1: café, 2: 猫}\nnames: *all".encode(),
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
        (b"\xff\xfea", "broken UTF-16"),
        (b"nc: 4\nnames: [ant, bee, cat]", 'nc to be 3, the number of names, got "4"'),
        (b"names: coco.names", "a list or a dictionary"),
        (b"names:\n  1: ant\n  2: bee\n  3: cat", "the first is 1"),
        (b"names:\n  0: ant\n  0: bee\n  1: cat", "0 comes twice"),
        (b"names:\n  ant: 0", 'number, got "ant"'),
        (b"names:\n- ant\n- bee: queen", "class 1, .* in quotes"),
        (b"names:\n\t0: ant", "line 2: expected spaces, got a tab"),
        (b"names: [ant, bee\nnc: 2", "line 2: .* from line 1"),
        (b"names: &all [*all]", "no anchor"),
        (b"names: [ant]\n---\nnames: [bee]", "one document"),
        ("names: [ant]\n# café".encode("cp1252"), "line 2 is not UTF-8"),
        (b"['ant', 'bee' 'cat']", "line 1: "),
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


@pytest.mark.parametrize("names", [["no", "null", "007"], ["1.10", "~", "2024-01-01"]])
@pytest.mark.parametrize("form", ["names: [{}, {}, {}]", "- {}\n- {}\n- {}", "{}\n{}\n{}"])
def test_yaml_names_stay_as_they_were_typed(names, form, tmp_path):
    assert names_in(form.format(*names), tmp_path / "data.yaml") == names


def test_a_yaml_file_without_names_is_not_taken_for_lines(tmp_path):
    with pytest.raises(ferrule.InvalidArgument, match='YAML with "names"'):
        names_in("train: a\nval: b\nnc: 3", tmp_path / "data.yaml")


@pytest.mark.parametrize(
    "names",
    [
        ["it's", 'a "b"', """both ' and \""""],
        ["back\\slash\\", "\\'", "\\x41 \\n"],
        ["\xa0\x7f\x85", "\u200b\u2028\U000e0001", "a\tb\nc"],
        [" # : ", "{0: [*a, &b]}", "🐈  é"],
    ],
)
@pytest.mark.parametrize("write", [repr, ascii, json.dumps])
def test_names_come_back_from_python_and_json(names, write, tmp_path):
    literal = write(dict(enumerate(names)))
    assert ferrule.Detector(detector_of("yolov8", names=literal)).names == dict(enumerate(names))
    assert names_in(write(names), tmp_path / "names.txt") == names


def test_limits_of_nesting_and_aliases(tmp_path):
    doubling = "".join(f"a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40))
    for content, message in (
        ("names: " + "[" * 1_000_000, "at most 64 deep"),
        ('{"a": ' * 100_000, "at most 64 deep"),
        (f"a0: &a0 x\n{doubling}names: *a40", "aliases repeat"),
        (f"a: &a {'x' * 1_000_000}\nnames: [{'*a, ' * 10_000}]", "aliases repeat"),
    ):
        with pytest.raises(ferrule.InvalidArgument, match=message):
            names_in(content, tmp_path / "data.yaml")


@pytest.mark.parametrize(
    "text",
    ["[u'ant', u'bee', u\"cat\"]", "- ant\n- bee\n\n- cat\n", "names: [ant, bee, cat]\n---\n"],
)
def test_lists_of_other_habits(text, tmp_path):
    (tmp_path / "names.txt").write_text(text)
    detector = ferrule.Detector(detector_of("yolov8"), names=tmp_path / "names.txt")
    assert list(detector.names.values()) == ["ant", "bee", "cat"]


def test_a_list_that_is_cut_is_not_read_as_lines(tmp_path):
    (tmp_path / "names.json").write_text('[\n"ant",\n"be')
    with pytest.raises(ferrule.InvalidArgument, match="line 3"):
        ferrule.Detector(detector_of("yolov8"), names=tmp_path / "names.json")
