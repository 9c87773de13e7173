"""What a load may spend, and how it is stopped. Steps and bytes are counted, and never times."""

import sys
import threading

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from onnx import TensorProto, helper, numpy_helper
from onnx.helper import make_node as node

import ferrule
from ferrule._drop_in import onnxruntime as ort
from places import on_linux
from small_models import build, finish, products, start_script, tensor

ONE = numpy_helper.from_array(np.float32([1]))
UNOPTIMIZED = ferrule.SessionOptions(
    graph_optimization_level=ferrule.GraphOptimizationLevel.ORT_DISABLE_ALL
)


def ones(name, *shape):
    sizes = numpy_helper.from_array(np.int64(shape))
    return [
        node("Constant", [], [f"{name} shape"], value=sizes),
        node("ConstantOfShape", [f"{name} shape"], [name], value=ONE),
    ]


def plus_input(nodes, weights=None):
    """y = x + the sum of the elements of c."""
    tail = [
        node("Cast", ["c"], ["floats"], to=TensorProto.FLOAT),
        node("ReduceSum", ["floats"], ["total"], keepdims=0),
        node("Add", ["x", "total"], ["y"]),
    ]
    return build(nodes + tail, [tensor("x", [1])], [tensor("y", [1])], weights)


def steps_of(model):
    """The nodes that a run computes, and its result for x = 0."""
    steps = []
    (y,) = ferrule.InferenceSession(model)._run((), {"x": np.float32([0])}, (), None, steps)
    return [step[0] for step in steps], y


def in_a_branch(nodes):
    def branch(body, name):
        return helper.make_graph(body, name, [], [tensor(name, None)])

    return [
        node("Cast", ["x"], ["flag"], to=TensorProto.BOOL),
        node(
            "If",
            ["flag"],
            ["c"],
            then_branch=branch(nodes, nodes[-1].output[0]),
            else_branch=branch(ones("other", 1), "other"),
        ),
    ]


def pooled(side, output="c"):
    window = {"kernel_shape": [side] * 2}
    return [*ones("a", 1, 1, 1024, 1024), node("MaxPool", ["a"], [output], "slow", **window)]


def slow(operator, *inputs, **attributes):
    return node(operator, inputs, ["c"], "slow", **attributes)


# Each would take from a minute to days to fold.
SLOW = {
    "pool": plus_input(pooled(511)),
    "pool in a branch": plus_input(in_a_branch(pooled(511, "inner"))),
    "conv": plus_input(
        [*ones("a", 1, 1, 1024, 1024), *ones("w", 1, 1, 512, 512), slow("Conv", "a", "w")]
    ),
    "transposed conv": plus_input(
        [*ones("a", 1, 1, 512, 512), *ones("w", 1, 1, 512, 512), slow("ConvTranspose", "a", "w")]
    ),
    "products": plus_input(
        ones("t0", 1024, 1024)
        + [node("MatMul", [f"t{i}", "t0"], [f"t{i + 1}"]) for i in range(2000)]
        + [slow("Identity", "t2000")]
    ),
    "recurrence": plus_input(
        [
            *ones("a", 2000, 1, 512),
            *ones("w", 1, 2048, 512),
            *(node("LSTM", ["a", "w", "w"], [f"t{i}"], hidden_size=512) for i in range(100)),
            slow("Sum", *(f"t{i}" for i in range(100))),
        ]
    ),
    "normalisation": plus_input([*ones("a", 1, 1 << 20, 1, 1), slow("LRN", "a", size=1 << 20)]),
    "shape rule": plus_input(
        [
            *ones("boxes", 1, 1 << 18, 4),
            *ones("scores", 1, 4, 1 << 18),
            slow("NonMaxSuppression", "boxes", "scores", "most"),
        ],
        {"most": np.int64([1 << 40])},
    ),
    "many addends": plus_input(
        [*ones("a", 1 << 20), *ones("b", 1), slow("Sum", "a", *["b"] * 100_000)]
    ),
    "chain": plus_input(
        ones("t0", 1 << 20)
        + [node("Neg", [f"t{i}"], [f"t{i + 1}"]) for i in range(50_000)]
        + [slow("Identity", "t50000")]
    ),
    "loop": plus_input(
        [
            *ones("first", 1),
            slow(
                "Loop",
                "turns",
                "",
                "first",
                body=helper.make_graph(
                    [node("Identity", ["go"], ["on"]), node("Neg", ["v"], ["next"])],
                    "body",
                    [tensor("i", [], np.int64), tensor("go", [], bool), tensor("v", [1])],
                    [tensor("on", [], bool), tensor("next", [1])],
                ),
            ),
        ],
        {"turns": np.array(1 << 50)},
    ),
}


