"""NumPy arrays into a run and out of it."""

import tracemalloc
import types
import weakref

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from onnx.helper import np_dtype_to_tensor_dtype

import ferrule
from single_node import Node
from small_models import one_node

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
TYPES = ["bool", "float16", "float32", "float64", ml_dtypes.bfloat16, np.longlong, *INTEGERS]


def run(operator, value, dtype=np.float32):
    return ferrule.InferenceSession(one_node(operator, dtype=dtype)).run(None, {"x": value})[0]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2, 3)])
def test_every_type_and_shape_comes_back(dtype, shape):
    x = np.arange(np.prod(shape, dtype=int)).astype(dtype).reshape(shape)
    assert_array_equal(run("Identity", x, dtype), x, strict=True)


def unaligned(x):
    moved = np.ndarray(x.shape, x.dtype, bytearray(x.nbytes + 1), offset=1)
    moved[...] = x
    assert not moved.flags.aligned
    return moved


LAYOUTS = {
    "strided": lambda x: x[::2, 1::3],
    "reversed": lambda x: x[::-1, ::-1],
    "transposed": lambda x: x.T,
    "broadcast": lambda x: np.broadcast_to(x[1], x.shape),
    "read-only": lambda x: np.frombuffer(x.tobytes(), x.dtype),
    "unaligned": unaligned,
    "byte-swapped": lambda x: x.astype(x.dtype.newbyteorder()),
    "byte-swapped scalar": lambda x: np.array(x[1, 1], x.dtype.newbyteorder()),
    "all at once": lambda x: unaligned(x.astype(x.dtype.newbyteorder())).T[::-2],
    "scalar": lambda x: x[1, 1],
    "memoryview": memoryview,
}


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_what_a_clean_copy_gives(layout, dtype):
    x = LAYOUTS[layout](np.arange(48, dtype=dtype).reshape(6, 8))
    clean = np.array(x, dtype, order="C")
    assert_array_equal(run("Neg", x, dtype), -clean, strict=True)
    assert_array_equal(x, clean)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [([[1, 2.5]], np.float32), ((1, 2), np.uint8), (3, np.float32), ([], np.int64), (True, bool)],
)
def test_lists_and_numbers_take_the_inputs_type(value, dtype):
    assert_array_equal(run("Identity", value, dtype), np.array(value, dtype), strict=True)


@pytest.mark.parametrize(
    ("value", "dtype"), [([2**63 + 1, 1], np.uint64), ([2**53 + 1, 1.0], np.int64)]
)
def test_large_integers_in_a_list_are_not_rounded(value, dtype):
    assert run("Identity", value, dtype).tolist() == value


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([1.5], np.int64),
        ([np.inf], np.int64),
        ([2**63, -1], np.uint64),
        ([256], np.uint8),
        ([-1], np.uint64),
        (["1"], np.float32),
        ([2], bool),
    ],
)
def test_a_list_that_does_not_fit_the_type_is_refused(value, dtype):
    with pytest.raises(ferrule.InvalidArgument, match=f'"x".*{np.dtype(dtype)}'):
        run("Identity", value, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
def test_a_bool_is_true_whatever_its_bits(dtype):
    mask = np.array([0, 1, 2, 255], np.uint8).view(bool)
    (y,) = Node("Cast", mask, to=np_dtype_to_tensor_dtype(np.dtype(dtype))).run()
    np.testing.assert_array_equal(y, np.array([0, 1, 1, 1], dtype), strict=True)


@pytest.mark.parametrize("size", [4, 400])
def test_bools_come_out_as_0_or_1(size):
    mask = np.resize(np.uint8([0, 1, 2, 255]), size).view(bool)
    other = np.resize(np.uint8([4, 0, 1, 128]), size).view(bool)
    for node, expected in [
        (Node("And", mask, other), [0, 0, 1, 1]),
        (Node("Xor", mask, other), [1, 1, 0, 0]),
        (Node("Equal", mask, other), [0, 0, 1, 1]),
        (Node("Not", mask), [1, 0, 0, 0]),
        (Node("Where", mask, other, mask), [0, 0, 1, 1]),
        (Node("Cast", mask, to=np_dtype_to_tensor_dtype(np.dtype(bool))), [0, 1, 1, 1]),
        (Node("Identity", mask), [0, 1, 1, 1]),
        (Node("Concat", mask, axis=0), [0, 1, 1, 1]),
    ]:
        np.testing.assert_array_equal(node.run()[0].view(np.uint8), np.resize(expected, size))


def test_any_mapping_feeds():
    feeds = types.MappingProxyType({"x": np.float32([2])})
    assert ferrule.InferenceSession(one_node("Neg")).run(None, feeds) == [-2]


def test_an_output_is_the_callers_own():
    session = ferrule.InferenceSession(one_node("Identity"))
    x = np.ones(100, np.float32)
    first, second = (session.run(None, {"x": x})[0] for _ in range(2))
    session.close()
    del session
    first += 1
    assert (first.sum(), second.sum(), x.sum()) == (200, 100, 100)


def test_a_run_keeps_no_input():
    session = ferrule.InferenceSession(one_node("Identity"))
    x = np.ones(4, np.float32)
    watched = weakref.ref(x)
    (y,) = session.run(None, {"x": x})
    del x
    assert watched() is None
    assert y.sum() == 4


def test_numpy_copies_only_an_input_that_is_not_dense():
    session = ferrule.InferenceSession(one_node("Neg"))
    x = np.ones(1 << 20, np.float32)
    x.flags.writeable = False

    def peak(value):
        tracemalloc.start()
        try:
            session.run(None, {"x": value})
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(x) < x.nbytes / 10
    assert x.nbytes <= peak(x[::-1]) < 1.5 * x.nbytes
