"""Uses of whichever package is `onnxruntime`. As a program, it prints what each gives, as JSON.

A case whose name starts with `refuses` yields calls, each of which must raise.
"""

import inspect
import json
import os
import queue
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnx import TensorProto, helper
from onnxruntime.capi import onnxruntime_pybind11_state as state

from small_models import build, one_node, products, sum_and_difference, tensor

CPU = "CPUExecutionProvider"
MODEL = sum_and_difference(metadata={"key": "value"}, producer_name="me", model_version=3)
A = np.arange(6, dtype=np.float32).reshape(2, 3)
FEEDS = {"a": A, "b": A * A}
Session, Value = ort.InferenceSession, ort.OrtValue
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def options(**fields):
    made = ort.SessionOptions()
    for name, value in fields.items():
        setattr(made, name, value)
    return made


def parsed(text):
    header = '<ir_version: 9, opset_import: ["": 18, "ai.onnx.ml": 3]>'
    return onnx.parser.parse_model(header + text).SerializeToString()


def bound(session, **feeds):
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    return binding


def stopped():
    run_options = ort.RunOptions()
    run_options.terminate = True
    return run_options


def public(thing):
    return [name for name in dir(thing) if not name.startswith("_")]


@case
def signatures():
    for kind in (Session, ort.IOBinding):
        for name in ["__init__", *public(kind)]:
            if "ortvaluevector" in name or "epdevices" in name or "assignment" in name:
                continue
            parameters = inspect.signature(getattr(kind, name)).parameters.values()
            yield name, [(each.name, each.kind.name, repr(each.default)) for each in parameters]


@case
def defaults():
    own = "data_folder extra_outputs isolate map_weights memory_limit precision seed winograd"
    for made in (ort.SessionOptions(), ort.RunOptions()):
        values = {name: getattr(made, name) for name in public(made) if name not in own.split()}
        yield {name: value for name, value in values.items() if not callable(value)}


@case
def enumerations():
    kinds = "ExecutionMode ExecutionOrder GraphOptimizationLevel OrtAllocatorType OrtMemType"
    for kind in [*kinds.split(), "OrtHardwareDeviceType", "OrtExecutionProviderDevicePolicy"]:
        yield {name: int(value) for name, value in getattr(ort, kind).__members__.items()}


@case
def exception_classes():
    for name in "Fail InvalidArgument InvalidGraph InvalidProtobuf NoSuchFile EPFail".split():  # noqa: SIM905
        yield [base.__name__ for base in getattr(state, name).__mro__]
    yield ort.capi._pybind_state.RuntimeException is state.RuntimeException


@case
def descriptions():
    Path("model.onnx").write_bytes(MODEL)
    for source in (MODEL, "model.onnx", Path("model.onnx")):
        session = Session(source)
        yield session._model_path, session._model_bytes == MODEL
    session.get_inputs()[0].shape[0] = 1
    yield [(each.name, each.type, each.shape, str(each)) for each in session.get_inputs()]
    yield [(each.name, each.type, each.shape) for each in session.get_outputs()]
    meta = session.get_modelmeta()
    yield meta.custom_metadata_map, meta.producer_name, meta.graph_name, meta.version, meta.domain
    yield meta.description, meta.graph_description, session.get_overridable_initializers()
    yield session.get_input_memory_infos()[0].name, session.get_profiling_start_time_ns()


@case
def fed_weights():
    session = Session(
        parsed("g (float[2, 3] a, float[n] w) => (y) <float[1] w = {2}> { y = Mul(a, w) }")
    )
    yield [(each.name, each.type, each.shape) for each in session.get_overridable_initializers()]
    yield [each.name for each in session.get_inputs()]
    yield session.run(None, {"a": A, "w": A[1]}), session.run(None, {"a": A})
    binding = bound(session, a=A)
    binding.bind_ortvalue_input("w", Value.ortvalue_from_numpy(A[0]))
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    yield binding.copy_outputs_to_cpu()