@pytest.mark.parametrize("name", SLOW)
def test_slow_constants_are_left_to_the_run(name, tmp_path):
    # A load that computed them would fail the test as a hang.
    (tmp_path / "model.onnx").write_bytes(SLOW[name])
    process = start_script(f"print(ferrule.InferenceSession({str(tmp_path / 'model.onnx')!r}))")
    status, output, errors = finish(process)
    assert (status, errors) == (0, "")
    assert "InferenceSession" in output


def test_what_is_not_folded_runs_as_a_step():
    steps, y = steps_of(plus_input(pooled(31)))
    assert "slow" in steps
    assert y == 994 * 994


def test_the_whole_load_has_a_budget():
    nodes = ones("t0", 1 << 20)
    nodes += [node("Neg", [f"t{i}"], [f"t{i + 1}"], f"n{i}") for i in range(200)]
    steps, y = steps_of(plus_input([*nodes, node("Identity", ["t200"], ["c"])]))
    # What is left runs in chains, each under the name of its last node.
    assert 30 < min(int(step[1:]) for step in steps if step.startswith("n")) <= 190
    assert y == 1 << 20


@pytest.mark.parametrize(
    ("nodes", "weights", "total"),
    [
        (pooled(3), None, 1022 * 1022),
        ([*ones("a", 300, 256), *ones("b", 256, 256), slow("MatMul", "a", "b")], None, 300 << 16),
        ([*ones("a", 4096), slow("NonZero", "a")], None, 4095 * 2048),
        (
            [*ones("a", 1, 384, 37, 37), slow("Resize", "a", "", "", "sizes", mode="cubic")],
            {"sizes": np.int64([1, 384, 16, 16])},
            384 * 256,
        ),
        (
            [node("DequantizeLinear", ["w", "scale"], ["d"]), slow("Transpose", "d")],
            {"w": np.ones((5000, 4096), np.int8), "scale": np.array(0.5, np.float32)},
            5000 * 2048,
        ),
    ],
    ids=["mask", "queries", "positions", "position table", "weights"],
)
def test_what_real_models_need_is_folded(nodes, weights, total):
    steps, y = steps_of(plus_input(nodes, weights))
    assert steps == ["y"]
    assert_allclose(y, total, rtol=1e-6)


# A handler that raises at its first call within the load, which a timer's signals soon bring.
@pytest.mark.skipif(sys.platform == "win32", reason="it has no timer signal")
@pytest.mark.parametrize(
    "load",
    [
        "ferrule.InferenceSession(model)",
        "ferrule.InferenceSession(model, isolate=True)",
        "ferrule.Plan.build(model)",
        "ferrule.Detector(model)",
        "ort.InferenceSession(model)",
    ],
)
def test_a_signal_stops_a_load(load, tmp_path, slow_to_load):
    (tmp_path / "model.onnx").write_bytes(slow_to_load)
    process = start_script(f"""
        import signal
        from ferrule._drop_in import onnxruntime as ort
        model, calls = {str(tmp_path / "model.onnx")!r}, []

        def handle(number, frame):
            # Only a load that asks can call it again and again at one instruction.
            calls.append((frame, frame.f_lasti))
            if frame.f_code.co_name in ("_load", "build") and calls[-3:] == [calls[-1]] * 3:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, handle)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        try:
            {load}
        except KeyboardInterrupt:
            session = ferrule.InferenceSession(products(1))
            print("interrupted", session.run(None, matrices(1))[0].size)
        signal.setitimer(signal.ITIMER_REAL, 0)
    """)
    assert finish(process) == (0, "interrupted 1\n", "")


@pytest.fixture(scope="module")
def slow_to_load():
    return products(100_000)


