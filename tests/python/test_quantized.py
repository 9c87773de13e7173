"""Quantised operators, and small models as ONNX Runtime's quantiser writes them."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType

import ferrule
from quantized_nodes import QUANTIZED_NODES, microsoft, n_bits
from single_node import (
    Node,
    assert_misshapen_inputs_are_refused_by_name_or_run,
    byte,
    f32,
    i32,
    real,
)

FORMS = pytest.mark.parametrize("form", ["static", "dynamic", "weights"])


def by_reference(node):
    return ReferenceEvaluator(onnx.load_from_string(node.model("static"))).run(None, node.feeds)


@FORMS
@pytest.mark.parametrize("node", QUANTIZED_NODES, ids=lambda node: node.type)
def test_agrees_with_onnx_runtime(node, form):
    for got, want in zip(node.run(form), node.run(engine=onnxruntime), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        if got.dtype == np.float32:
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5)
        else:
            # What lies within a rounding error of a half may go either way.
            steps = abs(i32(got) - i32(want))
            assert steps.max() <= 1 and steps.sum() <= 1 + steps.size // 20


@pytest.mark.parametrize("valid", QUANTIZED_NODES, ids=lambda node: node.type)
def test_a_misshapen_input_is_refused_by_name_or_runs(valid):
    assert_misshapen_inputs_are_refused_by_name_or_run(valid, tries=30)


def test_an_omitted_zero_point_is_zero_of_the_input_type():
    a, b = byte(9, dtype=np.int8), byte(9, dtype=np.int8)
    (y,) = microsoft("QLinearAdd", a, f32(1), None, b, f32(2), None, f32(4)).run()
    np.testing.assert_array_equal(y, np.rint(a / 4 + b / 2).astype(np.int8), strict=True)


@FORMS
def test_sums_do_not_saturate(form):
    node = Node("MatMulInteger", np.full((1, 64), 255, np.uint8), np.full((64, 16), 127, np.int8))
    np.testing.assert_array_equal(node.run(form)[0], np.full((1, 16), 2_072_640))


SMALL_TYPES = "int2 uint2 int4 uint4 float4_e2m1fn float6_e2m3fn float6_e3m2fn float8_e4m3fn"
SMALL_TYPES += " float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz"


@pytest.mark.parametrize("saturate", [0, 1])
@pytest.mark.parametrize(
    "dtype", [np.int16, np.uint16, *(getattr(ml_dtypes, name) for name in SMALL_TYPES.split())]
)
def test_every_type_converts_in_blocks(dtype, saturate):
    x = real(6, 7) * f32(10.0 ** np.arange(-1, 6))
    parameters = abs(real(2, 7)) + f32(0.1), np.zeros((2, 7), dtype)
    blocks = {"opset": 28, "axis": 0, "block_size": 4}
    forth = Node("QuantizeLinear", x, *parameters, saturate=saturate, **blocks)
    (y,) = forth.run()
    assert y.dtype == dtype
    np.testing.assert_array_equal(f32(y), f32(by_reference(forth)[0]))
    back = Node("DequantizeLinear", y, *parameters, **blocks)
    np.testing.assert_array_equal(back.run()[0], by_reference(back)[0], strict=True)


# The elements and the bytes of a block.
GGUF = {
    "q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22),
    "q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110),
    "q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292),
    "iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54), "tq2_0": (256, 66),
    "mxfp4": (32, 17), "nvfp4": (64, 36),
}  # fmt: skip


def packed(x, name, shape):
    return Node("DequantizePacked", x, opset=29, format=f"gguf:{name}", shape=shape)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", GGUF)
def test_packed_blocks_agree_with_the_reference(name):
    elements, size = GGUF[name]
    blocks = byte(100, size)
    if name == "q8_k":  # Its scale is a float32, and so can be a denormal itself.
        blocks.view(np.float32)[0, 0] = 1e-38
    (expected,) = by_reference(packed(blocks.ravel(), name, [50, 2 * elements]))
    (got,) = packed(blocks.ravel(), name, [50, 2 * elements]).run()
    np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (packed(byte(66), "iq2_xxs", [256]), 'expected one of .*got "gguf:iq2_xxs"'),
        (packed(byte(17), "q4_0", [32]), r"expected \[18\], got \[17\]"),
        (packed(byte(18), "q4_0", [2, 16]), "a multiple of 32"),
        (n_bits(3), "expected 2, 4 or 8, got 3"),
        (n_bits(4, byte(5, 3)), "zero_points: expected 5 rows of 2"),
        (n_bits(4, None, i32([3] * 40)), "g_idx: expected 0 to 2, got 3"),
        (Node("DequantizeLinear", real(2), f32(1)), "an integer type or a float of at most 8 bits"),
    ],
    ids=lambda value: getattr(value, "type", ""),
)
def test_bad_nodes_are_refused_by_name(node, message):
    with pytest.raises(ferrule.Error, match=f'node "only" .*{message}'):
        node.run("weights")


class Network:
    """A float model of one input, "x"."""

    def __init__(self, *shape):
        self.shape, self.nodes, self.constants = shape, [], []
        self.random = np.random.default_rng(3)

    def __call__(self, operator, *inputs, **attributes):
        name = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [name], f"n{name}", **attributes))
        return name

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weights(self, *shape, depth=25):
        return self.constant(f32(self.random.standard_normal(shape) / depth**0.5))

    def conv(self, x, inputs, outputs, size, **attributes):
        weights = self.weights(outputs, inputs, size, size, depth=inputs * size * size)
        return self("Conv", x, weights, self.weights(outputs), pads=[size // 2] * 4, **attributes)

    def linear(self, x, inputs, outputs):
        product = self("MatMul", x, self.weights(inputs, outputs, depth=inputs))
        return self("Add", product, self.weights(outputs))

    def feeds(self):
        return {"x": f32(self.random.standard_normal(self.shape))}

    def model(self):
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", *self.shape[1:]])
        y = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "network", [x], [y], self.constants)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
        return onnx.shape_inference.infer_shapes(model)


def convolutional():
    net = Network(2, 3, 21, 21)
    x = net("Relu", net.conv("x", 3, 24, 3, strides=[2, 2]))
    x = net("MaxPool", x, kernel_shape=[2, 2])
    y = net("Relu", net.conv(net.conv(x, 24, 40, 1), 1, 40, 3, group=40))
    x = net("Relu", net("Add", x, net.conv(y, 40, 24, 1)))
    y = net("Mul", x, net("Sigmoid", net.conv(x, 12, 24, 3, group=2)))
    x = net("Concat", net("LeakyRelu", net.conv(x, 24, 8, 3)), y, axis=1)
    x = net("AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net("Flatten", net("GlobalAveragePool", x))
    net("Gemm", x, net.weights(50, 32), net.weights(50), transB=1)
    return net


def attentive():
    net = Network(2, 9, 24)
    q, keys, values = (net.linear("x", 24, 24) for _ in range(3))
    scores = net("MatMul", q, net("Transpose", keys, perm=[0, 2, 1]))
    scores = net("Softmax", net("Mul", scores, net.constant(f32(0.2))))
    x = net("Add", "x", net.linear(net("MatMul", scores, values), 24, 24))
    x = net("LayerNormalization", x, net.constant(np.ones(24, np.float32)))
    net("Add", x, net.linear(net("Gelu", net.linear(x, 24, 70)), 70, 24))
    return net


class Samples(quantization.CalibrationDataReader):
    def __init__(self, net):
        self.left = [net.feeds() for _ in range(4)]

    def get_next(self):
        return self.left.pop() if self.left else None


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize(
    ("form", "activations", "weights"),
    [
        (None, None, QuantType.QInt8),
        (None, None, QuantType.QUInt8),
        (QuantFormat.QDQ, QuantType.QInt8, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt8, QuantType.QInt8),
        (QuantFormat.QDQ, QuantType.QUInt16, QuantType.QInt4),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QInt8),
        (QuantFormat.QOperator, QuantType.QUInt8, QuantType.QUInt8),
    ],
    ids=str,
)
@pytest.mark.parametrize("make", [convolutional, attentive])
def test_what_the_quantiser_writes(make, form, activations, weights, per_channel, tmp_path):
    net, path = make(), tmp_path / "quantized.onnx"
    options = {"weight_type": weights, "per_channel": per_channel}
    if form is None:
        quantization.quantize_dynamic(net.model(), path, **options)
    else:
        options |= {"quant_format": form, "activation_type": activations}
        quantization.quantize_static(net.model(), path, Samples(net), **options)
    feeds = net.feeds()
    (floats,) = ferrule.InferenceSession(net.model().SerializeToString()).run(None, feeds)
    (got,) = ferrule.InferenceSession(path).run(None, feeds)
    (want,) = without_saturation(onnx.load(path)).run(None, feeds)
    # Roundings that go the other way are rare, so they count for little beside all the others.
    assert np.linalg.norm(got - want) < 0.25 * np.linalg.norm(floats - want)


def without_saturation(model):
    """ONNX Runtime, which leaves QDQ in floats if told to, and is exact on unsigned weights."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    places = {"MatMulInteger": (1, 3), "ConvInteger": (1, 3)}
    places |= dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], (3, 5))
    for node in model.graph.node:
        for place in places.get(node.op_type, ()):
            tensor = constants.get(node.input[place])
            if tensor is not None and tensor.data_type == TensorProto.INT8:
                unsigned = np.asarray(numpy_helper.to_array(tensor).view(np.uint8) ^ 128)
                tensor.CopyFrom(numpy_helper.from_array(unsigned, tensor.name))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options)
