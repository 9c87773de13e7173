"""Plans from Python and from the ferrule program. tests/session/plans_test.cc has the forgeries."""

import ctypes
import os
import pickle
import re
import struct
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import TensorProto, helper, numpy_helper

import ferrule
from places import PROGRAM, ROOT, on_linux
from small_models import build, tensor

DETECTOR = ROOT / "demo" / "shapes.onnx"
COMMANDS = [
    "inspect",
    "compare",
    "build",
    "run",
    "detect",
    "serve",
    "bench",
    "stress",
    "exec",
    "drop-in",
    "doctor",
]

# Built from lasting_model(), with precision="float16" and winograd=False. Never build it again:
# every later release must open this very file.
VERSION_1 = ROOT / "tests" / "plans" / "version-1.plan"

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def whole_numbers(*shape, dtype=np.float32):
    """From -3 to 3, so that every sum is exact."""
    return ((np.arange(np.prod(shape)) ** 2 % 13 % 7) - 3).reshape(shape).astype(dtype)


def lasting_model():
    """Has a weight in each place and each encoding that a plan takes them from."""

    def constant(name, value):
        return helper.make_node("Constant", [], [name], value=numpy_helper.from_array(value))

    def branch(operator):
        listed = helper.make_tensor("listed", TensorProto.FLOAT, [20, 20], whole_numbers(400))
        node = helper.make_node(operator, ["h", "listed"], ["z"])
        return helper.make_graph([node], operator, [], [tensor("z", None)], [listed])

    function = helper.make_function(
        "own",
        "Project",
        ["a"],
        ["b"],
        [constant("w", whole_numbers(16, 20)), helper.make_node("MatMul", ["a", "w"], ["b"])],
        [helper.make_opsetid("", 21)],
    )
    nodes = [
        helper.make_node("Project", ["x"], ["p"], domain="own"),
        helper.make_node("Add", ["p", "bias"], ["h"]),
        helper.make_node(
            "If", ["flag"], ["y"], then_branch=branch("MatMul"), else_branch=branch("Gemm")
        ),
        helper.make_node("Cast", ["nibbles"], ["wide"], to=TensorProto.FLOAT),
        helper.make_node("Where", ["mask", "wide", "half"], ["table"]),
    ]
    weights = {
        "bias": whole_numbers(20),
        "nibbles": whole_numbers(2049, dtype=ml_dtypes.int4),
        "mask": whole_numbers(2049) > 0,
        "half": np.array(0.5, np.float32),
    }
    inputs = [tensor("x", ["n", 16]), tensor("flag", [], bool)]
    outputs = [tensor("y", ["n", 20]), tensor("table", [2049])]
    fields = {"doc_string": "Made to last", "functions": [function], "model_version": 7}
    data = build(nodes, inputs, outputs, weights, {"names": "{0: 'café'}"}, 21, **fields)
    model = onnx.load_from_string(data)
    model.opset_import.append(helper.make_opsetid("own", 1))
    return model


def expect_lasting_results(session):
    x = whole_numbers(3, 16)
    y, table = session.run(None, {"x": x, "flag": np.array(True)})
    assert_array_equal(y, (x @ whole_numbers(16, 20) + whole_numbers(20)) @ whole_numbers(20, 20))
    assert_array_equal(table, np.where(whole_numbers(2049) > 0, whole_numbers(2049), 0.5))


def sections_of(plan):
    """As docs/plans.md has the format."""
    magic, version, count = struct.unpack_from("<8sII", plan)
    assert (magic, version) == (b"\x89FPLAN\r\n", 1)
    end = 24 + 24 * count
    for kind, size, _ in struct.iter_unpack("<8sQQ", plan[24:end]):
        start = end + -end % 64
        end = start + size
        yield kind.rstrip(b"\0").decode(), plan[start:end]


def reshaping(unknown=()):
    nodes = [helper.make_node("Reshape", ["in:0", "shape"], ["y"], name="fold")]
    nodes += [helper.make_node(op, ["y"], [op], name=op.lower()) for op in unknown]
    return build(nodes, [tensor("in:0", ["n"])], [tensor("y", None)], {"shape": np.array([2, -1])})


def call(*words, status=0, **variables):
    command = [PROGRAM, *map(str, words)]
    variables.setdefault("FERRULE_PYTHON", sys.executable)  # For compare.
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert result.returncode == status, result.stderr
    return result