@on_linux
def test_the_cancellation_flag_stops_a_load_that_has_begun(tmp_path, monkeypatch):
    # This worker never loads, so only the flag can end the wait for it.
    started, worker = tmp_path / "started", tmp_path / "worker"
    worker.write_text(f'#!/bin/sh\ntouch "{started}"\nexec sleep 1000\n')
    worker.chmod(0o755)
    monkeypatch.setenv("FERRULE_WORKER", str(worker))
    options = ort.SessionOptions(isolate=True)

    def cancel():
        while not started.exists():
            threading.Event().wait(0.005)
        options.set_load_cancellation_flag(True)

    threading.Thread(target=cancel, daemon=True).start()
    with pytest.raises(ort.capi.onnxruntime_pybind11_state.ModelLoadCanceled):
        ort.InferenceSession(products(1), options)
    options.set_load_cancellation_flag(False)
    options.isolate = False
    assert ort.InferenceSession(products(1), options).get_outputs()[0].name == "y"


SIDE = 1024
READERS = 40


def noise(*shape, dtype=np.float32):
    return (np.random.default_rng(0).standard_normal(shape) / 32).astype(dtype)


def many(reader, shape, weights, dtype=np.float32, functions=()):
    """The sum of READERS results. `reader(i, y)` gives the nodes that compute y from x."""
    nodes = [each for i in range(READERS) for each in reader(i, f"y{i}")]
    nodes.append(node("Sum", [f"y{i}" for i in range(READERS)], ["y"]))
    weights |= {f"s{i}": np.array(1 + i / 64, dtype) for i in range(READERS)}
    model = onnx.load_from_string(
        build(nodes, [tensor("x", shape, dtype)], [tensor("y", None, dtype)], weights)
    )
    model.functions.extend(functions)
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, noise(*shape, dtype=dtype) * 16


def scaled(i, y, weights="w"):
    return [node("MatMul", ["x", weights], [f"p{y}"]), node("Mul", [f"p{y}", f"s{i}"], [y])]


def branches(reader):
    def in_both(i, y):
        def body(name):
            return helper.make_graph(
                reader(i, name), name, [], [helper.make_empty_tensor_value_info(name)]
            )

        return [
            node("ReduceMax", ["x"], [f"m{i}"], keepdims=0),
            node("Greater", [f"m{i}", f"s{i}"], [f"c{i}"]),
            node("If", [f"c{i}"], [y], then_branch=body(f"a{y}"), else_branch=body(f"b{y}")),
        ]

    return in_both


def after(operator, *inputs, **attributes):
    """A product whose weights each reader computes for itself."""
    return lambda i, y: [node(operator, inputs, [f"w{y}"], **attributes), *scaled(i, y, f"w{y}")]


def matrix(reader, dtype=np.float32, side=SIDE):
    return many(reader, [2, side], {"w": noise(side, side, dtype=dtype)}, dtype)


def recurrent(operator, gates):
    def reader(i, y):
        return [
            node("Mul", ["x", f"s{i}"], [f"x{i}"]),
            node(operator, [f"x{i}", "w", "w"], [y], hidden_size=512),
        ]

    return many(reader, [2, 1, 512], {"w": noise(1, gates * 512, 512)})


def normalized(operator, shape, **attributes):
    channels = max(shape[:2])

    def reader(i, y):
        return [
            node(operator, ["x", "w"], [f"p{i}"], **attributes),
            node("BatchNormalization", [f"p{i}", f"g{i}", "b", "b", f"g{i}"], [y]),
        ]

    weights = {f"g{i}": np.full(channels, 2 + i, np.float32) for i in range(READERS)}
    weights |= {"w": noise(*shape), "b": noise(channels)}
    return many(reader, [1, channels, *shape[2:]], weights)


def calls():
    body = [
        node("Constant", [], ["w"], value=numpy_helper.from_array(noise(SIDE, SIDE))),
        node("MatMul", ["x", "w"], ["p"]),
        node("Mul", ["p", "s"], ["y"]),
    ]
    layer = helper.make_function(
        "local", "Layer", ["x", "s"], ["y"], body, [helper.make_opsetid("", 17)]
    )

    def reader(i, y):
        return [node("Layer", ["x", f"s{i}"], [y], domain="local")]

    return many(reader, [2, SIDE], {}, functions=[layer])


def quantized(reader, side=SIDE):
    weights = {"w": (noise(side, side) * 640).astype(np.int8), "k": np.array(1 / 640, np.float32)}
    weights |= {f"z{i}": np.array(0, np.int8) for i in range(READERS)}
    return many(reader, [2, side], weights)


def on_bytes(i, y):
    return [
        node("DynamicQuantizeLinear", ["x"], [f"q{i}", f"k{i}", f"o{i}"]),
        node("MatMulInteger", [f"q{i}", "w", f"o{i}", f"z{i}"], [f"n{i}"]),
        node("Cast", [f"n{i}"], [f"f{i}"], to=TensorProto.FLOAT),
        node("Mul", [f"f{i}", f"s{i}"], [y]),
    ]