@case
def seeds():
    model = parsed(
        "g (float[2, 3] a) => (y, z) { y = RandomUniformLike(a) z = RandomUniformLike(a) }"
    )
    sessions = []
    for seed in (3, 3, -4):
        ort.set_seed(seed)
        sessions.append(Session(model))
    first, same, other = (np.array([s.run(None, {"a": A}) for _ in range(2)]) for s in sessions)
    yield np.array_equal(first, same), np.array_equal(first, other), len(np.unique(first))


@case
def runs():
    session = Session(MODEL)
    for names in (None, [], ["difference"], ("difference", "sum")):
        yield session.run(names, FEEDS)
    for b in ([[1, 2, 3]], A[::-1], np.asfortranarray(A), Value.ortvalue_from_numpy(A)):
        yield session.run(output_names=None, input_feed={"a": A, "b": b}, run_options=None)
    yield session.run(None, {"a": A[:0], "b": A[:0]})
    yield Session(one_node("Neg", [])).run(None, {"x": np.array(2, np.float32)})
    with ThreadPoolExecutor(4) as pool:
        yield list(pool.map(lambda i: session.run(["sum"], {"a": A, "b": A + i}), range(8)))


@case
def leniencies():
    scale = Session(parsed("g (float[3] x, float by) => (float[3] y) { y = Mul(x, by) }"))
    yield scale.run(None, {"x": A[1], "by": np.array([2], np.float32)})
    yield Session(MODEL, options(intra_op_num_threads=-2)).run(None, FEEDS | {"unknown": None})


@case
def inferred_sizes():
    session = Session(parsed("g (float[n, 2] x) => (float[n, m] y) { y = Neg(x) }"))
    yield session.get_outputs()[0].shape


@case
def stopping_names_the_flag():
    try:
        Session(MODEL).run(None, FEEDS, stopped())
    except state.Fail as error:
        yield "terminate flag" in str(error)


@case
def containers():
    text = Session(one_node("Identity", [2], object))
    yield text.get_inputs()[0].type, text.run(None, {"x": np.array(["one", "två"])})
    pair = Session(parsed("g (float[3] x) => (seq(float[3]) y) { y = SequenceConstruct(x, x) }"))
    yield pair.get_outputs()[0].type, pair.run(None, {"x": A[0]})
    (value,) = pair.run_with_ort_values(None, {"x": Value.ortvalue_from_numpy(A[0])})
    yield value.is_tensor(), value.is_tensor_sequence(), value.data_type(), value.element_type()
    length = Session(parsed("g (seq(float[3]) x) => (int64 y) { y = SequenceLength(x) }"))
    yield length.run(None, {"x": value}), length.run(None, {"x": [A[0]]})
    has = Session(parsed("g (optional(float[3]) x) => (bool y) { y = OptionalHasElement(x) }"))
    yield [has.run(None, feeds) for feeds in ({}, {"x": None}, {"x": A[0]})]
    labels = "<classlabels_int64s = [4, 5, 6]>"
    zipped = (
        f"g (float[2, 3] x) => (seq(map(int64, float)) y) {{ y = ai.onnx.ml.ZipMap{labels}(x) }}"
    )
    yield Session(parsed(zipped)).run(None, {"x": A})


@case
def subclassing():
    class Counting(Session):
        def __init__(self, path, **kwargs):
            super().__init__(path, **kwargs)
            self.calls = 0

        def run(self, *arguments):
            self.calls += 1
            return super().run(*arguments)

    session = Counting(MODEL, providers=[CPU], disabled_optimizers=["ConstantFolding"])
    yield session.run(None, FEEDS), session.calls, session._providers, session._provider_options


@case
def providers():
    yield ort.get_available_providers()[-1], CPU in ort.get_all_providers()
    absent = "CoreMLExecutionProvider"
    for asked in (None, [], [CPU], [(CPU, {"arena_extend_strategy": 1})], [absent, CPU], [absent]):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            session = Session(MODEL, providers=asked)
        yield [(each.category.__name__, str(each.message)[:75]) for each in caught]
        yield session.get_providers(), session.get_provider_options()
    session.set_providers([CPU], [{}])
    yield session.get_providers(), session.run(None, FEEDS)
    chosen = ort.SessionOptions()
    yield chosen.has_providers()
    chosen.add_provider_for_devices([ort.get_ep_devices()[0]], {})
    yield chosen.has_providers(), Session(MODEL, chosen).get_providers()
    by_policy = ort.SessionOptions()
    by_policy.set_provider_selection_policy(ort.OrtExecutionProviderDevicePolicy.PREFER_CPU)
    yield by_policy.has_providers(), Session(MODEL, by_policy).get_providers()


