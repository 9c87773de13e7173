"""The ferrule program, as built in build/release or named by FERRULE_PROGRAM."""

import json
import os
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import helper

import ferrule
from places import PROGRAM, ROOT, on_linux
from small_models import (
    FLOATS,
    MAP,
    build,
    convolution,
    one_node,
    passing,
    products,
    sum_and_difference,
    tensor,
)

OPERATOR_LIBRARY = ROOT / "build/release/tests/ort/liboperator_library.so"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def call(*words, status=0):
    """A model given as bytes is passed as a file."""
    for word in words:
        if isinstance(word, bytes):
            Path("model.onnx").write_bytes(word)
    command = [PROGRAM, *("model.onnx" if isinstance(w, bytes) else str(w) for w in words)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == status, result.stderr
    return result


def call_json(*words):
    return json.loads(call(*words, "--json").stdout)


def error(*words):
    return call(*words, status=1).stderr


def test_version():
    assert call("--version").stdout == f"ferrule {ferrule.__version__}\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "inspect"),
        (["dance"], "dance"),
        (["inpsect", "m"], 'There is no command "inpsect". Did you mean "inspect"?'),
        (["benchmark"], 'Did you mean "bench"?'),
        (["run", "m", "--devcie=cpu"], 'There is no flag "--devcie". Did you mean "--device"?'),
        (["run"], "model"),
        *((["run", "m", "--memory-limit", size], "512M") for size in ("1X", "G", "nan", "1e9T")),
        (["bench", "m", "--callers", "0"], "--callers"),
        (["bench", "m", "--seconds", "nan"], "--seconds"),
        (["detect", "m", "p", "--iou", "2"], "--iou"),
    ],
)
def test_bad_usage(words, message):
    assert message in call(*words, status=2).stderr


def test_bad_models():
    assert "missing.onnx" in error("inspect", "missing.onnx")
    assert "HTML" in error("run", b"<!DOCTYPE html><html></html>")
    assert "NoSuchOperator" in error("bench", one_node("NoSuchOperator"))
    assert "abacus" in error("bench", one_node("Relu"), "--device", "abacus")


def test_inspect():
    note = 'a "quote", \\ and \x1b[2J'
    model = one_node("NoSuchOperator", ["batch", None, 3], metadata={"note": note})
    text = call("inspect", model).stdout
    assert "x  float32 [batch, ?, 3]" in text
    assert "NoSuchOperator  1  not built in" in text
    assert r"\x1b[2J" in text
    info = call_json("inspect", model)
    assert info["inputs"] == [{"name": "x", "type": "float32", "shape": ["batch", None, 3]}]
    assert (info["metadata"], info["operators"]) == ({"note": note}, {"NoSuchOperator": 1})


@pytest.mark.parametrize("control", "\x1b\x7f\x85\x9b\u061c\u200f\u2028\u202e\u2066\n")
def test_no_command_prints_a_control_character(control):
    name = f"é{control}猫"
    shown = f"é\\x{ord(control):02x}猫" if control < "\x80" else f"é\\u{ord(control):04x}猫"
    node = helper.make_node("Neg", ["x"], [name], name=name)
    model = build([node], [tensor("x", [1])], [tensor(name, [1])], metadata={name: name})
    np.save("x.npy", np.float32([1]))
    for text in (
        call("inspect", model, "--device", "cpu").stdout,
        call("run", model, "x.npy").stdout,
        call("bench", model, "--runs", 1, "--profile").stdout,
        error("run", one_node(name)),
        error("build", one_node(name)),
        error("inspect", name),
        call(name, status=2).stderr,
        call("bench", model, "--runs", name, status=2).stderr,
    ):
        assert shown in text
        assert name not in text
    text = call("inspect", model, "--json").stdout
    assert name not in text
    assert json.loads(text)["metadata"] == {name: name}


def test_bytes_that_are_not_utf8_are_escaped():
    model = one_node("Neg", metadata={"note": "#######"})
    text = call("inspect", model.replace(b"#######", b"\x9b\xc0\x9b\xe2\x80a\xf0")).stdout
    assert r"\x9b\xc0\x9b\xe2\x80a\xf0" in text


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", ">i4", "u8", "f2", "f4", ">f8", ">c8"])
@pytest.mark.parametrize(("shape", "order"), [((), "C"), ((0,), "C"), ((2, 3, 4), "F")])
def test_run_reads_and_writes_npy(dtype, shape, order):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype, order)
    native = x.dtype.newbyteorder("=")
    np.save("x.npy", x)
    call("run", one_node("Identity", dtype=native), "x.npy")
    assert_array_equal(np.load("outputs/y.npy"), x.astype(native), strict=True)


def test_run_writes_bfloat16_as_float32():
    node = helper.make_node("Cast", ["x"], ["y"], to=16)
    np.save("x.npy", np.float32([1.5, -3]))
    call("run", build([node], [tensor("x", [2])], [tensor("y", [2], ml_dtypes.bfloat16)]), "x.npy")
    assert_array_equal(np.load("outputs/y.npy"), np.load("x.npy"), strict=True)


