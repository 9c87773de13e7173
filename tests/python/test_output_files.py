"""No command destroys a file, leaves a part of one, or shows one to more people."""

import json
import os
import resource
import shutil
import stat
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper

import ferrule
from detectors import PICTURE, detector_of, encoded
from places import PROGRAM
from small_models import build, one_node, products, tensor
from test_cli import call, error, in_an_empty_folder  # noqa: F401

# A command line, a file that it writes, and the files that it reads.
DETECT = "detect yolo.onnx a.png --names names.txt -o out"
DETECTED = ["yolo.onnx", "yolo.data", "a.png", "names.txt"]
COMMANDS = [
    ("run m.onnx x.npy -o out", "out/y.npy", ["m.onnx", "m.data", "x.npy"]),
    ("bench m.onnx --input x.npy --runs 1 --trace out/t", "out/t", ["m.onnx", "m.data", "x.npy"]),
    ("build m.onnx -o out/m.plan", "out/m.plan", ["m.onnx", "m.data"]),
    (DETECT, "out/a.png", DETECTED),
]
LINES = (f"{DETECT} --format none", "out/detections.jsonl", DETECTED)
every_command = pytest.mark.parametrize("line, output, inputs", COMMANDS)


@pytest.fixture(autouse=True)
def files(in_an_empty_folder):  # noqa: F811
    earlier = os.umask(0o022)
    node = helper.make_node("Add", ["x", "w"], ["y"])
    adding = build([node], [tensor("x", [2])], [tensor("y", [2])], {"w": np.float32([1, 2])})
    for name, model in ("m", adding), ("yolo", detector_of("yolov8")):
        external = {"save_as_external_data": True, "location": f"{name}.data", "size_threshold": 0}
        onnx.save(onnx.load_from_string(model), f"{name}.onnx", **external)
        os.chmod(f"{name}.data", 0o644)
    np.save("x.npy", np.float32([3, 4]))
    Path("a.png").write_bytes(encoded(PICTURE))
    Path("names.txt").write_text("ant\nbee\ncat\n")
    Path("out").mkdir()
    yield
    os.umask(earlier)


