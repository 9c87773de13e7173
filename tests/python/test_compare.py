"""`ferrule compare` and `ferrule.compare`. Faults are planted in the engines' own processes."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

import ferrule
from ferrule._compare import worker
from ferrule._compare.command import main
from ferrule._compare.difference import measure
from ferrule._compare.feeds import guesses
from ferrule._compare.graph import Graph
from ferrule._compare.tolerances import FLOAT32
from places import PACKAGES, PROGRAM, on_linux
from small_models import MAP, build, convolution, one_node, tensor
from test_cli import OPERATOR_LIBRARY, scaling
from test_generation import BEAM_REQUEST, GPT, PROMPTS, feeds_of, model_of

RANDOM = np.random.default_rng(0)
W = RANDOM.standard_normal((32, 32), np.float32) / 4
LIBRARIES = sorted(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so*"))

# Runs at the start of each engine's process. A fault is a function from a model to a wrong one.
PLANTER = """
import os, sys, time
def swap(model, old, new):
    field = lambda name: b'"' + bytes([len(name)]) + name.encode()
    return model.replace(field(old), field(new))
def plant(name, fault):
    module = __import__(name)
    load = module.InferenceSession
    def wrong(model, options, **settings):
        data = model if isinstance(model, bytes) else open(model, "rb").read()
        optimised = int(options.graph_optimization_level) != 0
        is_plain = getattr(settings.get("device"), "name", "") == "reference"
        return load(data if is_plain else fault(data, optimised), options, **settings)
    module.InferenceSession = wrong
