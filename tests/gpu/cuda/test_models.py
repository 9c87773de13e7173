"""A whole model on the double's cards. tests/python/test_cuda.py runs this."""

import numpy as np
import pytest

import ferrule


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1"])
def test_single_launches_and_a_graph_give_the_same_bits_and_agree_with_the_cpu(device):
    session = ferrule.InferenceSession("demo/shapes.onnx", device=device)
    (declared,) = session.get_inputs()
    shape = [size if isinstance(size, int) else 1 for size in declared.shape]
    random = np.random.default_rng(0)
    first, second = ({declared.name: random.random(shape, np.float32)} for _ in range(2))

    (launched,) = session.run(None, first)
    session.run(None, second)  # So that no step finds the right values left over.
    (replayed,) = session.run(None, first)
    np.testing.assert_array_equal(replayed, launched)
    (expected,) = ferrule.InferenceSession("demo/shapes.onnx").run(None, first)
    np.testing.assert_allclose(launched, expected, rtol=1e-4, atol=1e-4)
