"""TensorRT's Python interface on the double's cards. tests/python/test_cuda.py runs these."""

import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import ferrule
import ferrule.tensorrt as trt
from ferrule import DeviceTensor

sys.path.append(str(Path(__file__).resolve().parents[2] / "python"))
from graph_builder import Builder
from graph_pieces import PIECES
from test_tensorrt import SCALED, Logger, build, load, model_of


def on_card(array):
    return DeviceTensor.from_numpy(array, "cuda")


def test_both_styles_give_the_cpus_results():
    def exact(network, config):
        config.clear_flag(trt.BuilderFlag.TF32)

    engine = load(build(onnx.load("demo/shapes.onnx"), edit=exact))
    context = engine.create_execution_context()
    picture = np.random.default_rng(0).random(engine.get_tensor_shape("images"), np.float32)
    (expected,) = ferrule.InferenceSession("demo/shapes.onnx").run(None, {"images": picture})
    images, by_name, by_index = map(on_card, (picture, 0 * expected, 0 * expected))

    for name, tensor in zip(engine, (images, by_name), strict=True):
        context.set_tensor_address(name, tensor.address)
    assert context.execute_async_v3(0)
    assert context.execute_async_v2([images.address, by_index.address], 0)
    np.testing.assert_allclose(by_name.numpy(), expected, rtol=1e-4, atol=1e-4)
    np.testing.assert_array_equal(by_index.numpy(), by_name.numpy())


def test_bindings_hold_int32_and_an_allocator_gives_room():
    class Allocator(trt.IOutputAllocator):
        def reallocate_output(self, tensor_name, memory, size, alignment):
            self.tensor = on_card(np.zeros(size // 4, np.int32))
            return self.tensor.address

    engine = load(build(model_of("(int64[4] x) => (int64[1, n] y) { y = NonZero(x) }")))
    assert engine.get_binding_dtype("x") == trt.int32
    context = engine.create_execution_context()
    context.set_output_allocator("y", allocator := Allocator())
    x = on_card(np.int32([0, 5, 0, 7]))
    assert context.execute_v2([x.address, None])
    assert context.get_binding_shape(1) == (1, 2)
    assert allocator.tensor.numpy().tolist() == [1, 3]


@pytest.mark.parametrize(("value", "fits"), [(-(2**31) + 1, True), (-(2**31), False)])
def test_an_output_that_int32_cannot_hold_fails_the_run(value, fits):
    model = model_of("(int64[1] x) => (int64[1] y) { y = Neg(x) }")
    context = load(build(model), logger := Logger()).create_execution_context()
    x, y = on_card(np.int32([value])), on_card(np.int32([0]))
    assert context.execute_async_v2([x.address, y.address], 0) == fits
    assert y.numpy().tolist() == [-value if fits else 0]
    assert ("2147483648 does not fit" in logger.text) != fits


def test_integers_keep_the_width_that_was_first_shown():
    engine = load(build(model_of("(int64[2] x) => (int64[2] y) { y = Neg(x) }")))
    assert engine.get_tensor_dtype("x") == trt.int64
    x, y = on_card(np.int64([640, 480])), on_card(np.int64([0, 0]))
    assert engine.create_execution_context().execute_async_v2([x.address, y.address], 0)
    assert y.numpy().tolist() == [-640, -480]
    assert engine.get_binding_dtype("y") == trt.int64


@pytest.mark.parametrize(("count", "message"), [(2, "expected 3 buffers"), (3, "has no address")])
def test_missing_buffers_are_logged(count, message):
    context = load(build(model_of(SCALED)), logger := Logger()).create_execution_context()
    assert context.set_input_shape("x", (1, 1))
    x, y = on_card(np.float32([1])), on_card(np.float32([1]))
    assert not context.execute_v2([x.address, y.address, 0][:count])
    assert message in logger.text


def shapes_before_and_after_a_run(model, feeds):
    engine = load(build(model))
    context = engine.create_execution_context()
    for name, array in feeds.items():
        assert context.set_input_shape(name, array.shape)
    outputs = ferrule.InferenceSession(model.SerializeToString()).run(None, feeds)
    before = [context.get_tensor_shape(output.name) for output in model.graph.output]
    return before, [output.shape for output in outputs]


@pytest.mark.parametrize("name", PIECES)
def test_the_shapes_before_a_run_are_those_of_the_run(name):
    g = Builder(0, dynamic=True)
    before, after = shapes_before_and_after_a_run(g.model(PIECES[name].build(g, g.x)), g.feeds)
    assert before == after


@pytest.mark.parametrize("rows", [1, 3])
def test_shapes_pass_an_if_that_they_decide(rows):
    model = model_of("""(float[n, 2] x) => (float[a, b] y) <int64[1] one = {1}> {
        rows = Shape<end = 1>(x)
        is_one = Equal(rows, one)
        y = If(is_one) <then_branch = t () => (float[c, d] r) { r = Transpose(x) },
                        else_branch = e () => (float[e, f] s) { s = Concat<axis = 0>(x, x) }>
    }""")
    before, after = shapes_before_and_after_a_run(model, {"x": np.ones((rows, 2), np.float32)})
    assert before == after
