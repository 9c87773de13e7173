"""The optimisers: what ONNX's node tests, which are all at step 0, leave out."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import ferrule
from single_node import f32, i64, real

TRAINING = "ai.onnx.preview.training"
MOMENTUM = {"alpha": 0.9, "beta": 0.5}


def make(operator, inputs, outputs, **attributes):
    feeds = {f"x{i}": x for i, x in enumerate(inputs)}
    names = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, feeds, names, domain=TRAINING, **attributes)],
        "one",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in names],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid(TRAINING, 1)]), feeds


@pytest.mark.parametrize(
    ("operator", "states", "attributes"),
    [
        ("Adagrad", 1, {"decay_factor": 0.3, "epsilon": 0.01}),
        ("Adam", 2, {"norm_coefficient_post": 0.1}),
        ("Momentum", 1, {"mode": "standard", **MOMENTUM}),
        ("Momentum", 1, {"mode": "nesterov", **MOMENTUM}),
    ],
)
def test_a_later_step_with_a_gradient_that_broadcasts(operator, states, attributes):
    inputs = [f32(0.1), i64(3), real(2, 3), real(4), real(3), real(1)]
    inputs += [abs(real(2, 3)), abs(real(4))] * states
    model, feeds = make(operator, inputs, 2 + 2 * states, norm_coefficient=0.2, **attributes)
    actual = ferrule.InferenceSession(model.SerializeToString()).run(None, feeds)
    for got, want in zip(actual, ReferenceEvaluator(model).run(None, feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4)


@pytest.mark.parametrize(
    ("tensors", "outputs", "message"),
    [
        ([real(2)] * 4, 2, "3 inputs for each tensor"),
        ([real(2)] * 3, 3, "expected 2 outputs"),
        ([real(2), real(3), real(2)], 2, "broadcast"),
        ([real(2), i64([1, 2]), real(2)], 2, "gradient: expected a floating-point type"),
    ],
)
def test_bad_input_is_refused(tensors, outputs, message):
    model, _ = make("Adagrad", [f32(0.1), i64(0), *tensors], outputs)
    with pytest.raises(ferrule.Error, match=message):
        ferrule.InferenceSession(model.SerializeToString())
