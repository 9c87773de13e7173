"""Tensors on the double's cards, from Python. tests/python/test_cuda.py runs these."""

import ctypes
import gc
import subprocess
import sys
import textwrap
import threading
import weakref

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import ferrule
from ferrule import DeviceTensor
from ferrule._drop_in import onnxruntime as ort

DOUBLE = ctypes.CDLL("libcuda.so.1")
DOUBLE.cuda_double_count.restype = ctypes.c_long
X = np.arange(6, dtype=np.float32).reshape(2, 3)


def model():
    def declare(name):
        return helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 3])

    nodes = [
        helper.make_node("Add", ["a", "b"], ["sum"]),
        helper.make_node("Mul", ["a", "b"], ["product"]),
    ]
    inputs, outputs = map(declare, "ab"), map(declare, ["sum", "product"])
    graph = helper.make_graph(nodes, "pair", list(inputs), list(outputs))
    opsets = [helper.make_opsetid("", 17)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8).SerializeToString()


def count(what):
    return DOUBLE.cuda_double_count(what.encode())


def bytes_moved():
    return count("bytes uploaded") + count("bytes downloaded")


class Foreign:
    """Another library's array, which shows nothing but DLPack."""

    def __init__(self, array, device="cuda"):
        self.tensor = DeviceTensor.from_numpy(array, device)
        self.streams = []

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()

    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.tensor.__dlpack__()


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.bool_, ml_dtypes.bfloat16])
@pytest.mark.parametrize("array", [X, X.T, X[:0], X[1, 1, ...]])
@pytest.mark.parametrize("version", [None, (1, 0)])
def test_dlpack_shares_the_memory(array, dtype, version):
    tensor = DeviceTensor.from_numpy(array.astype(dtype), "cuda:1")
    assert tensor.__dlpack_device__() == (2, 1)
    again = DeviceTensor.from_dlpack(tensor.__dlpack__(max_version=version))
    assert (again.address, again.device.name) == (tensor.address, "cuda:1")
    np.testing.assert_array_equal(again.numpy(), array.astype(dtype), strict=True)


def test_memory_lives_as_long_as_anything_shares_it():
    gc.collect()
    before = count("allocations")
    tensor = DeviceTensor.from_numpy(X)
    alive, unused, shared = weakref.ref(tensor), tensor.__dlpack__(), tensor.__dlpack__()
    imported = DeviceTensor.from_dlpack(shared)
    del tensor, unused, shared
    assert alive() is not None
    np.testing.assert_array_equal(imported.numpy(), X)
    del imported
    assert (alive(), count("allocations")) == (None, before)


def test_a_run_copies_nothing():
    session = ferrule.InferenceSession(model(), device="cuda")
    a, b, product = Foreign(X), DeviceTensor.from_numpy(X + 1), Foreign(0 * X)
    moved = bytes_moved()
    made, _ = session.run_on_device(None, {"a": a, "b": b}, {"sum": None, "product": product})
    both = session.run_on_device(None, {"a": made, "b": b})
    assert bytes_moved() == moved
    assert a.streams == product.streams == [1]
    np.testing.assert_array_equal(product.tensor.numpy(), X * (X + 1))
    np.testing.assert_array_equal(both[0].numpy(), 3 * X + 2)


@pytest.mark.parametrize("device", ["cuda:0", "cuda:1", "cpu"])
def test_run_takes_inputs_wherever_they_lie(device):
    session = ferrule.InferenceSession(model(), device=device)
    (product,) = session.run(["product"], {"a": Foreign(X), "b": X.tolist()})
    np.testing.assert_array_equal(product, X * X, strict=True)