def four_bits():
    def reader(i, y):
        sizes = {"K": SIDE, "N": SIDE, "bits": 4, "block_size": 32}
        return [node("MatMulNBits", ["x", "w", "k"], [y], domain="com.microsoft", **sizes)]

    packed = np.random.default_rng(0).integers(0, 256, (SIDE, SIDE // 32, 16), np.uint8)
    return many(reader, [2, SIDE], {"w": packed, "k": noise(SIDE * SIDE // 32)})


SHARING = {
    "scales": lambda: matrix(scaled),
    "alphas": lambda: matrix(lambda i, y: [node("Gemm", ["x", "w"], [y], alpha=2.0 + i)]),
    "siblings": lambda: matrix(
        lambda i, y: [node("MatMul", ["x", "w"], [f"p{i}"]), node("Pow", [f"p{i}", "s0"], [y])],
        side=500,
    ),
    "scaled weights": lambda: matrix(lambda i, y: after("Mul", "w", f"s{i}")(i, y)),
    "transposes": lambda: matrix(after("Transpose", "w")),
    "identities": lambda: matrix(after("Identity", "w")),
    "branches": lambda: matrix(branches(scaled)),
    "transposes in branches": lambda: matrix(branches(after("Transpose", "w"))),
    "halves in branches": lambda: matrix(branches(scaled), np.float16),
    "calls": calls,
    "LSTM": lambda: recurrent("LSTM", 4),
    "GRU": lambda: recurrent("GRU", 3),
    "Conv": lambda: normalized("Conv", [SIDE, SIDE, 1, 1]),
    "ConvTranspose": lambda: normalized("ConvTranspose", [SIDE, SIDE, 1, 1]),
    "depthwise": lambda: normalized("Conv", [SIDE, 1, 31, 31], group=SIDE),
    "dequantised": lambda: quantized(after("DequantizeLinear", "w", "k")),
    "bytes": lambda: quantized(on_bytes, 2 * SIDE),
    "four bits": four_bits,
}


def growth_in_megabytes(path):
    """By how much a load raises the peak of a new process's memory."""
    process = start_script(f"""
        def peak():
            return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) >> 10
        ferrule.InferenceSession(products(1))
        Path("/proc/self/clear_refs").write_text("5")
        before = peak()
        ferrule.InferenceSession({str(path)!r})
        print(peak() - before)
    """)
    status, output, errors = finish(process)
    assert (status, errors) == (0, "")
    return int(output)


@on_linux
@pytest.mark.parametrize("name", SHARING)
def test_a_shared_weight_is_held_about_once(name, tmp_path):
    model, x = SHARING[name]()
    path = tmp_path / "model.onnx"
    onnx.save(model, path)
    # A copy takes 4 MB, or 1 for the siblings. The model's own counts in the peak too.
    assert growth_in_megabytes(path) < 28

    (y,) = ferrule.InferenceSession(path).run(None, {"x": x})
    (expected,) = ferrule.InferenceSession(path, UNOPTIMIZED, device="reference").run(
        None, {"x": x}
    )
    assert_allclose(y, expected, rtol=0, atol=np.abs(expected).max() * 50 * np.finfo(y.dtype).eps)

    plan = ferrule.Plan.build(path)
    assert len(plan) < 20 << 20
    assert_array_equal(ferrule.InferenceSession(plan).run(None, {"x": x})[0], y)


@on_linux
def test_tied_external_weights_are_read_once(tmp_path):
    model, x = many(lambda i, y: scaled(i, y, f"w{i}"), [2, SIDE], {})
    weights = noise(SIDE, SIDE)
    weights.tofile(tmp_path / "weights")
    for i in range(READERS):
        tied = model.graph.initializer.add(
            name=f"w{i}", data_type=TensorProto.FLOAT, dims=weights.shape
        )
        tied.data_location = TensorProto.EXTERNAL
        tied.external_data.add(key="location", value="weights")
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString())
    assert growth_in_megabytes(path) < 28
    plan = ferrule.Plan.build(path)
    assert len(plan) < 20 << 20
    (y,) = ferrule.InferenceSession(plan).run(None, {"x": x})
    assert_allclose(y, x @ weights * sum(1 + i / 64 for i in range(READERS)), atol=1e-3)