def contents():
    return {str(path): path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def limited(kind, limit, *words):
    def restrict():
        resource.setrlimit(kind, (limit, limit))

    return subprocess.run([PROGRAM, *words], preexec_fn=restrict, capture_output=True, text=True)


def error_on_a_full_disk(room, *words):
    result = limited(resource.RLIMIT_FSIZE, room, *words)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize("line, output, inputs", [*COMMANDS, LINES])
@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_never_replaced(line, output, inputs, link):
    for name in inputs:
        link(os.path.abspath(name), output)
        before = contents()
        for flags in [], ["--overwrite"]:
            assert "would replace the input" in error(*line.split(), *flags)
        assert contents() == before
        os.remove(output)


@pytest.mark.parametrize(
    "line",
    [
        "bench m.onnx --trace m.onnx",
        "bench m.onnx --trace out/../m.data",
        "bench here/m.onnx --trace m.data",
        "bench link --trace m.onnx",
        "bench link --trace link",
        "build m.onnx -o here/m.data",
        "build link -o link",
        "build m.plan",
        "build m.onnx m.plan -o .",
        "build --loadEngine=m.plan --saveEngine=m.plan",
    ],
)
def test_nor_under_another_spelling(line):
    os.symlink(".", "here")
    os.symlink("m.onnx", "link")
    call("build", "m.onnx")
    before = contents()
    assert "would replace the input" in error(*line.split(), "--overwrite")
    assert contents() == before


@every_command
def test_another_file_is_replaced_only_when_told(line, output, inputs):
    call(*line.split())
    assert mode(output) == 0o644
    assert "--overwrite" in error(*line.split())
    Path(output).write_text("mine")
    os.chmod(output, 0o640)
    before = contents()
    assert f"{output} would be replaced: pass --overwrite" in error(*line.split())
    assert contents() == before
    call(*line.split(), "--overwrite")
    assert Path(output).read_bytes() != b"mine"
    assert (mode(output), contents().keys()) == (0o640, before.keys())


@pytest.mark.parametrize("line, output, inputs", [*COMMANDS, LINES])
@pytest.mark.parametrize("leads_somewhere", [False, True])
def test_nothing_is_written_through_a_link(line, output, inputs, leads_somewhere):
    if leads_somewhere:
        Path("mine").write_text("mine")
    os.symlink("../mine", output)
    assert "--overwrite" in error(*line.split())
    call(*line.split(), "--overwrite")
    assert not os.path.islink(output)
    assert contents().get("mine") == (b"mine" if leads_somewhere else None)


@pytest.mark.parametrize("line, output, inputs", [*COMMANDS[:2], COMMANDS[3], LINES])
def test_a_folder_in_the_way(line, output, inputs):
    Path(output).mkdir()
    for flags in [], ["--overwrite"]:
        assert f'"{output}": it is a folder' in error(*line.split(), *flags)


@pytest.mark.parametrize("line, output, inputs", [*COMMANDS, LINES])
def test_a_full_disk_leaves_the_old_file(line, output, inputs):
    call(*line.split())
    before = contents()
    message = error_on_a_full_disk(40, *line.split(), "--overwrite")
    assert f'cannot write "{output}": File too large' in message
    assert contents() == before


def test_a_full_disk_leaves_only_whole_lines():
    words, lines = LINES[0].split(), Path(LINES[1])
    call(*words)
    line = lines.read_bytes()
    words.insert(2, "a.png")
    assert "File too large" in error_on_a_full_disk(2 * len(line) + 9, *words)
    assert lines.read_bytes() == 2 * line


def test_a_full_disk_replaces_none_of_several_outputs():
    nodes = [
        helper.make_node("Neg", ["x"], ["small"]),
        helper.make_node("Tile", ["x", "times"], ["large"]),
    ]
    outputs = [tensor("small", None), tensor("large", None)]
    call("run", build(nodes, [tensor("x", [2])], outputs, {"times": np.int64([999])}), "x.npy")
    np.save("x.npy", np.float32([5, 6]))
    before = contents()
    assert "large.npy" in error_on_a_full_disk(999, "run", "model.onnx", "x.npy", "--overwrite")
    assert contents() == before


def test_refusals_come_before_the_work():
    words = ["bench", "m.onnx", "--seconds", 100_000, "--trace"]
    assert "--overwrite" in error(*words, "a.png")
    assert "No such file or directory" in error(*words, "absent/trace.json")
    assert "too long" in error(*words, "x" * 300)
    Path("y.npy").write_text("mine")
    # Each of these would fail later, for another reason.
    assert "--overwrite" in error("run", "m.onnx", "-o", ".")
    assert "cannot make the folder" in error("run", "m.onnx", "-o", "a.png")
    assert "--overwrite" in error("build", one_node("NoSuchOperator"), "-o", "a.png")


def test_a_file_that_appears_during_the_work_is_kept():
    os.mkfifo("out/z.npy")  # The command waits at this, between writing y and naming it.
    nodes = [helper.make_node("Neg", ["x"], ["y"]), helper.make_node("Tile", ["x", "n"], ["z"])]
    outputs = [tensor("y", None), tensor("z", None)]
    model = build(nodes, [tensor("x", [2])], outputs, {"n": np.int64([1 << 20])})
    Path("model.onnx").write_bytes(model)
    command = [PROGRAM, "run", "model.onnx", "x.npy", "-o", "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as running:
        with open("out/z.npy", "rb") as pipe:
            Path("out/y.npy").write_text("mine")
            assert len(pipe.read()) > 8 << 20
        assert b"File exists" in running.stderr.read()
    assert (running.returncode, Path("out/y.npy").read_text()) == (1, "mine")
    assert sorted(os.listdir("out")) == ["y.npy", "z.npy"]


def test_devices_and_descriptors_are_written_to_and_never_replaced():
    os.symlink("/dev/null", "null")
    os.symlink("/dev/fd/1", "stdout")
    words = ["bench", products(1), "--shapes", "x:2x2", "--runs", "1", "--trace"]
    assert "traceEvents" not in call(*words, "null").stdout
    assert "traceEvents" in call(*words, "stdout").stdout
    with open("log", "w") as log:
        command = [PROGRAM, "bench", "model.onnx", *words[2:], "stdout", "--overwrite"]
        subprocess.run(command, stdout=log, check=True)
    text = Path("log").read_text()
    trace, end = json.JSONDecoder().raw_decode(text)
    assert trace["traceEvents"] and "Latency" in text[end:]
    for name in "null", "stdout":
        assert "a pipe or a device" in error("build", "m.onnx", "-o", name, "--overwrite")
        with pytest.raises(ferrule.InvalidArgument, match="a pipe or a device"):
            ferrule.Plan.build("m.onnx").save(name)
        assert os.path.islink(name)


def run_on_items(count, *flags, status=0):
    node = helper.make_node("SplitToSequence", ["x"], ["y"])
    model = build([node], [tensor("x", ["n"])], [helper.make_empty_tensor_value_info("y")])
    np.save("x.npy", np.ones(count, np.float32))
    call("run", model, "x.npy", "-o", "out", *flags, status=status)
    return sorted(name.removesuffix(".npy") for name in os.listdir("out"))


def test_a_shorter_sequence_leaves_no_stale_items():
    mine = ["y.2024", "y.notes"]
    for name in mine:
        Path(f"out/{name}.npy").write_text("mine")
    five = sorted([*mine, *(f"y.{i}" for i in range(5))])
    assert run_on_items(5) == five
    assert run_on_items(0, status=1) == five
    assert run_on_items(2, "--overwrite") == ["y.0", "y.1", *mine]
    assert run_on_items(0, "--overwrite") == mine
    Path("out/y.2.npy").write_text("would follow the new items")
    assert run_on_items(2, status=1) == ["y.2", *mine]
    os.remove("out/y.2.npy")
    os.link("x.npy", "out/y.2.npy")
    assert run_on_items(2, "--overwrite", status=1) == ["y.2", *mine]


def test_an_empty_optional_leaves_no_stale_file():
    call("run", "m.onnx", "x.npy", "-o", "out")
    node = helper.make_node("Optional", [], ["y"], type=helper.make_tensor_type_proto(1, [2]))
    model = build([node], [], [helper.make_empty_tensor_value_info("y")])
    call("run", model, "-o", "out", "--overwrite")
    assert os.listdir("out") == []


@pytest.mark.parametrize("private", ["m.onnx", "m.data"])
@pytest.mark.parametrize("bits", [0o600, 0o640, 0o400])
def test_a_plan_is_no_more_readable_than_its_model(private, bits):
    os.chmod(private, bits)
    Path("replaced.plan").write_text("readable by all")
    call("build", "m.onnx")
    call("build", "m.onnx", "-o", "replaced.plan", "--overwrite")
    call("build", "m.plan", "-o", "again.plan")
    plan = ferrule.Plan.build("m.onnx")
    os.chdir("out")
    plan.save("../python.plan")
    assert [mode(path) for path in Path("..").glob("*.plan")] == [bits | 0o200] * 4


def test_a_plan_from_bytes_is_as_private_as_their_external_data():
    options = ferrule.SessionOptions(data_folder=".")
    plan = ferrule.Plan.build(Path("m.onnx").read_bytes(), options)
    plan.save("open.plan")
    os.chmod("m.data", 0o600)
    plan.save("private.plan")
    os.remove("m.data")
    plan.save("orphan.plan")
    assert [mode(f"{name}.plan") for name in ("open", "private", "orphan")] == [0o644, 0o600, 0o600]


def test_the_umask_and_the_models_group_count():
    os.umask(0o077)
    call("build", "m.onnx", "-o", "masked.plan")
    assert mode("masked.plan") == 0o600
    os.umask(0o022)
    groups = {1, 2} if os.geteuid() == 0 else set(os.getgroups())
    if not (others := groups - {os.stat("m.onnx").st_gid}):
        pytest.skip("the user has only one group")
    os.chown("m.onnx", -1, others.pop())
    os.chmod("m.onnx", 0o640)
    call("build", "m.onnx")
    assert mode("m.plan") == 0o600


def test_results_are_no_more_readable_than_the_data():
    for name in "x.npy", "a.png":
        os.chmod(name, 0o600)
    for line, output, _ in COMMANDS[0], COMMANDS[3]:
        call(*line.split())
        assert mode(output) == 0o600


@pytest.mark.parametrize("name", ["m.onnx", "out/../m.data"])
def test_saving_a_plan_never_replaces_its_model(name):
    before = contents()
    with pytest.raises(ferrule.InvalidArgument, match="which it is made from"):
        ferrule.Plan.build("m.onnx").save(name)
    assert contents() == before


def test_many_pictures_of_one_name_are_numbered():
    count = 30_000
    shutil.copy("a.png", "a")
    Path(f"out/a-{count}.png").write_text("stops it before the first picture")
    # Counting up from 2 for each of them would take a minute.
    result = limited(resource.RLIMIT_CPU, 20, "detect", "yolo.onnx", *["a"] * count, "-o", "out")
    assert f"out/a-{count}.png would be replaced" in result.stderr