def test_pinned_arrays_are_copied_as_they_lie_and_freed_with_their_last_view():
    session = ferrule.InferenceSession(model(), device="cuda:1")
    a, b, total, product = (ferrule.pinned_empty((200_000, 3), np.float32) for _ in range(4))
    a[:], b[:] = np.arange(a.size).reshape(a.shape), 2
    staging = count("cuMemHostAlloc")
    session.run(None, {"a": a[1:], "b": b[1:]}, out={"sum": total[1:], "product": product[1:]})
    assert count("cuMemHostAlloc") == staging
    session.close()
    np.testing.assert_array_equal(total[1:], a[1:] + 2)
    np.testing.assert_array_equal(product[1:], a[1:] * 2)

    before, row = count("allocations"), total[1]
    del total
    assert count("allocations") == before
    del row
    assert count("allocations") == before - 1


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [np.uint8, np.complex128, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_pinned_arrays_have_any_shape_and_type(device, dtype, shape):
    array = ferrule.pinned_empty(shape, dtype, device)
    array[...] = 1
    np.testing.assert_array_equal(array, np.ones(shape, dtype), strict=True)


def test_bad_arguments_are_named():
    session = ferrule.InferenceSession(model(), device="cuda")
    x = DeviceTensor.from_numpy(X)
    feeds = {"a": x, "b": x}
    for action, complaint in [
        (lambda: DeviceTensor.from_dlpack(X), "not on a CUDA card"),
        (lambda: DeviceTensor.from_dlpack(X.__dlpack__()), "expected memory on a CUDA card"),
        (lambda: DeviceTensor.from_dlpack("x"), "has no DLPack"),
        (lambda: DeviceTensor.from_pointer(X.ctypes.data, [6], "float32"), "on the host"),
        (lambda: DeviceTensor.from_pointer(x.address, [9999], "float32"), "allocation ends"),
        (lambda: DeviceTensor.empty([-1], "float32"), "a size"),
        (lambda: DeviceTensor.empty([1], "datetime64"), "dtype"),
        (lambda: x.copy_from(X.T), r"expected float32 \[2, 3\], got float32 \[3, 2\]"),
        (lambda: session.run_on_device(None, feeds, {"sum": X}), 'output "sum".*not on a CUDA'),
        (lambda: session.run_on_device(None, feeds, {"sum": x, "product": x}), "overlaps"),
        (lambda: session.run_on_device(None, feeds, [x]), "tensors by name"),
        (lambda: session.run_on_device(None, feeds, stream=-1), "stream"),
    ]:
        with pytest.raises(ferrule.InvalidArgument, match=complaint):
            action()
    with pytest.raises(BufferError):
        x.__dlpack__(dl_device=(1, 0))


def test_io_binding_takes_raw_pointers():
    """As ultralytics binds PyTorch's tensors."""
    session = ort.InferenceSession(model(), providers=[("CUDAExecutionProvider", {"device_id": 1})])
    x, y = DeviceTensor.from_numpy(X, "cuda:1"), DeviceTensor.empty(X.shape, X.dtype, "cuda:1")
    binding = session.io_binding()
    binding.bind_output("sum", "cuda", 1, np.float32, X.shape, y.address)
    binding.bind_output("product", "cuda", 1)
    for step in range(3):
        x.copy_from(X + step)
        moved = bytes_moved()
        for name in "ab":
            binding.bind_input(name, "cuda", 1, np.float32, X.shape, x.address)
        session.run_with_iobinding(binding)
        assert bytes_moved() == moved
        np.testing.assert_array_equal(y.numpy(), 2 * (X + step))
    with pytest.raises(RuntimeError, match="on cuda:1"):
        binding.bind_input("a", "cuda", 0, np.float32, X.shape, x.address)


@pytest.mark.parametrize("provider", ["CUDAExecutionProvider", "CPUExecutionProvider"])
def test_ort_values_lie_on_the_card(provider):
    session = ort.InferenceSession(model(), providers=[provider])
    a = ort.OrtValue.ortvalue_from_shape_and_type(X.shape, np.float32, "cuda", 0)
    a.update_inplace(ort.OrtValue.ortvalue_from_numpy(X, "cuda", 1))
    assert (a.device_name(), a.shape(), a.tensor_size_in_bytes()) == ("cuda", [2, 3], 24)
    for source in (a, a.__dlpack__()):
        assert ort.OrtValue.from_dlpack(source).data_ptr() == a.data_ptr()

    binding = session.io_binding()
    binding.bind_ortvalue_input("a", a)
    binding.bind_cpu_input("b", X)
    binding.bind_output("sum", "cuda")
    binding.bind_output("product")
    session.run_with_iobinding(binding)
    assert [each.device_name() for each in binding.get_outputs()] == ["cuda", "cpu"]
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [2 * X, X * X])
    np.testing.assert_array_equal(session.run(["sum"], {"a": a, "b": a})[0], 2 * X)


def test_a_state_may_be_bound_as_an_input_and_as_an_output():
    session = ort.InferenceSession(model(), providers=["CUDAExecutionProvider"])
    state = ort.OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    binding = session.io_binding()
    binding.bind_ortvalue_input("a", state)
    binding.bind_cpu_input("b", X)
    binding.bind_ortvalue_output("sum", state)
    for step in range(2, 5):
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(state.numpy(), step * X)