"""


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "FERRULE_PROGRAM" in os.environ:  # Only in the build folder does it know its Python.
        monkeypatch.setenv("FERRULE_PYTHON", sys.executable)


@pytest.fixture
def plant(tmp_path, monkeypatch):
    def write(code):
        (tmp_path / "planted").mkdir()
        (tmp_path / "planted/sitecustomize.py").write_text(PLANTER + textwrap.dedent(code))
        monkeypatch.setenv("PYTHONPATH", f"{tmp_path / 'planted'}{os.pathsep}{PACKAGES}")

    return write


def compare(model, *arguments, **settings):
    return ferrule.compare(model, *arguments, **{"seconds": 0} | settings)


def command(*words, status=0, before=()):
    line = [*before, PROGRAM, "compare", *map(str, words)]
    result = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert result.returncode == status, result.stdout + result.stderr
    return result


def saved(model, name="model.onnx"):
    Path(name).write_bytes(model)
    return name


def found(report):
    return [(each.node, each.cause) for each in report.findings]


def chain(*operators, weights=W):
    """Each node is named after its place. A MatMul takes `weights`."""
    names = ["x", *(f"t{i}" for i in range(1, len(operators))), "y"]
    nodes = [
        make_node(op, [names[i], "w"][: 1 + (op == "MatMul")], [names[i + 1]], name=f"n{i}")
        for i, op in enumerate(operators)
    ]
    return build(nodes, [tensor("x", ["batch", "n", 32])], [tensor("y", None)], {"w": weights})


LAYERS = chain(*["MatMul", "Relu"] * 10, "MatMul", "Tanh", "MatMul", "Abs")


def test_the_command_reports_errors_and_latencies():
    np.save("x.npy", RANDOM.random((2, 5, 32), np.float32))
    report = json.loads(
        command(saved(LAYERS), "--input", "x=x.npy", "--seconds=.05", "--json").stdout
    )
    assert report["verdict"] == "agree"
    assert report["inputs"] == {"x": "float32 [2, 5, 32]"}
    assert f"ONNX Runtime {onnxruntime.__version__}" in report["baseline"]["description"]
    (output,) = report["outputs"]
    assert output["agrees"] and output["error"] < report["tolerance"] == 1e-4
    ours, theirs = (report[side]["milliseconds"] for side in ("subject", "baseline"))
    assert report["speedup"] == pytest.approx(theirs / ours)


def test_the_command_names_a_wrong_kernel(plant):
    plant('plant("ferrule", lambda model, _: swap(model, "Tanh", "Atan"))')
    text = " ".join(
        command(saved(LAYERS), "--shapes", "3x7x32", "--seconds", 0, status=1).stdout.split()
    )
    assert "x: float32 [3, 7, 32], made up" in text
    assert 'First they part at Tanh "n21". It is wrong on equal inputs' in text
    assert "reference device agrees with ONNX Runtime." in text
    assert text.endswith("DIFFERENT: ferrule does not agree with ONNX Runtime.")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--precison", "fast"], 2, 'Did you mean "--precision"?'),
        (["--shapes", "x:1xq"], 2, "expected NAME:1x3x640x640"),
        (["--shapes", "z:1"], 1, 'there is no input "z": the model\'s are "x"'),
        (["--input", "x=model.onnx"], 1, "expected a .npy file"),
        (["--input", "x=absent.npy"], 1, "cannot read absent.npy: No such file"),
        (["--shapes", f"x:{10**30}x1x32"], 1, 'cannot make up input "x"'),
        (["--timeout", "0"], 1, "expected a number above 0"),
        (["--against", "ort"], 1, "expected onnxruntime, cpu, reference or a model"),
    ],
)
def test_bad_arguments(words, status, message):
    assert message in command(saved(LAYERS), *words, status=status).stderr


@pytest.mark.parametrize(
    ("save", "array", "message"),
    [
        (np.save, np.array(["a"], object), "it holds pickled objects"),
        (np.save, np.array([b"\xff"]), "expected text in UTF-8"),
        (np.savez, W, "it is an archive"),
    ],
)
def test_a_file_that_cannot_be_an_input(save, array, message, capsys):
    with open("x.npy", "wb") as file:
        save(file, array)
    assert main([saved(LAYERS), "--input", "x.npy"]) == 1
    assert message in capsys.readouterr().err


@on_linux
def test_an_output_that_takes_nothing(monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    line = [PROGRAM, "compare", saved(chain("Abs")), "--seconds=0"]
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as gone, open("/dev/full", "wb") as full:
        results = [subprocess.run(line, stdout=to, stderr=subprocess.PIPE) for to in (gone, full)]
    assert [(each.returncode, each.stderr) for each in results] == [
        (0, b""),
        (1, b"ferrule: error: cannot write the output: No space left on device\n"),
    ]


def test_the_peer_gets_no_more_threads_than_cores(plant):
    plant("""
        import onnxruntime
        def refuse(model, options, **_):
            raise ValueError(f"{options.intra_op_num_threads} threads")
        onnxruntime.InferenceSession = refuse
    """)
    report = compare(LAYERS, options=ferrule.SessionOptions(intra_op_num_threads=4000))
    assert report.baseline.failure.endswith(f": {os.cpu_count()} threads")


def test_a_wrong_peer_is_told_from_a_wrong_subject(plant):
    plant('plant("onnxruntime", lambda model, _: swap(model, "Tanh", "Atan"))')
    report = compare(LAYERS)
    assert not report and found(report) == [("n21", "wrong")]
    assert report.findings[0].explanation.endswith("agrees with ferrule.")


@pytest.mark.parametrize(
    ("module", "name"), [("ferrule", "ferrule"), ("onnxruntime", "ONNX Runtime")]
)
def test_a_fault_that_needs_fusion(plant, module, name):
    plant(f"""
        def fault(model, optimised):  # As if Tanh were fused into a product.
            return swap(model, "Tanh", "Atan") if optimised and b"MatMul" in model else model
        plant("{module}", fault)
    """)
    report = compare(LAYERS)
    assert report.verdict == "differ" and found(report) == [("n21", "fusion")]
    assert f"once {name} has optimised it" in report.findings[0].explanation


def test_amplified_rounding_is_traced_to_its_source():
    nodes = [
        make_node("MatMul", ["x", "w"], ["product"], name="source"),
        make_node("Transpose", ["product"], ["moved"]),
        make_node("Sin", ["moved"], ["wave"], name="amplifier"),
        make_node("Abs", ["wave"], ["y"]),
    ]
    model = build(nodes, [tensor("x", [40, 32])], [tensor("y", None)], {"w": W * 1e5})
    report = compare(model, against="reference")
    assert report.verdict == "differ" and found(report) == [("amplifier", "rounding")]
    assert report.findings[0].sources == ["source"]
    assert "the model is sensitive to rounding" in report.notes[0]


def test_a_node_is_named_once():
    report = compare(chain("MatMul", "Tanh"), tolerance=0)
    assert report.findings and len(set(map(repr, report.findings))) == len(report.findings)


def choosing():
    """All the scores are equal but for rounding."""
    nodes = [
        make_node("MatMul", ["x", "w"], ["scores"]),
        make_node("TopK", ["scores", "k"], ["best", "chosen"], name="top"),
        make_node("Gather", ["table", "chosen"], ["rows"]),
        make_node("Tanh", ["rows"], ["y"], name="after"),
    ]
    columns = np.stack([np.random.default_rng(i).permutation(W.ravel() ** 2) for i in range(32)], 1)
    weights = {"w": columns, "k": np.array([5]), "table": W}
    model = build(nodes, [tensor("x", [1, 1024])], [tensor("y", None)], weights)
    return model, {"x": np.ones((1, 1024), np.float32)}


def test_ties_are_no_difference():
    report = compare(*choosing(), against="reference")
    assert report and found(report) == [("top", "tie")]


def test_ties_hide_no_fault(plant):
    plant('plant("ferrule", lambda model, _: swap(model, "Tanh", "Atan"))')
    report = compare(*choosing(), against="reference")
    assert not report and found(report) == [("after", "wrong")]


def test_ties_hide_no_fault_that_only_the_whole_model_has(plant):
    plant("""
        def fault(model, _):
            return swap(model, "Tanh", "Atan") if b"About the graph" in model else model
        plant("ferrule", fault)
    """)
    assert compare(*choosing(), against="reference").verdict == "differ"


@pytest.mark.parametrize(("label", "cause"), [("bb", "tie"), ("cc", "wrong")])
def test_a_classifier_may_take_any_of_its_best_labels(plant, label, cause):
    plant(f"""
        import ferrule, numpy
        run = ferrule.InferenceSession.run
        def relabelled(*given):
            results = run(*given)
            return [numpy.full_like(y, "{label}") if y.dtype == object else y for y in results]
        ferrule.InferenceSession.run = relabelled
    """)
    settings = {"coefficients": [1.0, 1.0, -1.0], "classlabels_strings": ["aa", "bb", "cc"]}
    settings |= {"intercepts": [0.0] * 3, "name": "only", "domain": "ai.onnx.ml"}
    node = make_node("LinearClassifier", ["x"], ["label", "scores"], **settings)
    outputs = [helper.make_empty_tensor_value_info(name) for name in node.output]
    model = onnx.load_from_string(build([node], [tensor("x", [4, 1])], outputs))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    report = compare(model.SerializeToString())
    assert found(report) == [("only", cause)] and bool(report) == (cause == "tie")


def test_a_later_run_counts_too(plant):
    plant("""
        import itertools, ferrule
        run, count = ferrule.InferenceSession.run, itertools.count()
        ferrule.InferenceSession.run = lambda *given: [run(*given)[0] + next(count)]
    """)
    report = compare(chain("Abs"), seconds=0.01)
    assert not report and report.notes == ["A later run of ferrule differs from its first one."]


def test_a_wrong_choice_is_no_tie(plant):
    plant('plant("ferrule", lambda model, _: swap(model, "ArgMax", "ArgMin"))')
    node = make_node("ArgMax", ["x"], ["y"], name="only")
    report = compare(build([node], [tensor("x", [9, 9])], [tensor("y", None, np.int64)]))
    assert not report and found(report) == [("only", "wrong")]


def test_random_numbers_are_no_difference_and_hide_none(plant):
    nodes = [
        make_node("Tanh", ["x"], ["t"], name="before"),
        make_node("RandomNormalLike", ["x"], ["noise"], name="draw"),
        make_node("Add", ["t", "noise"], ["y"]),
    ]
    model = build(nodes, [tensor("x", [50])], [tensor("y", [50])])
    report = compare(model)
    assert report and found(report) == [("draw", "random")]
    plant('plant("ferrule", lambda model, _: swap(model, "Tanh", "Atan"))')
    report = compare(model)
    assert not report and found(report) == [("before", "wrong")]


def in_ort_format(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.optimized_model_filepath = "model.ort"
    onnxruntime.InferenceSession(model, options)
    return "model.ort"


def test_random_numbers_that_cannot_be_shared_are_no_difference():
    model = one_node("RandomNormalLike", [50])
    feeds = feeds_of(input_ids=PROMPTS, max_length=12)
    for report in (
        compare(in_ort_format(model)),
        compare(model, against=model),
        compare(model_of("Sampling", GPT, feeds).SerializeToString(), feeds),
    ):
        assert report.verdict == "failed" and "draws random numbers" in report.notes[0]


def test_an_ort_file_gets_the_tolerance_of_its_arithmetic():
    def tolerance(nodes, weights):
        model = build(nodes, [tensor("x", [4, 32])], [tensor("y", None)], weights)
        model = onnx.load_from_string(model)
        model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
        return compare(in_ort_format(model.SerializeToString())).tolerance

    halves = [
        make_node("Cast", ["x"], ["half"], to=TensorProto.FLOAT16),
        make_node("MatMul", ["half", "w"], ["product"]),
        make_node("Cast", ["product"], ["y"], to=TensorProto.FLOAT),
    ]
    sizes = {"K": 32, "N": 2, "bits": 4, "block_size": 32, "accuracy_level": 4}
    packed = make_node("MatMulNBits", ["x", "w", "s"], ["y"], domain="com.microsoft", **sizes)
    assert tolerance([make_node("MatMul", ["x", "w"], ["y"])], {"w": W}) == 1e-4
    assert tolerance(halves, {"w": W.astype(np.float16)}) == 0.02
    assert tolerance([packed], {"w": np.ones((2, 1, 16), np.uint8), "s": floats(1, 2)}) == 0.1


def test_external_weights_behind_links_bodies_and_unsorted_nodes(plant):
    def branch(operator):
        node = make_node(operator, ["t"], ["result"])
        return helper.make_graph([node], "branch", [], [tensor("result", None)])

    nodes = [
        make_node("Tanh", ["u"], ["y"], name="last"),
        make_node("If", ["c"], ["u"], then_branch=branch("Neg"), else_branch=branch("Abs")),
        make_node("MatMul", ["x", "w"], ["t"]),
    ]
    inputs = [tensor("x", [4, 32]), tensor("c", [], bool)]
    model = onnx.load_from_string(build(nodes, inputs, [tensor("y", None)], {"w": W}))
    for folder in ("blobs", "snapshot"):
        os.mkdir(folder)
    onnx.save(model, "snapshot/m.onnx", save_as_external_data=True, location="m.data")
    if sys.platform != "win32":  # As in Hugging Face's cache.
        for number, name in enumerate(["m.onnx", "m.data"]):
            os.rename(f"snapshot/{name}", f"blobs/{number}")
            os.symlink(f"../blobs/{number}", f"snapshot/{name}")
    plant("""
        import ferrule
        load = ferrule.InferenceSession
        def wrong(model, options, device):
            if isinstance(model, str):
                options.data_folder, model = os.path.dirname(model), open(model, "rb").read()
            return load(swap(model, "Tanh", "Atan"), options, device=device)
        ferrule.InferenceSession = wrong
    """)
    assert found(compare("snapshot/m.onnx")) == [("last", "wrong")]


def test_the_search_enters_a_branch(plant):
    plant('plant("ferrule", lambda model, _: swap(model, "Tanh", "Atan"))')
    inside = [
        make_node("MatMul", ["x", "w"], ["product"]),
        make_node("Add", ["product", "one"], ["sum"]),
        make_node("Tanh", ["sum"], ["t"], name="inside"),
        make_node("Neg", ["t"], ["result"]),
    ]
    branches = {
        key: helper.make_graph(nodes, key, [], [tensor("result", None)])
        for key, nodes in (
            ("then_branch", inside),
            ("else_branch", [make_node("Abs", ["x"], ["result"])]),
        )
    }
    nodes = [
        make_node("Constant", [], ["one"], value_float=1.0),
        make_node("If", ["c"], ["y"], **branches),
    ]
    inputs = [tensor("x", [4, 32]), tensor("c", [], bool)]
    report = compare(build(nodes, inputs, [tensor("y", None)], {"w": W}))
    assert not report and found(report) == [("inside", "wrong")]


def every_kind_of_value():
    nodes = [
        make_node("Log", ["x"], ["log"]),
        make_node("Sub", ["log", "log"], ["nan"]),
        make_node("Identity", ["words"], ["text"]),
        make_node("SplitToSequence", ["x"], ["pieces"]),
        make_node("SequenceLength", ["items"], ["count"]),
        make_node("ZipMap", ["x"], ["maps"], domain="ai.onnx.ml", classlabels_int64s=[4, 5, 6]),
        make_node("DictVectorizer", ["map"], ["row"], domain="ai.onnx.ml", int64_vocabulary=[1, 2]),
    ]
    inputs = [
        tensor("x", [2, 3]),
        helper.make_tensor_value_info("words", TensorProto.STRING, ["n"]),
        helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, [2]),
        helper.make_value_info("map", MAP),
    ]
    outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
    model = onnx.load_from_string(build(nodes, inputs, outputs))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    return model.SerializeToString(), {"x": np.array([[0, -1, 2], [3, 4, 5]], np.float32)}


@pytest.mark.parametrize(
    "library", [None, *LIBRARIES[:1]], ids=lambda path: "library" if path else "package"
)
def test_every_kind_of_value(library):
    report = compare(*every_kind_of_value(), onnxruntime_library=library)
    assert report and len(report.outputs) == 7, str(report)
    assert (str(library) in report.baseline.description) == bool(library)


def floats(*values):
    return np.array(values, np.float32)


def detections(score):
    rows = np.full((6, 100), 300, np.float32)
    rows[4:] = 0.1
    rows[5, 7] = score
    return rows


@pytest.mark.parametrize(
    ("got", "expected", "agrees"),
    [
        (floats(np.nan, np.inf, 1), floats(np.nan, np.inf, 1.000001), True),
        (floats(np.nan, 1), floats(1, 1), False),
        (floats(np.inf), floats(-np.inf), False),
        (floats(3e38), floats(-3e38), False),
        (floats(1e-20, -2e-20), floats(2e-20, -2e-20), False),
        (floats(1e-7, 0), floats(0, 1e-7), True),
        (floats(0.01, 0), floats(0, 0), False),
        (floats(-3e38, 1), floats(-3e38, 1.01), False),
        (floats(3e38, 1), floats(3e38, 2), False),
        (detections(0.5), detections(0.501), False),
        (np.float32(1), np.float32(1.1), False),
        (floats(1), floats(1)[None], False),
        (floats(1), np.array([1.0]), False),
        (np.array([2**62]), np.array([2**62 + 1]), False),
        (np.array([1j]), np.array([1 + 0j]), False),
        (np.array(["a"], object), np.array(["b"], object), False),
        ([floats(1), floats(2)], [floats(1), floats(3)], False),
        ([floats(1)], [], False),
        ([{1: 0.5}], [{2: 0.5}], False),
        ([{1: 0.5, 2: 1.0}], [{2: 1.0, 1: 0.5}], True),
        (None, floats(), False),
    ],
)
def test_what_counts_as_a_difference(got, expected, agrees):
    assert measure(got, expected).within(FLOAT32) == agrees


def test_made_up_inputs_suit_a_decoder_and_a_picture():
    inputs = [
        tensor("input_ids", ["batch_size", "sequence_length"], np.int64),
        tensor("attention_mask", ["batch_size", "total_sequence_length"], np.int64),
        tensor("position_ids", ["batch_size", "sequence_length"], np.int64),
        tensor("past.0.key", ["batch_size", 2, "past_sequence_length", 8]),
        tensor("picture", ["batch_size", 3, "height", "width"]),
    ]
    model = build([], inputs, inputs)
    shapes = {"attention_mask": [2, 16]}
    feeds = next(guesses(ferrule.ModelInfo.read(model), Graph(model), {}, shapes, 0))
    assert [each.shape for each in feeds.values()] == [(2, 16)] * 3 + [
        (2, 2, 0, 8),
        (2, 3, 224, 224),
    ]
    assert len(set(feeds["input_ids"].flat)) > 8 and feeds["input_ids"].max() < 100
    assert feeds["attention_mask"].all()
    assert feeds["position_ids"][1].tolist() == list(range(16))


def test_other_made_up_inputs_are_tried():
    node = make_node("Gather", ["table", "ids"], ["y"])
    inputs = [tensor("ids", [1, "n"], np.int64)]
    assert compare(build([node], inputs, [tensor("y", None)], {"table": W[:2]}))


def test_made_up_inputs_suit_a_beam_search():
    report = compare(model_of("BeamSearch", GPT, feeds_of(**BEAM_REQUEST)).SerializeToString())
    assert report, str(report)


def test_a_name_that_is_not_utf8_is_a_result():
    model = build([], [tensor("x??", [3])], [tensor("x??", [3])]).replace(b"??", b"\xff\xfe")
    assert compare(model).verdict == "failed"


def test_the_command_says_that_exec_would_take_another_precision(monkeypatch):
    monkeypatch.setenv("FERRULE_PRECISION", "fast")
    report = json.loads(command(saved(chain("Abs")), "--seconds=0", "--json").stdout)
    assert report["notes"][0].endswith("give --precision fast.")


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_a_precision_that_the_cpu_lacks_widens_no_tolerance(device):
    if ferrule.Device(device, isolate=True).name != "cpu":
        pytest.skip("this machine has a GPU")
    report = compare(LAYERS, device=device, options=ferrule.SessionOptions(precision="float16"))
    assert report.tolerance == 1e-4 and "The CPU has no float16" in report.notes[0]


def test_a_precision_gets_its_own_tolerance():
    fast = ferrule.SessionOptions(precision="fast")
    report = compare(*convolution(), against="cpu", options=fast)
    assert report and (report.tolerance, report.tolerance_reason) == (0.02, "16-bit arithmetic")
    assert "precision fast" in report.subject.description


def test_two_models_part_at_the_value_that_was_changed():
    operators = ["MatMul", "Relu"] * 4
    changed = chain(*operators[:5], "Tanh", *operators[6:])
    report = compare(saved(changed), against=saved(chain(*operators), "original.onnx"))
    assert not report and found(report) == [("n5", "models")]
    assert report.baseline.name == "original.onnx"


@pytest.mark.parametrize(
    ("fault", "timeout", "message"),
    [
        ("os._exit(3)", 60, "crashed when it was to load the model: status 3"),
        ("b'no model'", 60, "could not load the model"),
        ("time.sleep(600)", 2, "did not load the model within 2 s"),
    ],
)
def test_the_peers_failure_is_a_result(plant, fault, timeout, message):
    plant(f'plant("onnxruntime", lambda *_: {fault})')
    report = compare(LAYERS, timeout=timeout)
    assert report.verdict == "failed" and report.subject.failure is None
    assert report.baseline.failure.startswith(f"ONNX Runtime {message}")


def test_a_refused_model_is_a_result_with_its_text_escaped():
    report = compare(one_node("No\x1b[2J", [1]))
    assert report.verdict == "failed" and "ferrule could not load" in report.subject.failure
    assert "\x1b" not in str(report) + report.to_json()


def test_without_a_peer_the_reference_device_stands_in(plant, monkeypatch):
    plant('sys.modules["onnxruntime"] = None')
    monkeypatch.delenv("ORT_DYLIB_PATH", raising=False)
    report = compare(LAYERS)
    assert report and "on reference" in report.baseline.description
    assert "pip install onnxruntime" in report.notes[0]


def test_a_mere_folder_is_not_the_peer(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime").mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    monkeypatch.delitem(sys.modules, "onnxruntime")
    assert not worker._has_ort_package()


def test_the_command_imports_nothing_from_the_current_folder():
    for name in ("json", "numpy", "onnxruntime", "ferrule"):
        Path(f"{name}.py").write_text("raise SystemExit(3)")
    assert "agrees with ONNX Runtime" in command(saved(LAYERS), "--seconds=0").stdout


@on_linux
def test_the_peer_is_real_under_exec():
    under_exec = [PROGRAM, "exec", "--"]
    text = command(saved(LAYERS), "--seconds=0", before=under_exec).stdout
    assert f"Baseline   ONNX Runtime {onnxruntime.__version__} on the CPU\n" in text
    script = f"""
        import ferrule, onnxruntime
        assert onnxruntime.ferrule_version
        print(ferrule.compare("model.onnx", seconds=0, onnxruntime_library="{LIBRARIES[0]}"))
    """
    line = [*under_exec, sys.executable, "-c", textwrap.dedent(script)]
    assert "OK: ferrule agrees with ONNX Runtime" in subprocess.check_output(line, text=True)


def test_the_peer_is_real_after_install_as_onnxruntime():
    script = f"""
        import ferrule
        ferrule.install_as_onnxruntime()
        print(ferrule.compare("{saved(LAYERS)}", seconds=0))
    """
    line = [sys.executable, "-c", textwrap.dedent(script)]
    text = subprocess.check_output(line, text=True, env=os.environ | {"PYTHONPATH": str(PACKAGES)})
    assert "OK: ferrule agrees with ONNX Runtime" in text


@on_linux
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGKILL", -9)])
def test_no_child_outlives_the_command(plant, name, status):
    plant('plant("onnxruntime", lambda *_: (open("loading", "w"), time.sleep(600)))')
    process = subprocess.Popen([PROGRAM, "compare", saved(LAYERS)], stderr=subprocess.PIPE)

    def wait_until(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def has_ended(child):
        try:
            return "zombie" in Path(f"/proc/{child}/status").read_text()
        except OSError:
            return True

    try:
        wait_until(Path("loading").exists)
        children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
        process.send_signal(getattr(signal, name))
        assert b"Traceback" not in process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == status and len(children) == 2
    wait_until(lambda: all(map(has_ended, children)))


@on_linux
def test_a_python_without_the_package_is_named(monkeypatch):
    monkeypatch.setenv("FERRULE_PYTHON", "no-such-python")
    assert "cannot run no-such-python" in command("m", status=1).stderr


@on_linux
def test_a_library_of_operators_serves_both_engines(plant):
    plant("""
        import onnxruntime  # This library is too bare for the real one.
        def register(options, path):
            raise ValueError(f"given {path}")
        onnxruntime.SessionOptions.register_custom_ops_library = register
    """)
    report = compare(scaling(), custom_ops=[OPERATOR_LIBRARY])
    assert report.baseline.failure.endswith(f"given {OPERATOR_LIBRARY}")
    command(
        saved(scaling()), "--custom-ops", OPERATOR_LIBRARY, "--against=reference", "--seconds=0"
    )