@case
def session_options():
    made = options(intra_op_num_threads=1, inter_op_num_threads=2, enable_mem_pattern=False)
    made.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    made.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = Session(MODEL, made)
    made.intra_op_num_threads = 2
    kept = session.get_session_options()
    yield kept.intra_op_num_threads, kept.graph_optimization_level, session.run(None, FEEDS)
    yield kept.get_session_config_entry("session.intra_op.allow_spinning")
    yield Session(MODEL, options(intra_op_num_threads=-1)).run(None, FEEDS)


def with_n(size):
    made = ort.SessionOptions()
    made.add_free_dimension_override_by_name("n", size)
    return Session(MODEL, made)


@case
def overridden_dimensions():
    session = with_n(2)
    yield session.get_inputs()[0].shape, session.get_outputs()[0].shape, session.run(None, FEEDS)


@case
def denoted_dimensions():
    model = onnx.load_from_string(MODEL)
    for each in model.graph.input:
        each.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    made = ort.SessionOptions()
    made.add_free_dimension_override_by_denotation("data_batch", 2)
    session = Session(model.SerializeToString(), made)
    yield session.get_inputs()[0].shape, session.run(None, FEEDS)


@case
def given_weights():
    node = helper.make_node("Add", ["x", "w"], ["y"])
    inline = build([node], [tensor("x", [2, 3])], [tensor("y", [2, 3])], {"w": A})
    external = {"save_as_external_data": True, "location": "w.bin", "size_threshold": 0}
    onnx.save(onnx.load_from_string(inline), "given.onnx", **external)
    os.remove("w.bin")
    weight, file = Value.ortvalue_from_numpy(FEEDS["b"]), FEEDS["b"].tobytes()
    for model, method, arguments in (
        (inline, "add_initializer", ("w", weight)),
        (inline, "add_initializer", ("absent", weight)),
        ("given.onnx", "add_external_initializers", (["w"], [weight])),
        ("given.onnx", "add_external_initializers_from_files_in_memory", (["w.bin"], [file], [24])),
    ):
        made = ort.SessionOptions()
        getattr(made, method)(*arguments)
        yield Session(model, made).run(None, {"x": A})


@case
def optimized_model():
    Session(MODEL, options(optimized_model_filepath="optimized.onnx"))
    yield Session("optimized.onnx").run(None, FEEDS)


@case
def external_weights_for_bytes():
    node = helper.make_node("Add", ["x", "w"], ["y"])
    model = build([node], [tensor("x", [2, 3])], [tensor("y", [2, 3])], {"w": A})
    os.mkdir("data")
    onnx.save(onnx.load_from_string(model), "data/m", save_as_external_data=True, size_threshold=0)
    made = ort.SessionOptions()
    made.add_session_config_entry("session.model_external_initializers_file_folder_path", "data")
    yield Session(Path("data/m").read_bytes(), made).run(None, {"x": A})


@case
def profiling():
    session = Session(products(2), options(enable_profiling=True, profile_file_prefix="trace"))
    for _ in range(3):
        session.run(None, {"x": A[:, :2], "w": A[:, 1:]})
    name = session.end_profiling()
    yield [len(part) for part in name.split("_")], session.end_profiling()
    yield session.get_profiling_start_time_ns() > 0, Session(MODEL).end_profiling()
    events = json.loads(Path(name).read_text())
    yield {tuple(sorted(event)) for event in events}.pop()
    yield [(each["name"], each["args"]["provider"]) for each in events if each["cat"] == "Node"]
    yield [each["name"] for each in events if each["name"].endswith(("_run", "initialization"))]
    Session(MODEL, options(enable_profiling=True, profile_file_prefix="dropped"))
    yield len(list(Path().glob("dropped_*.json")))