@pytest.fixture
def stream():
    """Another library's, which does not take turns with the default stream."""
    ferrule.Device("cuda")
    context, handle = ctypes.c_void_p(), ctypes.c_void_p()
    DOUBLE.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    DOUBLE.cuCtxPushCurrent_v2(context)
    DOUBLE.cuStreamCreate(ctypes.byref(handle), 1)
    yield handle
    DOUBLE.cuStreamSynchronize(handle)
    DOUBLE.cuStreamDestroy_v2(handle)
    DOUBLE.cuCtxPopCurrent_v2(ctypes.byref(context))
    DOUBLE.cuDevicePrimaryCtxRelease_v2(0)


def start_filling(tensor, array, stream):
    to, size = ctypes.c_uint64(tensor.address), ctypes.c_size_t(array.nbytes)
    DOUBLE.cuMemcpyHtoDAsync_v2(to, ctypes.c_void_p(array.ctypes.data), size, stream)


def test_the_users_compute_stream_is_waited_for(stream):
    x = DeviceTensor.from_numpy(X)
    settings = {"user_compute_stream": str(stream.value)}
    session = ort.InferenceSession(model(), providers=[("CUDAExecutionProvider", settings)])
    on_card = ort.OrtValue.from_dlpack(x)
    start_filling(x, X + 10, stream)
    (total,) = session.run(["sum"], {"a": on_card, "b": on_card})
    np.testing.assert_array_equal(total, 2 * X + 20)

    address, size = ctypes.c_void_p(), ctypes.c_size_t(X.nbytes)
    DOUBLE.cuMemHostAlloc(ctypes.byref(address), size, 0)
    pinned = np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), X.shape)
    DOUBLE.cuMemcpyDtoHAsync_v2(address, ctypes.c_uint64(x.address), size, stream)
    (total,) = session.run(["sum"], {"a": pinned, "b": X})
    DOUBLE.cuStreamSynchronize(stream)
    DOUBLE.cuMemFreeHost(address)
    np.testing.assert_array_equal(total, 2 * X + 10)


def test_a_run_that_waits_for_the_users_stream_can_be_terminated(stream):
    settings = {"user_compute_stream": str(stream.value)}
    session = ort.InferenceSession(model(), providers=[("CUDAExecutionProvider", settings)])
    x, options = DeviceTensor.from_numpy(X), ort.RunOptions()
    start_filling(x, X, stream)
    DOUBLE.cuda_double_hold(1)
    release = threading.Timer(60, DOUBLE.cuda_double_hold, [0])
    release.start()
    threading.Timer(0.05, setattr, [options, "terminate", True]).start()
    try:
        with pytest.raises(Exception, match=r"terminate|cancelled"):
            session.run(None, {"a": X, "b": X}, options)
        assert release.is_alive()
    finally:
        release.cancel()
        DOUBLE.cuda_double_hold(0)
        DOUBLE.cuStreamSynchronize(stream)