def test_a_version_1_plan_opens_whole():
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always")
        expect_lasting_results(ferrule.InferenceSession(VERSION_1))
    assert len(notices) == 1
    assert "compiled again" in str(notices[0].message)
    info = ferrule.ModelInfo.read(VERSION_1)
    assert info == ferrule.ModelInfo.read(lasting_model().SerializeToString())
    assert info.custom_metadata_map == {"names": "{0: 'café'}"}
    assert "--precision float16, --no-winograd" in call("inspect", VERSION_1).stdout


def test_a_plan_keeps_the_fast_precision_only_on_request(monkeypatch):
    monkeypatch.setenv("FERRULE_PRECISION", "fast")
    assert call("build", DETECTOR, "-o", "fast.plan", "--precision", "fast").stderr == ""
    assert "--precision fast" in call("inspect", "fast.plan").stdout
    assert b"\nprecision=fast\n" in dict(sections_of(Path("fast.plan").read_bytes()))["build"]
    fast = ferrule.SessionOptions(precision="fast")
    ferrule.Plan.build(DETECTOR, fast).save("same.plan")
    assert Path("same.plan").read_bytes() == Path("fast.plan").read_bytes()

    call("build", DETECTOR, "-o", "plain.plan")
    assert "--precision" not in call("inspect", "plain.plan").stdout
    with pytest.warns(UserWarning, match="built without precision fast, so it was compiled again"):
        ferrule.InferenceSession("plain.plan", fast)


def test_the_model_comes_out_of_a_plan_as_onnx():
    sections = list(sections_of(VERSION_1.read_bytes()))
    Path("model.onnx").write_bytes(dict(sections)["model"])
    weights = [data for kind, data in sections if kind == "weight"]
    assert len(weights) == 5
    for number, data in enumerate(weights):
        Path(str(number)).write_bytes(data)
    expect_lasting_results(ferrule.InferenceSession("model.onnx"))
    (_, nibbles, *_) = onnx.load("model.onnx").graph.initializer
    assert_array_equal(numpy_helper.to_array(nibbles).astype(np.float32), whole_numbers(2049))


def test_external_data_goes_into_the_plan():
    onnx.save(lasting_model(), "a.onnx", save_as_external_data=True, location="w", size_threshold=0)
    with pytest.raises(ferrule.NotFound, match="data_folder"):
        ferrule.Plan.build(Path("a.onnx").read_bytes())
    plan = ferrule.Plan.build("a.onnx")
    options = ferrule.SessionOptions(data_folder=".")
    assert ferrule.Plan.build(Path("a.onnx").read_bytes(), options) == plan
    os.remove("w")
    expect_lasting_results(ferrule.InferenceSession(plan))


def test_threads_build_the_same_plan_which_gives_the_models_bits():
    model = DETECTOR.read_bytes()
    with ThreadPoolExecutor(8) as pool:
        (plan,) = set(pool.map(ferrule.Plan.build, [model] * 8))
    plan.save("plän")
    assert Path("plän").read_bytes() == pickle.loads(pickle.dumps(plan))
    feeds = {"images": np.random.default_rng(0).random((1, 3, 256, 256), np.float32)}
    (expected,) = ferrule.InferenceSession(model).run(None, feeds)
    for source in plan, "plän":
        assert_array_equal(ferrule.InferenceSession(source).run(None, feeds)[0], expected)


def test_all_problems_come_at_once():
    with pytest.raises(ferrule.BuildError, match="has 2 problems") as raised:
        ferrule.Plan.build(reshaping(["Foo", "Bar"]))
    reason = "the operator is not supported"
    problems = [(1, "foo", "Foo", reason, True), (2, "bar", "Bar", reason, True)]
    assert pickle.loads(pickle.dumps(raised.value)).problems == problems
    with pytest.raises(ferrule.BuildError) as raised:
        ferrule.Plan.build(reshaping(), shapes=[{"in:0": [4]}, {"in:0": (5,)}])
    assert [problem[:3] for problem in raised.value.problems] == [(0, "fold", "Reshape")]


def test_a_problem_in_a_function_has_the_index_of_its_call():
    model = lasting_model()
    model.graph.node.insert(0, model.graph.node.pop())
    model.functions[0].node[0].op_type = "Foo"
    with pytest.raises(ferrule.BuildError) as raised:
        ferrule.Plan.build(model.SerializeToString())
    assert [(problem.node_index, problem.op) for problem in raised.value.problems] == [(1, "Foo")]


