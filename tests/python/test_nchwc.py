"""Convolutional models that ONNX Runtime has optimised and saved, with channels in blocks."""

import json
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ferrule
from bench.operator_cases.graphs import Builder, Domain, Tensor, op, real, weight
from places import PROGRAM

nchwc = Domain("com.microsoft.nchwc.")


def conv(x, inputs, outputs, size=1, **attributes):
    filters = weight(outputs, inputs // attributes.get("group", 1), size, size)
    return op.Conv(x, filters, weight(outputs), pads=[size // 2] * 4, **attributes)


def residual():
    x = op.MaxPool(op.Relu(conv(real(2, 3, 12, 10), 3, 32, 3)), kernel_shape=[2, 2], strides=[2, 2])
    x = op.Relu(conv(op.Clip(conv(x, 32, 32, 3, group=32), 0.0, 6.0), 32, 32) + x)
    x = op.BatchNormalization(x, weight(32), weight(32), weight(32), [1.5] * 32, epsilon=1e-3)
    return op.Flatten(op.GlobalAveragePool(conv(x, 32, 64, group=2)))


def detector():
    x = conv(real(1, 20, 6, 4), 20, 32, 3)
    x = x * op.Sigmoid(x)
    small = op.LeakyRelu(conv(x, 32, 16, 3, strides=[2, 2]))
    modes = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    large = op.Resize(small, None, [1.0, 1, 2, 2], **modes)
    x = op.Concat(x, large, op.Tanh(x) + x, axis=1)
    return op.Transpose(conv(op.Gelu(conv(x, 80, 24)), 24, 5), perm=[0, 2, 3, 1])


def squeeze_and_excite():
    x = op.Relu(conv(real(2, 3, 5, 6), 3, 32))
    return conv(x * op.Sigmoid(conv(op.GlobalAveragePool(x), 32, 32)), 32, 16)


def build(root, is_dynamic=False):
    builder = Builder()
    model = builder.model(root, 21)
    for axis in (0, 2, 3) if is_dynamic else ():
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = f"axis{axis}"
    return model, builder.feeds


def kernels_of(model, feeds, folder):
    ((name, x),) = feeds.items()
    np.save(folder / "x.npy", x)
    words = [
        "bench",
        model,
        "--threads=1",
        "--runs=1",
        "--profile",
        "--json",
        f"--input={name}=x.npy",
    ]
    printed = subprocess.check_output([PROGRAM, *words], cwd=folder, timeout=60)
    return [step["kernel"] for step in json.loads(printed)["profile"]["steps"]]


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("network", [residual, detector, squeeze_and_excite])
def test_a_saved_model_runs_on_tuned_kernels(network, is_dynamic, tmp_path):
    model, feeds = build(network(), is_dynamic)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = saved = str(tmp_path / "saved.onnx")
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    assert "com.microsoft.nchwc" in {node.domain for node in onnx.load(saved).graph.node}

    (y,) = ferrule.InferenceSession(saved).run(None, feeds)
    np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-6, strict=True)
    assert not any("plain" in kernel for kernel in kernels_of(saved, feeds, tmp_path))


@pytest.mark.parametrize(
    "between",
    [
        lambda x: op.Softmax(x),
        lambda x: x + weight(32, 1, 1),
        lambda x: op.Concat(x, x, axis=2),
        lambda x: x * nchwc.GlobalMaxPool(x),
    ],
)
def test_other_operators_see_the_blocks_as_in_onnx_runtime(between):
    blocked = between(nchwc.ReorderInput(real(1, 32, 3, 2)))
    model, feeds = build(nchwc.ReorderOutput(blocked, channels=32))
    sessions = (each.InferenceSession(model.SerializeToString()) for each in (ferrule, onnxruntime))
    np.testing.assert_allclose(*(each.run(None, feeds) for each in sessions), rtol=1e-5)


def saved_with_blocks(model, block):
    """What a machine with this block size saves for one convolution."""
    (node,), (stored, _) = model.graph.node, model.graph.initializer
    filters = numpy_helper.to_array(stored)
    outputs, inputs, *kernel = filters.shape
    inner = 1 if inputs < block else block
    filters = filters.reshape(outputs // block, block, inputs // inner, inner, *kernel)
    filters = filters.transpose(0, 2, 4, 5, 3, 1).reshape(stored.dims)
    stored.CopyFrom(numpy_helper.from_array(filters, stored.name))
    x, y, domain = node.input[0], node.output[0], nchwc.prefix[:-1]
    node.domain, node.output[0] = domain, "blocked y"
    last = helper.make_node("ReorderOutput", ["blocked y"], [y], domain=domain, channels=outputs)
    model.graph.node.append(last)
    if inner > 1:
        node.input[0] = "blocked x"
        model.graph.node.insert(
            0, helper.make_node("ReorderInput", [x], ["blocked x"], domain=domain)
        )
    return model


def trained(*shape):
    """Filters and input channels both differ in size."""

    def draw(rng):
        scales = rng.lognormal(0, 0.5, (shape[0], 1, 1, 1)) * rng.lognormal(0, 1, (shape[1], 1, 1))
        return rng.standard_normal(shape) * scales / 20

    return Tensor(shape, "float32", draw).fixed()


@pytest.mark.parametrize(
    ("block", "filters"),
    [
        (8, weight(24, 3, 3, 3)),
        (8, weight(16, 24, 1, 1)),
        (8, weight(16, 8, 3, 3)),
        (16, weight(16, 8, 3, 3)),
        (16, weight(32, 12, 1, 1)),
        (8, trained(256, 32, 3, 3)),
        (16, trained(256, 32, 3, 3)),
    ],
    ids=str,
)
def test_a_model_from_another_processor_shows_its_block_size(block, filters):
    outputs, inputs = filters.shape[:2]
    model, feeds = build(op.Conv(real(1, inputs, 4, 5), filters, weight(outputs)))
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    saved = saved_with_blocks(model, block).SerializeToString()
    for source in (saved, ferrule.Plan.build(saved)):
        actual = ferrule.InferenceSession(source).run(None, feeds)
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def test_channels_that_were_added_show_the_block_size():
    model, feeds = build(op.Conv(real(1, 16, 4, 5), weight(16, 16, 1, 1), weight(16)))
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    nodes = saved_with_blocks(model, 16).graph.node
    nodes[-1].attribute[0].i = 8
    for node in nodes:  # What a machine without AVX-512 would take, if nothing showed.
        node.attribute.append(helper.make_attribute("block_size", 8))
    (y,) = ferrule.InferenceSession(model.SerializeToString()).run(None, feeds)
    np.testing.assert_allclose(y, expected[:, :8], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("block", [8, 16])
def test_a_plan_notes_a_block_size_that_the_model_does_not_show(block):
    model, feeds = build(op.Conv(real(1, 16, 4, 5), weight(16, 16, 1, 1), weight(16)))
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)
    saved = saved_with_blocks(model, block)
    assert ferrule.Plan.build(saved.SerializeToString()).count(b"block_size") == 3
    for node in saved.graph.node:  # As the plan of another machine has it.
        node.attribute.append(helper.make_attribute("block_size", block))
    session = ferrule.InferenceSession(ferrule.Plan.build(saved.SerializeToString()))
    np.testing.assert_allclose(session.run(None, feeds), expected, rtol=1e-4, atol=1e-4)