def test_run_writes_a_small_type_as_its_bits():
    node = helper.make_node("Cast", ["x"], ["y"], to=22)
    np.save("x.npy", np.float32([7, -3]))
    model = build([node], [tensor("x", [2])], [tensor("y", [2], ml_dtypes.int4)])
    assert "int4 [2]" in call("run", model, "x.npy").stdout
    assert np.load("outputs/y.npy").view(ml_dtypes.int4).tolist() == [7, -3]


@pytest.mark.parametrize("dtype", ["<U9", ">U9", "S9"])
def test_run_reads_and_writes_strings(dtype):
    words = np.array([["a", "é€😀"], ["", "b c"]])
    np.save("x.npy", (np.char.encode(words) if dtype == "S9" else words).astype(dtype, order="F"))
    call("run", one_node("Identity", dtype=object), "x.npy")
    assert_array_equal(np.char.decode(np.load("outputs/y.npy")), words)


def test_run_saves_inner_tensors_and_each_item_of_a_container():
    nodes = [
        helper.make_node("Neg", ["x"], ["inner"]),
        helper.make_node("SequenceConstruct", ["x", "inner"], ["y"]),
        helper.make_node("SequenceEmpty", [], ["none"]),
    ]
    outputs = [helper.make_empty_tensor_value_info(name) for name in ("y", "none")]
    np.save("x.npy", np.float32([2]))
    model = build(nodes, [tensor("x", [1])], outputs)
    assert "empty" in call("run", model, "x.npy", "--extra-output", "inner").stdout
    saved = {file.stem: np.load(file) for file in Path("outputs").iterdir()}
    assert saved == {"y.0": 2, "y.1": -2, "inner": -2}
    assert "expected map(int64, float32)" in error("run", passing(MAP), "x.npy")


@pytest.mark.parametrize(
    "declared",
    [
        helper.make_tensor_type_proto(8, ["n"]),
        helper.make_tensor_type_proto(22, ["n"]),
        helper.make_sequence_type_proto(MAP),
        helper.make_optional_type_proto(helper.make_sequence_type_proto(FLOATS)),
    ],
)
def test_bench_and_stress_make_up_any_input(declared):
    assert call_json("bench", passing(declared), "--runs", 2)["runs"] == 2
    call("stress", passing(declared), "--threads", 2, "--seconds", 0.1)


@pytest.mark.parametrize("seed", [{}, {"seed": 1.0}])
def test_stress_passes_a_model_that_draws_random_numbers(seed):
    node = helper.make_node("RandomUniformLike", ["x"], ["y"], **seed)
    model = build([node], [tensor("x", [8])], [tensor("y", [8])])
    call("stress", model, "--threads", 2, "--seconds", 0.1)


def test_run_feeds_a_weight_that_is_listed_as_an_input():
    np.save("five.npy", np.full(1, 5, np.float32))
    node, inputs = helper.make_node("Mul", ["x", "w"], ["y"]), [tensor("w", [1]), tensor("x", [1])]
    model = build([node], inputs, [tensor("y", [1])], {"w": np.full(1, 2, np.float32)})
    call("run", model, "five.npy", "-o", "unfed")
    call("run", model, "five.npy", "w=five.npy", "-o", "fed")
    assert (np.load("unfed/y.npy"), np.load("fed/y.npy")) == (10, 25)


def test_run_takes_inputs_by_name_or_place():
    np.save("five.npy", np.full((1, 3), 5, np.float32))
    np.save("two.npy", np.full((1, 3), 2, np.float32))
    model = sum_and_difference()
    call("run", "--output", "difference", model, "five.npy", "a=two.npy", "-o", "here")
    assert os.listdir("here") == ["difference.npy"]
    assert_array_equal(np.load("here/difference.npy"), [[-3] * 3])
    assert '"b"' in error("run", model, "five.npy")
    assert "twice" in error("run", model, "a=five.npy", "a=two.npy")
    assert "no input is left" in error("run", model, *["two.npy"] * 3)


def test_run_writes_only_in_its_folder_and_never_over_an_input():
    np.save("x.npy", np.ones(1, np.float32))
    call("run", one_node("Neg", output="../up"), "x.npy")
    assert os.listdir("outputs") == ["_.._up.npy"]
    os.rename("x.npy", "y.npy")
    assert "would replace" in error("run", one_node("Neg"), "y.npy", "-o", ".")
    assert np.load("y.npy") == 1


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: b"", "expected a .npy file"),
        (lambda data: data[:40], "ends within its header"),
        (lambda data: data[:-1], "expected 16 bytes of data, got 15"),
        (lambda data: data.replace(b"<f4", b"<M8"), "<M8"),
        (lambda data: data.replace(b"(4,)", b"(-4)"), "shape"),
        (lambda data: data.replace(b"(4,), }" + b" " * 12, b"(99999999999999,),}"), "bytes of"),
        (lambda data: data * 2, "expected 16 bytes of data, got 160"),
        (lambda data: data.replace(b"False", b"maybe"), "fortran_order"),
        (lambda data: data.replace(b"'<f4', ", b"[('xf4'"), "records"),
    ],
)
def test_run_refuses_a_bad_npy(spoil, message):
    np.save("x.npy", np.ones(4, np.float32))
    Path("x.npy").write_bytes(spoil(Path("x.npy").read_bytes()))
    assert message in error("run", one_node("Neg"), "x.npy")


