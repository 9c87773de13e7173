"""A library of custom operators that is built with ONNX Runtime's own headers."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import ferrule

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ROOT / "build/clients/onnxruntime/include/onnxruntime/core/session"
FERRULE = ROOT / "build/release/ferrule"
FEEDS = {"x": np.float32([1, -2, 3])}
GRAPHS = {
    "(float[n] y, float[n] z) { y, z = test.Reverse(x, x) }": [[3, -2, 1], [3, -2, 1]],
    "(float[1] y) { y, spare = test.First(x) }": [[1]],
    '(string[1, 1] y) { y = test.Describe<text = "é">(x) }': [[["é since 1"]]],
    '(float[m] y) { y = test.Compose<then = "Clip">(x) }': [[-2, 1, -2, 2]],
}


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("operators") / "operators.so"
    source = Path(__file__).parent / "cpp/operators.cc"
    flags = ["-std=c++17", "-shared", "-fPIC", "-isystem", HEADERS]
    subprocess.run([os.environ.get("CXX", "c++"), *flags, source, "-o", path], check=True)
    return str(path)


def session_of(engine, library, graph):
    options = engine.SessionOptions()
    options.register_custom_ops_library(library)
    header = '<ir_version: 8, opset_import: ["": 18, "test": 3]> g (float[n] x) => '
    model = onnx.parser.parse_model(header + graph)
    return engine.InferenceSession(model.SerializeToString(), options)


def results(session):
    return [each.tolist() for each in session.run(None, FEEDS)]


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("engine", [onnxruntime, ferrule])
def test_both_engines_agree(library, engine, graph):
    assert results(session_of(engine, library, graph)) == GRAPHS[graph]


def test_both_engines_use_one_library_at_once(library):
    graph = next(iter(GRAPHS))
    sessions = [session_of(engine, library, graph) for engine in (onnxruntime, ferrule) * 2]
    assert list(map(results, sessions)) == [GRAPHS[graph]] * 4


def test_an_operator_that_the_library_lacks_is_told_from_a_missing_library(library):
    with pytest.raises(ferrule.Unsupported, match=r"operators.so.* lacks test.Unheard"):
        session_of(ferrule, library, "(float[n] y) { y = test.Unheard(x) }")


def test_a_command_says_why_it_cannot_load_an_extension_of_python():
    command = [FERRULE, "inspect", ROOT / "demo/shapes.onnx", "--custom-ops"]
    done = subprocess.run([*command, ferrule._core.__file__], capture_output=True, text=True)
    assert "It needs Python in its process" in done.stderr


def test_a_library_that_is_linked_to_the_real_engine_needs_exec(tmp_path):
    real = next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.so.1*"))
    (tmp_path / "libonnxruntime.so.1").symlink_to(real)
    source = "void* OrtGetApiBase(void); void* RegisterCustomOps() { OrtGetApiBase(); return 0; }"
    linked = tmp_path / "linked.so"
    build = ["cc", "-shared", "-fPIC", "-Wl,--no-as-needed", real, f"-Wl,-rpath,{tmp_path}"]
    subprocess.run([*build, "-xc", "-", "-o", linked], input=source, text=True, check=True)
    command = [FERRULE, "inspect", ROOT / "demo/shapes.onnx", "--custom-ops", linked]
    done = subprocess.run(command, capture_output=True, text=True)
    assert "is linked to ONNX Runtime's own library" in done.stderr
    subprocess.run([FERRULE, "exec", "--", *command], check=True)


def test_a_worker_calls_built_in_operators_itself(library, monkeypatch):
    monkeypatch.setenv("FERRULE_ISOLATE", "1")
    *_, graph = GRAPHS
    with session_of(ferrule, library, graph) as session:
        assert results(session) == GRAPHS[graph]
        threads = Path(f"/proc/{session.worker_pid}/task").iterdir()
        assert [
            child for each in threads for child in (each / "children").read_text().split()
        ] == []


def test_a_wrong_call_of_a_built_in_operator_names_both_nodes(library):
    graph = '(float[m] y) {{ y = test.Compose<then = "{}">(x) }}'
    with pytest.raises(ferrule.Error, match=r"test.Compose.*no built-in operator Unheard"):
        session_of(ferrule, library, graph.format("Unheard"))
    with pytest.raises(ferrule.Error, match=r"test.Compose.*InvokeOp.*\(Relu\).*inputs?, got 3"):
        results(session_of(ferrule, library, graph.format("Relu")))


def test_a_library_that_throws_as_it_registers_is_named(library, monkeypatch, tmp_path):
    monkeypatch.setenv("TEST_FAILS_TO_REGISTER", "1")
    with pytest.raises(ferrule.Error, match=r"operators.so.*did not register.*no licence"):
        ferrule.SessionOptions().register_custom_ops_library(shutil.copy(library, tmp_path))
