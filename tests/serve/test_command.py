"""The flags, and the ways in which the server does not start."""

import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ferrule
from clients import Client, Refused, infer
from served_models import ZEROS, affine, save
from servers import PATIENCE, ROOT, Server, start


def failure(*arguments):
    process = start("--port", 0, *arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    try:
        output, errors = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert output == "" and "Traceback" not in errors
    return process.returncode, errors


@pytest.fixture
def model(tmp_path):
    return save(tmp_path / "m.onnx", affine())


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--max-bach", 2], 2, 'Did you mean "--max-batch"?'),
        (["--port", 65536], 2, "expected a port up to 65535"),
        (["--timeout", 0], 2, "expected a timeout above the batch delay"),
        (["--max-queue", 0], 2, "the queue's length"),
        (["--max-request-size", "big"], 2, "expected a size such as 512M"),
        (["--device", "abacus"], 1, "abacus"),
        (["--host", "a" * 70], 1, "cannot listen on"),
        (["other.onnx"], 1, "there is no file or folder other.onnx"),
    ],
)
def test_a_wrong_flag(model, flags, status, cause):
    actual, errors = failure(model, *flags)
    assert actual == status
    assert cause in errors


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "there is no model in"),
        ({"a.onnx": "not a model"}, 'cannot load "a": '),
        ({"a.onnx": None, "a.plan": None}, 'would both be "a"'),
        ({"a/config.pbtxt": ""}, "has no folder for version 1"),
    ],
)
def test_every_model_must_load(tmp_path, files, cause):
    for name, text in files.items():
        path = save(tmp_path / name, affine())
        if text is not None:
            path.write_text(text)
    status, errors = failure(tmp_path)
    assert status == 1
    assert cause in errors


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("input [ {", "config.pbtxt: "),
        ("input { data_type: 99999999999 }", "config.pbtxt: "),
        ("version_polcy { all {} }", 'there is no field "version_polcy"'),
        ("version_policy { specific {} }", "expected latest, all or specific versions"),
        ('backend: "python"', "has no python"),
        ("sequence_batching { oldest {} }", "has no sequence_batching"),
        ('input { name: "z" }', 'has "z"'),
        ('input { name: "x" format: 7 }', "expected a format"),
        ('input { name: "x" data_type: TYPE_FP16 }', "is FP32, but has another data_type"),
        (
            'input { name: "x" dims: [ 7, 7 ] }',
            "has the shape [-1, 3], but is configured as [7, 7]",
        ),
        ('input { name: "x" dims: 4 reshape { shape: [ 1, 3 ] } }', "cannot be reshaped"),
        ('output { name: "y" label_filename: "absent" }', "absent"),
    ],
)
def test_a_configuration_must_fit_its_model(tmp_path, config, cause):
    save(tmp_path / "1" / "model.onnx", affine())
    (tmp_path / "config.pbtxt").write_text(config)
    status, errors = failure(tmp_path)
    assert status == 1
    assert cause in errors


@pytest.mark.parametrize("flag", ["--port", "--grpc-port"])
def test_a_port_in_use(model, flag):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        status, errors = failure(model, flag, port)
    assert status == 1
    assert f"cannot listen on 127.0.0.1:{port}: it is in use, so give another {flag}" in errors


def test_the_flags_of_a_load(tmp_path):
    flags = ["--device", "reference", "--threads", 1, "--no-optimize", "--memory-limit", "1M"]
    with Server(*flags, save(tmp_path / "zeros.onnx", ZEROS), "--poll", 0) as server:
        assert "running on reference" in server.log()
        assert not infer(server, "zeros", [1000]).any()
        with pytest.raises(Refused, match=r"413 .*1048576"):
            infer(server, "zeros", [1 << 20])


def test_precision_reaches_the_model(tmp_path):
    model, x = ROOT / "demo" / "shapes.onnx", np.full((1, 3, 256, 256), 0.3, np.float32)
    session = ferrule.InferenceSession(model, ferrule.SessionOptions(precision="fast"))
    with Server(model, "--precision", "fast") as server, Client(server, "grpc") as client:
        actual = client.result("shapes", {"images": x}, []).as_numpy("output0")
    np.testing.assert_array_equal(actual, session.run(None, {"images": x})[0])


def test_without_the_extra_it_says_what_to_install(model):
    script = """import sys
sys.modules["uvicorn"] = None
from ferrule._serve import command
sys.exit(command.main(sys.argv[1:]))"""
    folder = Path(ferrule.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", script, model], cwd=folder, capture_output=True)
    assert done.returncode == 1
    assert re.search(rb'serve needs uvicorn.*pip install "\.\[serve\]"', done.stderr)


def test_the_extra_is_what_the_tests_install():
    extra = re.search(r"^serve = (\[.*?^\])", (ROOT / "pyproject.toml").read_text(), re.M | re.S)
    lines = (ROOT / "tools" / "requirements-serve.txt").read_text().splitlines()
    assert re.findall(r'"(.*)",', extra[1]) == [line for line in lines if not line.startswith("#")]