@case
def asynchronous_runs():
    session, results = Session(MODEL, options(intra_op_num_threads=2)), queue.Queue()
    for feeds, run_options in ((FEEDS, None), ({"a": A, "b": A.T}, None), (FEEDS, stopped())):
        yield session.run_async(["sum"], feeds, lambda *got: results.put(got), 7, run_options)
        outputs, user_data, error = results.get(timeout=60)
        yield outputs, user_data, type(error).__name__, bool(error)


@case
def run_options():
    session, made = Session(MODEL), stopped()
    made.terminate = False
    made.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    yield made.get_run_config_entry("memory.enable_memory_arena_shrinkage")
    yield session.run(None, FEEDS, made)


@case
def values():
    array = A.copy()
    value = Value.ortvalue_from_numpy(array)
    yield value.shape(), value.device_name(), value.has_value(), value.is_sparse_tensor()
    yield value.data_ptr() == array.ctypes.data, value.tensor_size_in_bytes(), value.is_tensor()
    value.update_inplace(A + 1)
    yield array.copy(), value.numpy().copy(), np.asarray(value, np.int32)
    value.update_inplace(Value.ortvalue_from_numpy(A + 2))
    yield array, Value.ortvalue_from_numpy(A.T).numpy(), value.__dlpack_device__()
    for source in (array, array.__dlpack__()):
        yield Value.from_dlpack(source).data_ptr() == array.ctypes.data
    for element in (np.float16, np.float64, np.dtype(np.int64), np.bool_, np.uint8, 1, 6, 16, 17):
        made = Value.ortvalue_from_shape_and_type([2, 5], element)
        yield made.data_type(), made.element_type(), made.shape(), made.tensor_size_in_bytes()
    bits = np.array([0x3F80, 0x4000], np.uint16)
    halves = Value.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    widen = Session(parsed("g (bfloat16[2] x) => (float[2] y) { y = Cast<to = 1>(x) }"))
    yield halves.data_type(), widen.run_with_ort_values(None, {"x": halves})[0].numpy()
    yield ort.OrtDevice.make("cuda", 1).device_type(), ort.OrtDevice.make("cpu", 0).device_id()


@case
def bindings():
    session, a = Session(MODEL), A.copy()
    binding = bound(session, a=a, b=A)
    for name in ("difference", "sum", "difference"):
        binding.bind_output(name)
    yield [value.has_value() for value in binding.get_outputs()]
    a += 1
    binding.synchronize_inputs()
    yield session.run_with_iobinding(binding), binding.synchronize_outputs()
    binding.copy_outputs_to_cpu()[0][:] = 0
    yield binding.copy_outputs_to_cpu(), [value.numpy().copy() for value in binding.get_outputs()]

    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    total, difference = np.zeros_like(A), np.zeros_like(A)
    binding.bind_input("a", "cpu", 0, np.float32, a.shape, a.ctypes.data)
    binding.bind_ortvalue_input("b", Value.ortvalue_from_numpy(A))
    binding.bind_output("sum", "cpu", 0, TensorProto.FLOAT, [2, 3], total.ctypes.data)
    binding.bind_ortvalue_output("difference", Value.ortvalue_from_numpy(difference))
    for _ in range(2):
        a *= 2
        session.run_with_iobinding(binding, ort.RunOptions())
        yield total.copy(), difference.copy()
    yield binding.get_outputs()[0].data_ptr() == total.ctypes.data


@case
def refuses_models():
    for source in ("missing.onnx", b"not a model", MODEL[:30], ".", bytearray(MODEL), None):
        yield lambda source=source: Session(source)
    yield lambda: Session(parsed("g (float[3] x) => (float[3] y) { y = Relu(x, x) }"))


