"""TensorRT's interface where there is no card. tests/gpu/cuda has the runs."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
import ferrule.tensorrt as trt
from places import PROGRAM, ROOT

SCALED = """(float[n, m] x) => (float[n, m] y, float[k] flat)
<float[1] w = {3}, int64[1] all = {-1}> {
    y = Mul(x, w)
    flat = Reshape(y, all)
}"""


class Logger(trt.ILogger):
    def __init__(self):
        super().__init__()
        self.text = ""

    def log(self, severity, msg):
        self.text += msg


def model_of(graph):
    return onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17, "x": 1]> g {graph}')


def build(model, *profiles, edit=lambda network, config: None, logger=None):
    logger = logger or Logger()
    with trt.Builder(logger) as builder, builder.create_network(1) as network:
        assert trt.OnnxParser(network, logger).parse(model.SerializeToString())
        config = builder.create_builder_config()
        for bounds in profiles:
            profile = builder.create_optimization_profile()
            for name, shapes in bounds.items():
                profile.set_shape(name, *shapes)
            config.add_optimization_profile(profile)
        edit(network, config)
        return builder.build_serialized_network(network, config)


def load(plan, logger=None):
    return trt.Runtime(logger or Logger()).deserialize_cuda_engine(plan)


def test_a_plan_is_built_and_inspected_and_a_run_says_why_there_is_no_card(monkeypatch):
    logger = Logger()
    plan = build(model_of(SCALED), {"x": [(1, 3), (2, 3), (8, 3)]})
    engine = load(memoryview(plan), logger)
    assert list(engine) == ["x", "y", "flat"]
    assert engine.get_tensor_shape("y") == (-1, 3)
    assert engine.get_tensor_profile_shape("x", 0) == [(1, 3), (2, 3), (8, 3)]
    assert trt.nptype(engine.get_tensor_dtype("x")) is np.float32
    assert engine.serialize() == plan

    context = engine.create_execution_context()
    assert context.infer_shapes() == ["x"]
    assert not context.set_input_shape("x", (9, 3))
    assert context.set_input_shape("x", np.array([5, 3]))
    assert context.get_tensor_shape("flat") == (15,)
    assert not context.execute_v2([256, 512, 768])
    assert 'device "cuda" is not available' in logger.text

    with pytest.warns(UserWarning, match="compiled again"):
        session = ferrule.InferenceSession(plan)
    assert session.run(["flat"], {"x": np.ones((1, 2), np.float32)})[0].tolist() == [3, 3]


def test_threads_build_the_same_bytes_at_once():
    model = onnx.load(ROOT / "demo/shapes.onnx")
    with ThreadPoolExecutor(16) as pool:
        assert len(set(pool.map(lambda _: build(model), range(16)))) == 1


@pytest.mark.parametrize("name", ["x", 'a "b"\nprofile\\', "模型:0"])
def test_a_profile_survives_any_name_and_a_second_build(name):
    model = model_of("(float[n] x) => (float[n] y) { y = Neg(x) }")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    plan = build(model, {name: [[0], [1], [2]]}, {}, {name: [[3], [4], [5]]})
    with pytest.warns(UserWarning, match="keeps its precision"):
        engine = load(ferrule.Plan.build(plan))
    assert engine.num_optimization_profiles == 3
    assert engine.get_tensor_profile_shape(name, 2) == [[3], [4], [5]]


def test_the_program_keeps_trtexecs_shapes(tmp_path):
    onnx.save(model_of(SCALED), tmp_path / "m.onnx")
    words = [PROGRAM, "build", "--onnx=m.onnx", "--saveEngine=m.engine", "--skipInference"]
    subprocess.run([*words, "--optShapes=x:2x3", "--maxShapes=x:4x3"], cwd=tmp_path, check=True)
    engine = load((tmp_path / "m.engine").read_bytes())
    assert engine.get_tensor_profile_shape("x", 0) == [(2, 3), (2, 3), (4, 3)]


def test_external_weights_are_read_at_the_parse(tmp_path):
    model = model_of("(float[300] x) => (float[300] y) { y = Add(x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(300, np.float32), "w"))
    onnx.save(model, path := tmp_path / "m.onnx", save_as_external_data=True, location="data")
    builder = trt.Builder(logger := Logger())
    networks = [builder.create_network(), builder.create_network()]
    assert trt.OnnxParser(networks[0], logger).parse_from_file(path)
    assert trt.OnnxParser(networks[1], logger).parse(path.read_bytes(), path)
    (tmp_path / "data").unlink()
    assert all(builder.build_cuda_engine(network) for network in networks)


def test_dims_can_be_assigned_to_and_act_as_a_tuple():
    def fix(network, config):
        shape = network.get_input(0).shape
        shape[0], shape[1] = 2, 5
        assert (1, *shape[1:]) == trt.Dims2(1, 5) != shape

    assert load(build(model_of(SCALED), edit=fix)).get_tensor_shape("flat") == [10]


@pytest.mark.parametrize(("declared", "edited"), [(64, 1), (1, -1), ("n", 2)])
def test_an_input_takes_any_shape_that_the_graph_can(declared, edited):
    def edit(network, config):
        network.get_input(0).shape = [edited, 3]

    model = model_of(f"(float[{declared}, m] x) => (float[{declared}, m] y) {{ y = Neg(x) }}")
    engine = load(build(model, edit=edit))
    assert [engine.get_tensor_shape(name) for name in engine] == [(edited, 3)] * 2


def test_an_unknown_rank_does_not_look_like_a_scalar():
    engine = load(build(model_of("(float[1, n, 4] x) => (float[] y) { y = Squeeze(x) }")))
    assert engine.get_tensor_shape("y") == (-1,)
    assert (context := engine.create_execution_context()).set_input_shape("x", (1, 2, 4))
    assert context.get_tensor_shape("y") == (2, 4)


def test_members_print_their_names_and_are_true():
    assert str(trt.TensorIOMode.INPUT) == "TensorIOMode.INPUT"
    assert (f"{trt.float32}", bool(trt.float32)) == ("DataType.FLOAT", True)


def test_the_parser_lists_every_wrong_node():
    model = model_of(
        "(float[4] x) => (float[4] y, float[4] z) { y = x.BatchedNMS_TRT(x) z = Add(x) }"
    )
    parser = trt.OnnxParser(trt.Builder(logger := Logger()).create_network(), logger)
    assert not parser.parse(model.SerializeToString())
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    assert [error.code() for error in errors] == [
        trt.ErrorCode.UNSUPPORTED_NODE,
        trt.ErrorCode.INVALID_NODE,
    ]
    assert "BatchedNMS_TRT" in str(errors[0]) and "BatchedNMS_TRT" in logger.text


def test_what_ferrule_lacks_is_refused_by_name():
    builder = trt.Builder(logger := Logger())
    with pytest.raises(NotImplementedError, match=r"add_convolution_nd: .* has no layers"):
        builder.create_network().add_convolution_nd()
    with pytest.raises(NotImplementedError, match=r"get_plugin_registry: .* no plug-ins"):
        trt.get_plugin_registry()
    with pytest.raises(NotImplementedError, match=r"int8_calibrator: .* quantise"):
        builder.create_builder_config().int8_calibrator = trt.IInt8EntropyCalibrator2()
    assert load(b"ftrt" + b"\xee" * 100, logger) is None
    assert "a TensorRT engine" in logger.text

    def rename(network, config):
        network.get_input(0).name = "data"

    assert build(model_of(SCALED), edit=rename, logger=logger) is None
    assert 'input "x": ferrule cannot change' in logger.text

    text = model_of("(string[1] x) => (string[1] y) { y = Identity(x) }").SerializeToString()
    assert not trt.OnnxParser(builder.create_network(), logger).parse(text)
    assert "has no type" in logger.text


@pytest.mark.parametrize(("major", "integer"), [("", "INT64"), ("7", "INT32"), ("8", "INT32")])
def test_exec_gives_it_as_tensorrt(major, integer):
    model = model_of("(int64[1] x) => (int64[1] y) { y = Neg(x) }")
    script = """if True:
        import importlib.metadata, sys, tensorrt as trt
        assert "ferrule" in importlib.metadata.metadata("tensorrt")["Summary"]
        engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(sys.stdin.buffer.read())
        print(trt.__version__.split(".")[0], engine.get_tensor_dtype("x").name)
    """
    printed = subprocess.check_output(
        [PROGRAM, "exec", "--", sys.executable, "-c", script],
        input=bytes(build(model)),
        env=os.environ | {"NV_TENSORRT_MAJOR": major},
    )
    assert printed.decode().split() == [major or "10", integer]


def test_install_as_onnxruntime_leaves_tensorrt_alone():
    script = """if True:
        import ferrule, importlib.metadata, importlib.util
        ferrule.install_as_onnxruntime()
        assert importlib.util.find_spec("tensorrt") is None
        assert not list(importlib.metadata.distributions(name="tensorrt"))
    """
    package = str(Path(ferrule.__file__).parents[1])
    subprocess.run(
        [sys.executable, "-c", script], env=os.environ | {"PYTHONPATH": package}, check=True
    )


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a compiler")
@pytest.mark.parametrize(
    ("code", "message"),
    [
        (
            "void f(INetworkDefinition* n) { n->addConvolutionNd(1, 2); }",
            "addConvolutionNd: ferrule",
        ),
        ("class Mine : public IPluginV2DynamicExt {};", "ferrule has no plug-ins"),
        ("void f() { getPluginRegistry(); }", "getPluginRegistry: ferrule"),
        ("void f(INetworkDefinition* n) { n->getLayer(0); }", "getLayer: ferrule"),
        ("inline void unused(INetworkDefinition* n) { n->getLayer(0)->getInput(0); }", None),
        ("void f(Dims d) { int sizes[] = {d.d[0]}; (void)sizes; }", None),
    ],
)
def test_the_headers_refuse_by_name(code, message):
    source = (
        f"#include <NvInferPlugin.h>\n#include <NvOnnxParser.h>\nusing namespace nvinfer1;\n{code}"
    )
    flags = [
        "-std=c++11",
        "-Wall",
        "-Wextra",
        "-Wshadow",
        "-pedantic",
        "-Werror",
        "-DNV_TENSORRT_MAJOR=8",
    ]
    command = ["c++", *flags, f"-I{ROOT}/trt/include", "-S", "-o-", "-xc++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True)
    assert message in result.stderr if message else (result.returncode, result.stderr) == (0, "")