@pytest.mark.parametrize("shapes", [3, "x", {"in:0": 4}, {"in:0": [-1]}, {1: [2]}, {"y": [2]}])
def test_wrong_shapes_are_refused(shapes):
    with pytest.raises(ferrule.InvalidArgument, match="shapes"):
        ferrule.Plan.build(reshaping(), shapes=shapes)


@on_linux
def test_mapped_weights_outlive_their_file():
    ferrule.Plan.build(lasting_model().SerializeToString()).save("a.plan")
    session = ferrule.InferenceSession("a.plan", ferrule.SessionOptions(map_weights=True))
    ferrule.Plan.build(reshaping()).save("a.plan")
    expect_lasting_results(session)
    mapping = rf"r--s .*{re.escape(os.getcwd())}/a.plan \(deleted\)"
    assert re.search(mapping, Path("/proc/self/maps").read_text())
    session.close()
    assert not re.search(mapping, Path("/proc/self/maps").read_text())


@on_linux
def test_a_write_that_fails_leaves_the_old_file():
    Path("a.plan").write_text("old")
    command = f"trap '' XFSZ; ulimit -f 64; exec '{PROGRAM}' build '{DETECTOR}' -o a.plan"
    command += " --overwrite"
    result = subprocess.run(["sh", "-c", command], capture_output=True, text=True)
    assert result.returncode == 1
    assert 'cannot write "a.plan": File too large' in result.stderr
    assert os.listdir() == ["a.plan"]
    assert Path("a.plan").read_text() == "old"


def test_several_processes_write_one_path():
    command = [PROGRAM, "build", DETECTOR, "-o", "a.plan", "--overwrite"]
    writers = [subprocess.Popen(command + ["--no-winograd"] * (i % 2)) for i in range(6)]
    assert [writer.wait() for writer in writers] == [0] * 6
    assert os.listdir() == ["a.plan"]
    ferrule.InferenceSession("a.plan")


@pytest.mark.skipif("avx" not in ferrule.Device.cpu().description, reason="needs two ISAs")
def test_a_plan_from_another_processor_runs():
    Path("a.onnx").write_bytes(lasting_model().SerializeToString())
    call("build", "a.onnx", FERRULE_ISA="baseline")
    with pytest.warns(UserWarning, match="baseline.*compiled again") as notices:
        expect_lasting_results(ferrule.InferenceSession("a.plan"))
    assert len(notices) == 1
    call("build", "a.plan", "-o", "b.plan")
    ferrule.Plan.build("a.plan").save("a.plan")
    for name in "a.plan", "b.plan":
        expect_lasting_results(ferrule.InferenceSession(name))


def test_build_takes_several_models_and_goes_on_after_a_bad_one():
    Path("other").mkdir()
    Path("bad.onnx").write_bytes(reshaping(["Foo", "Bar"]))
    Path("other/shapes.onnx").write_bytes(reshaping())
    models = ["bad.onnx", DETECTOR, "absent.onnx", "other/shapes.onnx"]
    errors = call("build", *models, "-o", "plans", status=1).stderr
    assert 'bad.onnx: node 1 "foo" (Foo): the operator' in errors
    assert 'bad.onnx: node 2 "bar" (Bar): the operator' in errors
    assert "absent.onnx" in errors
    built = [ferrule.InferenceSession(plan) for plan in Path("plans").iterdir()]
    assert sorted(session.get_inputs()[0].name for session in built) == ["images", "in:0"]


def test_build_understands_trtexec():
    Path("a.onnx").write_bytes(reshaping())
    shapes = ["--minShapes='in:0':2", "--optShapes=in:0:6", "--maxShapes=in:0:8"]
    result = call("build", "--onnx=a.onnx", "--saveEngine=a.trt", "--fp16", *shapes)
    assert "computes in float32" in result.stderr
    assert "in:0: float32 [6]" in result.stdout
    assert "--precision float16" in call("inspect", "a.trt").stdout
    assert "loads on cpu" in call("build", "--loadEngine=a.trt", "--skipInference").stdout
    loading = ["build", "--loadEngine=a.trt", "--skipInference"]
    assert 'with "in:0" as [7]' in call(*loading, "--minShapes=in:0:7", status=1).stderr
    assert "expected NAME:" in call(*loading, "--shapes=in:0:seven", status=2).stderr
    assert "not saved" in call("build", "--onnx=a.onnx", "--skipInference").stdout
    errors = call("build", "--onnx=a.onnx", "--saveEngine=b", "--maxShapes=in:0:7", status=1).stderr
    assert '(Reshape): with "in:0" as [7]' in errors
    assert sorted(os.listdir()) == ["a.onnx", "a.trt"]