@pytest.mark.parametrize(
    "header",
    [
        "{'descr':'<f4','fortran_order':True,'shape':(2,3)}",
        '{"shape" : (2, 3), "fortran_order" :  True, "descr" : "<f4"}',
    ],
)
def test_run_reads_the_headers_of_other_writers(header):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    start = b"\x93NUMPY\x01\x00" + bytes([118, 0]) + f"{header:117}\n".encode()
    Path("x.npy").write_bytes(start + x.tobytes("F"))
    call("run", one_node("Identity"), "x.npy")
    assert_array_equal(np.load("outputs/y.npy"), x)


def test_bench_counts_every_callers_runs():
    result = call_json("bench", products(2), "--shapes", "x:8x8", "--callers", 3, "--runs", 5)
    assert result["runs"] == 15
    assert [each["shape"] for each in result["inputs"]] == [[8, 8]] * 2
    times = [result["latency_ms"][key] for key in ("min", "p50", "p90", "p99", "max")]
    assert times == sorted(times)


def test_bench_inputs():
    model = sum_and_difference()
    assert "--shapes" in call("bench", model, "--seconds", 0).stderr
    np.save("a.npy", np.ones((7, 3), np.float32))
    assert "b: float32 [7, 3]" in call("bench", model, "--input", "a=a.npy", "--runs", 1).stdout
    assert "disagrees" in error("bench", model, "--input", "a=a.npy", "--shapes", "a:1x3")
    assert 'no input "c"' in error("bench", model, "--shapes", "a:1x3,c:1x3")
    for bad in ("a:1x", "a:-1x3", "a:one", "1x3"):
        assert "expected NAME:" in call("bench", model, "--shapes", bad, status=2).stderr


def test_bench_profile_and_trace():
    words = ["bench", products(3), "--shapes", "x:16x16", "--runs", 3, "--profile"]
    profile = call_json(*words, "--trace", "trace.json")["profile"]
    nodes = ["product0", "product1", "product2"]
    assert [step["node"] for step in profile["steps"]] == nodes
    (kernel,) = profile["kernels"]
    assert (kernel["steps"], kernel["flop"]) == (3, 3 * 2 * 16**3)
    assert kernel["ms"] == pytest.approx(sum(step["ms"] for step in profile["steps"]))
    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    assert [event["args"]["node"] for event in events] == nodes
    assert "GFLOP/s" in call(*words).stdout


@pytest.mark.parametrize("size", ["1536", "1.5K", "1.5kB", "1.5KiB", "1.5Ki"])
def test_a_size_takes_a_unit(size):
    words = ["bench", products(3), "--shapes", "x:64x64", "--runs", 1, "--memory-limit"]
    assert "1536" in error(*words, size)
    call(*words, "1G")


def test_help_lists_the_choices():
    text = call("bench", "--help").stdout
    assert all(word in text for word in ("vulkan", "reference", "tf32", "512M", "--custom-ops"))
    assert "compare" in call("--help").stdout


def scaling():
    """Triples its input, with an operator of OPERATOR_LIBRARY."""
    node = helper.make_node("Scale", ["x"], ["y"], domain="test", factor=3.0)
    model = onnx.load_from_string(build([node], [tensor("x", [4])], [tensor("y", [4])]))
    model.opset_import.append(helper.make_opsetid("test", 1))
    return model.SerializeToString()


@on_linux
def test_custom_operators():
    library = ["--custom-ops", OPERATOR_LIBRARY]
    assert "not built in" in call("inspect", scaling()).stdout
    assert "not built in" not in call("inspect", *library, scaling()).stdout
    np.save("x.npy", np.arange(4, dtype=np.float32))
    assert "--custom-ops" in error("run", scaling(), "x.npy")
    call("build", scaling(), *library)
    for more in ([], ["--isolate"]):
        call("run", "model.plan", "x.npy", *library, "--overwrite", *more)
        assert_array_equal(np.load("outputs/y.npy"), [0, 3, 6, 9])
    assert "absent.so" in error("run", scaling(), "--custom-ops", "absent.so")


def test_no_winograd_reaches_the_compiler():
    result = call_json("bench", convolution()[0], "--runs", 1, "--profile", "--no-winograd")
    assert result["profile"]["steps"]
    assert not any("winograd" in step["kernel"].lower() for step in result["profile"]["steps"])


def test_precision_is_checked_and_leaves_the_cpu_in_float32():
    x = np.random.default_rng(0).random((8, 8), np.float32)
    np.save("x.npy", x)
    np.save("w.npy", np.eye(8, dtype=np.float32))
    call("run", products(1), "x.npy", "w.npy", "--precision", "float16")
    assert_array_equal(np.load("outputs/y.npy"), x)
    assert "tf32" in call("stress", products(1), "--precision", "half", status=2).stderr