@case
def refuses_options():
    yield lambda: Session(MODEL, 5)
    yield lambda: options(no_such_field=1)
    yield lambda: ort.SessionOptions().get_session_config_entry("absent")
    yield lambda: ort.RunOptions().get_run_config_entry("absent")
    yield lambda: ort.SessionOptions().add_provider("AbacusProvider", {})
    yield lambda: ort.set_default_logger_severity(7)
    yield lambda: ort.SessionOptions().register_custom_ops_library("./absent.so")
    weight = Value.ortvalue_from_numpy(A)
    yield lambda: ort.SessionOptions().add_external_initializers(["w", "w"], [weight, weight])
    yield lambda: ort.SessionOptions().add_external_initializers(["w", "b"], [weight])
    yield lambda: Session(MODEL, providers=[3], enable_fallback=False)
    yield lambda: Session(MODEL, None, [CPU], [{}, {}], enable_fallback=False)
    cancelled, no_cpu = ort.SessionOptions(), ort.SessionOptions()
    cancelled.set_load_cancellation_flag(True)
    yield lambda: Session(MODEL, cancelled)
    no_cpu.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    yield lambda: Session(MODEL, no_cpu)


@case
def refuses_runs():
    session = Session(MODEL)
    for b in (A.astype(np.float64), A[0], A.T):
        yield lambda b=b: session.run(None, {"a": A, "b": b})
    yield lambda: session.run(None, {"a": A})
    yield lambda: session.run(None, {"a": A, "c": A})
    yield lambda: session.run(None, FEEDS | {"c": A})
    yield lambda: session.run(["product"], FEEDS)
    yield lambda: session.run("sum", FEEDS)
    yield lambda: session.run(None, [A, A])
    yield lambda: session.run(None, FEEDS, 5)
    yield lambda: session.run(None, FEEDS, stopped())
    yield lambda: session.run_async(None, {"a": A}, print, None)
    yield lambda: session.run_with_ort_values(None, {})
    yield lambda: with_n(4).run(None, FEEDS)
    pick = Session(parsed("g (float[3] x, int64 i) => (float y) { y = Gather(x, i) }"))
    yield lambda: pick.run(None, {"x": A[0], "i": np.array(7)})


@case
def refuses_values():
    yield lambda: Value.ortvalue_from_numpy([1.0])
    yield lambda: Value.ortvalue_from_numpy(np.array(["text"]))
    yield lambda: Value.ortvalue_from_numpy(A, "cann", 0)
    yield lambda: Value.ortvalue_from_shape_and_type([-2], np.float32)
    yield lambda: Value.ortvalue_from_numpy(A.copy()).update_inplace(A[0])
    yield lambda: Value.ortvalue_from_numpy(A.copy()).update_inplace([1.0])


@case
def refuses_bindings():
    session = Session(MODEL)

    def run(name="sum", target=None, feeds=FEEDS, run_options=None, on=session):
        binding = bound(session, **feeds)
        if target is not None:
            binding.bind_ortvalue_output(name, Value.ortvalue_from_numpy(target))
        elif name:
            binding.bind_output(name)
        on.run_with_iobinding(binding, run_options)

    yield lambda: bound(session, c=A)
    yield lambda: bound(session, a=A.tolist())
    yield lambda: session.io_binding().bind_output("sum", buffer_ptr=A.ctypes.data)
    for target in (np.zeros(6, np.float32), np.zeros((3, 3), np.float32), np.zeros((2, 3))):
        yield lambda target=target: run(target=target)
    yield lambda: run(name=None)
    yield lambda: run(name="product")
    yield lambda: run(feeds={"a": A})
    yield lambda: run(run_options=stopped())
    yield lambda: run(on=Session(MODEL))


def plain(value):
    """What JSON can hold, with the types that a program could tell apart."""
    if isinstance(value, np.ndarray):
        return [value.dtype.name, value.shape, value.tolist()]
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(plain, value)]
    if isinstance(value, dict):
        return [[key, plain(item)] for key, item in value.items()]
    return [value.name, int(value)] if hasattr(type(value), "__members__") else value


def refusal(call):
    try:
        call()
    except Exception as error:
        status = re.match(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", str(error))
        return [type(error).__name__, status and status[0]]
    raise AssertionError(f"line {call.__code__.co_firstlineno} raised nothing")


def main():
    ort.set_default_logger_severity(4)
    report = {"is_ferrule": hasattr(ort, "ferrule_version")}
    for name, function in CASES.items():
        report[name] = list(map(refusal if name.startswith("refuses") else plain, function()))
    print(json.dumps(report))


if __name__ == "__main__":
    main()