@pytest.mark.parametrize(
    "words", ["", "a.onnx -o a.onnx", "a.onnx --onnx=a.onnx", "a.onnx --fp16 --precision tf32"]
)
def test_build_refuses_a_wrong_command_line(words):
    Path("a.onnx").write_bytes(reshaping())
    assert call("build", *words.split(), status=2).stderr
    assert Path("a.onnx").read_bytes() == reshaping()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("a.onnx -o b.onnx", "replace the model b.onnx"),
        ("a.onnx -o b.onnx --overwrite", "replace the model b.onnx"),
        ("a.onnx a.half", "two models"),
    ],
)
def test_build_loses_no_model_and_no_plan(words, complaint):
    for name in "a.onnx", "a.half", "b.onnx":
        Path(name).write_bytes(reshaping())
    assert complaint in call("build", *words.split(), status=2).stderr
    assert Path("b.onnx").read_bytes() == reshaping()


def test_every_command_takes_a_plan():
    call("build", DETECTOR, "-o", "a.plan")
    np.save("images.npy", np.random.default_rng(0).random((1, 3, 256, 256), np.float32))
    call("run", DETECTOR, "images.npy", "-o", "expected")
    for flag in "--map-weights", "--isolate":
        assert not call("run", "a.plan", "images.npy", flag, "--overwrite").stderr
        (name,) = os.listdir("expected")
        assert Path("outputs", name).read_bytes() == Path("expected", name).read_bytes()
    assert "Steps" in call("inspect", "a.plan", "--device", "cpu", "--map-weights").stdout
    call("bench", "a.plan", "--runs", 1)
    call("stress", "a.plan", "--threads", 2, "--seconds", 0.1, "--map-weights")
    call("detect", "a.plan", ROOT / "demo" / "pictures" / "wide.jpg")
    Path("a.plan").write_bytes(Path("a.plan").read_bytes()[:-1])
    assert 'plan "a.plan": it is truncated' in call("inspect", "a.plan", status=1).stderr


@on_linux
def test_the_c_interface_takes_a_plan():
    def slot(table, number, result=ctypes.c_void_p):
        return ctypes.CFUNCTYPE(result)(ctypes.cast(table, ctypes.POINTER(ctypes.c_void_p))[number])

    library = ctypes.CDLL(PROGRAM.parent / "drop_in" / "libonnxruntime.so")
    library.OrtGetApiBase.restype = ctypes.c_void_p
    api = slot(library.OrtGetApiBase(), 0)(17)
    create_env, create_session, count_inputs = (slot(api, number) for number in (3, 7, 30))
    env, session, inputs = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t()
    assert not create_env(3, b"test", ctypes.byref(env))
    assert not create_session(env, bytes(VERSION_1), None, ctypes.byref(session))
    assert not count_inputs(session, ctypes.byref(inputs))
    assert inputs.value == 2
    slot(api, 95, None)(session)  # ReleaseSession
    slot(api, 92, None)(env)  # ReleaseEnv


def test_the_help_lists_these_commands():
    listed = call("--help").stdout.partition("Subcommands:")[2].partition("Example")[0]
    assert re.findall(r"^  ([\w-]+)", listed, re.MULTILINE) == COMMANDS
    assert call(status=2).stderr


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help_with_an_example_and_exit_codes(command):
    text = call(command, "--help").stdout
    flags, _, example = text.partition("Example")
    assert f"ferrule {command} " in example
    assert all(flag in flags for flag in re.findall(r" (--?\w[\w-]*)", example))
    assert call(command, "--no-such-flag", status=2).stderr
    if command not in ("compare", "exec", "drop-in", "doctor"):  # The first always isolates.
        assert "--isolate" in flags
        assert "--map-weights" in flags
        pictures = [ROOT / "demo" / "pictures" / "wide.jpg"] * (command == "detect")
        assert "absent.onnx" in call(command, "absent.onnx", *pictures, status=1).stderr