def test_bindings_keep_their_own_inputs_at_exit(tmp_path):
    (tmp_path / "model.onnx").write_bytes(model())
    script = """
        import atexit, sys, numpy
        from ferrule._drop_in import onnxruntime

        def bound(value):
            binding = session.io_binding()
            for name in "ab":
                binding.bind_cpu_input(name, numpy.full((1, 3), value, "float32"))
            binding.bind_output("sum")
            return binding

        @atexit.register
        def last_run():
            bound(100)
            session.run_with_iobinding(first)
            print(first.copy_outputs_to_cpu()[0].tolist())

        session = onnxruntime.InferenceSession(sys.argv[1], providers=["CUDAExecutionProvider"])
        first = bound(1)
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "model.onnx"]
    assert subprocess.check_output(command, text=True, timeout=120) == "[[2.0, 2.0, 2.0]]\n"


def bound_sum(session, binding):
    binding.bind_output("sum")
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()[0]


@pytest.mark.parametrize("method", ["synchronize_inputs", "synchronize_outputs"])
def test_synchronizing_waits_for_every_stream(stream, method):
    session = ort.InferenceSession(model(), providers=["CUDAExecutionProvider"])
    x = DeviceTensor.from_numpy(X)
    binding = session.io_binding()
    for name in "ab":
        binding.bind_input(name, "cuda", 0, np.float32, X.shape, x.address)
    start_filling(x, X + 10, stream)
    np.testing.assert_array_equal(bound_sum(session, binding), 2 * X)
    getattr(binding, method)()
    np.testing.assert_array_equal(bound_sum(session, binding), 2 * X + 20)


def test_an_input_from_the_host_is_uploaded_when_it_is_bound():
    session = ort.InferenceSession(model(), providers=["CUDAExecutionProvider"])
    session.io_binding().bind_cpu_input("a", X)  # It leaves its memory behind.
    bindings = [session.io_binding(), session.io_binding()]
    for step, binding in enumerate(bindings):
        a = np.asfortranarray(X + step)
        binding.bind_cpu_input("a", a)
        binding.bind_ortvalue_input("b", ort.OrtValue.ortvalue_from_numpy(X))
        a[...] = 0
    uploaded = count("bytes uploaded")
    for step in (0, 1, 0):
        np.testing.assert_array_equal(bound_sum(session, bindings[step]), 2 * X + step)
    assert count("bytes uploaded") == uploaded

    session.set_providers(["CPUExecutionProvider"])
    np.testing.assert_array_equal(bound_sum(session, bindings[1]), 2 * X + 1)


def test_an_isolated_session_keeps_bound_inputs_on_the_host():
    options = ort.SessionOptions()
    options.isolate = True
    session = ort.InferenceSession(model(), options, ["CUDAExecutionProvider"])
    binding = session.io_binding()
    for name in "ab":
        binding.bind_cpu_input(name, X)
    binding.synchronize_inputs()
    np.testing.assert_array_equal(bound_sum(session, binding), 2 * X)


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_server_that_binds_each_batch_replays_graphs(is_kept):
    session = ort.InferenceSession(model(), providers=["CUDAExecutionProvider"])
    kept = session.io_binding()

    def serve(batch):
        binding = kept if is_kept else session.io_binding()
        x = np.full((batch * 30, 3), batch, np.float32)
        for name in "ab":
            binding.bind_cpu_input(name, x)
        np.testing.assert_array_equal(bound_sum(session, binding), 2 * x)

    for batch in [*range(1, 9)] * 3:
        serve(batch)
    gc.collect()
    slow = ["cuMemAlloc", "cuMemFree", "cuLaunchKernel", "cuGraphInstantiateWithFlags"]
    before, launched = list(map(count, slow)), count("cuGraphLaunch")
    for batch in (5, 1, 8, 2, 2, 7):
        serve(batch)
    assert (list(map(count, slow)), count("cuGraphLaunch")) == (before, launched + 6)


@pytest.mark.parametrize(
    ("provider", "setting", "precision"),
    [
        ("TensorrtExecutionProvider", "1", "float16"),
        (("TensorrtExecutionProvider", {}), "2", "float16"),
        ("TensorrtExecutionProvider", "0", "tf32"),
        ("TensorrtExecutionProvider", "true", "tf32"),
        (("TensorrtExecutionProvider", {"device_id": 0}), "1", "tf32"),
        ("CUDAExecutionProvider", "1", "tf32"),
    ],
)
def test_tensorrts_variable_counts_where_there_are_no_options(
    monkeypatch, provider, setting, precision
):
    monkeypatch.setenv("ORT_TENSORRT_FP16_ENABLE", setting)
    assert ort.InferenceSession(model(), providers=[provider])._sess.options.precision == precision


def test_exit_while_threads_run_on_two_cards(tmp_path):
    (tmp_path / "model.onnx").write_bytes(model())
    script = """
        import sys, threading, numpy, ferrule

        def serve(device, started):
            session = ferrule.InferenceSession(sys.argv[1], device=device)
            x = ferrule.DeviceTensor.from_numpy(numpy.ones((2, 3), "float32"), device)
            while True:
                session.run_on_device(None, {"a": x, "b": x})[0].__dlpack__()
                session.device.synchronize()
                started.set()

        for device in ("cuda:0", "cuda:1") * 2:
            started = threading.Event()
            threading.Thread(target=serve, args=(device, started), daemon=True).start()
            assert started.wait(60)
        sys.exit(3)
    """
    command = [sys.executable, "-c", textwrap.dedent(script), tmp_path / "model.onnx"]
    for _ in range(3):
        result = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (result.returncode, result.stderr) == (3, "")
