"""The operators of language models give what ONNX Runtime gives, and keep their promises."""

import itertools

import ml_dtypes
import numpy as np
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ferrule
from decoder_nodes import (
    DECODER_NODES,
    HEADS,
    SIZE,
    SWIGLU,
    attention,
    experts,
    nibbles,
    rotary,
    table,
)
from single_node import (
    MICROSOFT,
    RANDOM,
    Node,
    assert_misshapen_inputs_are_refused_by_name_or_run,
    byte,
    i32,
    i64,
    real,
)

FORMS = ("static", "dynamic", "rankless", "weights")


def assert_as_onnxruntime(node, tolerance=1e-5, forms=FORMS):
    theirs = node.run("weights", onnxruntime)
    for form in forms:
        for ours, expected in zip(node.run(form), theirs, strict=True):
            assert ours.dtype == expected.dtype
            np.testing.assert_allclose(ours, expected, tolerance, tolerance, err_msg=form)


@pytest.mark.parametrize(("steps", "past"), [(7, 0), (1, 9), (6, 5)])
@pytest.mark.parametrize(
    "named",
    [
        {},
        {"packed": False, "capacity": 20, "scale": 0.1},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "packed": False},
        {"local_window_size": 3, "softcap": 2.0},
        {"smooth_softmax": 1},
        {"causal": 0},
    ],
    ids=str,
)
def test_group_query_attention(steps, past, named):
    assert_as_onnxruntime(attention(steps, past, **named), 1e-4)


@pytest.mark.parametrize(("steps", "past"), [(7, 0), (1, 9)])
def test_attention_with_positions_a_bias_and_sinks(steps, past):
    inputs = {
        9: RANDOM.integers(0, 50, (2, steps)),
        10: real(1, HEADS, steps, past + steps),
        11: real(HEADS),
    }
    assert_as_onnxruntime(attention(steps, past, batch=2, inputs=inputs, do_rotary=1), 1e-4)


def test_a_layer_that_shares_anothers_cache_has_no_new_keys():
    node = attention(3, 6, packed=False, do_rotary=1)
    node.feeds |= {"x1": real(1, 0, 32), "x2": real(1, 0, 32), "x5": i32([5]), "x6": i32(6)}
    assert_as_onnxruntime(node, 1e-4)


def test_spare_positions_are_ignored_and_too_few_refused():
    assert_as_onnxruntime(attention(2, 4, inputs={9: i64([[9, 3, 7]])}, do_rotary=1), 1e-4)
    with pytest.raises(ferrule.InvalidArgument, match="position_ids"):
        attention(2, 4, inputs={9: i64([[9]])}, do_rotary=1).run("dynamic")


def test_attention_in_float16_keeps_its_cache_so_and_in_place():
    node = attention(1, 9, 12, do_rotary=1)
    node.feeds = {k: x.astype("f2") if x.dtype == "f4" else x for k, x in node.feeds.items()}
    assert_as_onnxruntime(node, 2e-2)
    expected, cache = node.run()[1], node.feeds["x3"]
    cache[:, :, 10:] = 7
    ferrule.InferenceSession(node.model("dynamic")).run(None, node.feeds, out={"y1": cache})
    assert (cache[:, :, :10] == expected[:, :, :10]).all() and (cache[:, :, 10:] == 7).all()


@pytest.mark.parametrize(
    ("steps", "lengths", "new"), [(6, [6, 2], None), (1, [10, 4], None), (4, [9, 3], [2, 3])]
)
def test_sequences_of_several_lengths(steps, lengths, new):
    node = attention(steps, 10, 16, 2, inputs={16: new and i32(new)}, do_rotary=1)
    node.feeds |= {"x5": i32(lengths) - 1, "x6": i32(max(lengths))}
    (y, keys, _), (their_y, their_keys, _) = node.run(), node.run(engine=onnxruntime)
    for i, length in enumerate(lengths):
        rows = new[i] if new else min(steps, length)
        np.testing.assert_allclose(y[i, :rows], their_y[i, :rows], 1e-4, 1e-4)
        np.testing.assert_allclose(keys[i, :, :length], their_keys[i, :, :length], 1e-5, 1e-5)


def test_queries_and_keys_are_normalised_before_they_turn():
    norms = {14: real(SIZE), 15: real(SIZE)}
    node = attention(3, 2, packed=False, inputs=norms, do_rotary=1, qk_norm_epsilon=0.5)
    plain = attention(3, 2, packed=False, do_rotary=1)
    plain.feeds = {name: node.feeds[name] for name in plain.feeds}
    for name, weights in zip(("x0", "x1"), norms.values(), strict=True):
        x = node.feeds[name].reshape(1, 3, -1, SIZE)
        x = x / np.sqrt((x * x).mean(-1, keepdims=True) + 0.5) * weights
        plain.feeds[name] = x.reshape(1, 3, -1)
    np.testing.assert_allclose(node.run()[0], plain.run(engine=onnxruntime)[0], 1e-4, 1e-4)


@pytest.mark.parametrize("capacity", [4, 7])
def test_a_sliding_cache_in_place(capacity):
    named = {"local_window_size": 4, "sliding_window_cache": 1, "do_rotary": 1}
    first = attention(1, 0, capacity, **named)
    ours = ferrule.InferenceSession(first.model("dynamic"))
    theirs = onnxruntime.InferenceSession(first.model("dynamic"))
    feeds, total = first.feeds, 0
    their_cache = {name: feeds[name].copy() for name in ("x3", "x4")}
    for steps in (2, 1, 1, 1, 3, 1, 12, 1, 1, 1, 1, 5):
        total += steps
        feeds |= {"x0": real(1, steps, 8 * SIZE), "x5": i32([total - 1]), "x6": i32(total)}
        expected, their_cache["x3"], their_cache["x4"] = theirs.run(None, feeds | their_cache)
        np.testing.assert_allclose(ours.run(None, feeds)[0], expected, 1e-4, 1e-4)
        y, *_ = ours.run(None, feeds, out={"y1": feeds["x3"], "y2": feeds["x4"]})
        np.testing.assert_allclose(y, expected, 1e-4, 1e-4)
        held = min(total, 4)
        np.testing.assert_array_equal(feeds["x4"][:, :, :held], their_cache["x4"][:, :, :held])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x5": i32([12])}, "seqlens_k: .* below the total_sequence_length of 6, got 12"),
        ({"x5": i32([-3])}, "seqlens_k"),
        ({"x5": i32([69]), "x6": i32(70)}, "position 69 lies outside the 64"),
        ({"x5": i32([8]), "x6": i32(9)}, "8 earlier tokens, and the past holds 5"),
        ({"x6": i32(-1)}, "total_sequence_length"),
    ],
)
def test_a_wrong_length_is_named(feeds, message):
    node = attention(1, 5, do_rotary=1)
    node.feeds |= feeds
    with pytest.raises(ferrule.InvalidArgument, match=message):
        node.run()


def test_causal_attention_over_32k_tokens_needs_little_memory():
    q, keys, values = (real(1, 1, 32768, 8) for _ in range(3))
    node = Node("Attention", q, keys, values, is_causal=1, opset=23)
    options = ferrule.SessionOptions(memory_limit=8 << 20, intra_op_num_threads=2)
    (y,) = ferrule.InferenceSession(node.model("static"), options).run(None, node.feeds)
    for row in (0, 5000, 32767):
        weights = np.exp(keys[0, 0, : row + 1].astype(float) @ q[0, 0, row] / np.sqrt(8))
        expected = weights @ values[0, 0, : row + 1] / weights.sum()
        np.testing.assert_allclose(y[0, 0, row], expected, 1e-4, 1e-5)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    positions = RANDOM.integers(0, 20, (2, 5))
    for node in (
        rotary(real(2, 5, 24), positions),
        rotary(real(2, 3, 5, 8), i64([6])),
        rotary(real(2, 5, 24), positions, 2, num_heads=2, rotary_embedding_dim=4),
    ):
        node.attributes["interleaved"] = interleaved
        assert_as_onnxruntime(node)


def run_on_constants(node, engine, fed="x1"):
    """With only one input fed, since ONNX Runtime takes no array of 4-bit integers."""
    node.feeds = {fed: node.feeds[fed]} | node.feeds
    return node.run("weights", engine)[0]


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize(
    ("bits", "dtype"),
    [(2, np.uint8), (4, np.uint8), (8, np.uint8), (4, ml_dtypes.int4), (4, ml_dtypes.uint4)],
)
def test_a_gathered_table(bits, dtype, has_zeros):
    node = table(bits, dtype, has_zeros)
    node.feeds["x1"][1, 1] = 7  # Out of range, which gives zeros.
    expected = run_on_constants(node, onnxruntime)
    for ours in (run_on_constants(node, ferrule), node.run("dynamic")[0]):
        np.testing.assert_allclose(ours, expected, 1e-6)


@pytest.mark.parametrize(("gathered", "quantized"), list(itertools.product(range(3), repeat=2)))
def test_a_table_along_any_axes(gathered, quantized):
    blocks = [2 if axis == quantized else 18 for axis in range(3)]
    data, zeros = nibbles(18, 18, 18, dtype=ml_dtypes.int4), nibbles(*blocks, dtype=ml_dtypes.int4)
    named = {"gather_axis": gathered, "quantize_axis": quantized, "block_size": 16}
    inputs = data, i32([17, 2]), real(*blocks), zeros
    node = Node(f"{MICROSOFT}.GatherBlockQuantized", *inputs, **named)
    np.testing.assert_allclose(run_on_constants(node, ferrule), run_on_constants(node, onnxruntime))


@pytest.mark.parametrize(
    "named",
    [
        {**SWIGLU, "normalize_routing_weights": 1},
        {**SWIGLU, "activation_alpha": 1.7, "activation_beta": 1.0, "swiglu_limit": 2.0},
        {**SWIGLU, "block": 32, "has_zeros": True},
        {**SWIGLU, "has_zeros": True},
        {**SWIGLU, "bits": 8},
        {**SWIGLU, "bits": 2, "block": 16},
        {**SWIGLU, "router_weights": True},
        {**SWIGLU, "router_weights": True, "normalize_routing_weights": 1},
        {"activation_type": "relu"},
        {"activation_type": "gelu"},
        {"activation_type": "silu"},
    ],
    ids=str,
)
def test_a_mixture_of_experts(named):
    node = experts(**named)
    node.feeds["x1"][0] = 1  # A tie between all.
    assert_as_onnxruntime(node, 1e-3)


@pytest.mark.parametrize("node", DECODER_NODES, ids=lambda node: node.type)
def test_misshapen_inputs_are_refused_by_name_or_run(node):
    assert_as_onnxruntime(node, 1e-3, forms=["static"])
    assert_misshapen_inputs_are_refused_by_name_or_run(node, 150)


def blocked_product(dtype, transposed, has_zeros):
    """A product whose weights come from a DequantizeLinear in blocks, and what it gives for x."""
    shape, blocks = ((24, 80), (24, 3)) if transposed else ((80, 24), (3, 24))
    weights = {"w": nibbles(*shape, dtype=dtype), "s": real(*blocks)}
    weights |= {"z": nibbles(*blocks, dtype=dtype)} if has_zeros else {}
    axis = int(transposed)
    nodes = [helper.make_node("DequantizeLinear", list(weights), ["f"], axis=axis, block_size=32)]
    nodes.append(
        helper.make_node("Gemm", ["x", "f"], ["y"], transB=1)
        if transposed
        else helper.make_node("MatMul", ["x", "f"], ["y"])
    )
    ends = ([helper.make_tensor_value_info(name, 1, None)] for name in "xy")
    constants = [numpy_helper.from_array(x, name) for name, x in weights.items()]
    model = helper.make_model(
        helper.make_graph(nodes, "blocks", *ends, constants),
        opset_imports=[helper.make_opsetid("", 21)],
        ir_version=10,
    )
    zeros, scales = (
        np.repeat(x.astype(float), 32, axis)[: shape[0], : shape[1]]
        for x in (weights.get("z", np.zeros(blocks)), weights["s"])
    )
    floats = (weights["w"].astype(float) - zeros) * scales
    return model.SerializeToString(), floats.T if transposed else floats


def run_profiled(session, feeds):
    steps = []
    outputs = session._run((), feeds, (), None, steps)
    return outputs, [kernel for _, kernel, *_ in steps]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_weights_dequantised_in_blocks_stay_packed(dtype, transposed, has_zeros):
    model, weights = blocked_product(dtype, transposed, has_zeros)
    x = real(5, 80)
    (y,), kernels = run_profiled(ferrule.InferenceSession(model), {"x": x})
    assert kernels == ["linear packed"]
    np.testing.assert_allclose(y, x @ weights, 1e-4, 1e-4)


@pytest.mark.parametrize("optimize", [True, False])
def test_a_plan_maps_packed_weights_and_does_not_unpack_them(tmp_path, optimize):
    inputs = real(3, 512), byte(256, 16, 16), real(256, 16)
    named = {"K": 512, "N": 256, "block_size": 32, "accuracy_level": 4}
    model = Node(f"{MICROSOFT}.MatMulNBits", *inputs, **named).model("weights")
    level = ferrule.GraphOptimizationLevel
    options = ferrule.SessionOptions(
        graph_optimization_level=level.ORT_ENABLE_ALL if optimize else level.ORT_DISABLE_ALL
    )
    expected, kernels = run_profiled(ferrule.InferenceSession(model, options), {"x0": inputs[0]})
    assert kernels == ["linear packed int8"]
    plan = ferrule.Plan.build(model)
    assert len(plan) < 2.1 * len(model)
    plan.save(tmp_path / "plan")
    mapped = ferrule.InferenceSession(tmp_path / "plan", ferrule.SessionOptions(map_weights=True))
    np.testing.assert_array_equal(mapped.run(None, {"x0": inputs[0]}), expected)


def test_outputs_are_written_to_the_arrays_that_are_given():
    node = Node("Neg", real(3, 4))
    session = ferrule.InferenceSession(node.model("static"))
    y = np.zeros((3, 4), np.float32)
    for x in (node.feeds["x0"], node.feeds["x0"][::-1]):
        assert session.run(None, {"x0": x}, out={"y0": y})[0] is y
        np.testing.assert_array_equal(y, -x)
    frozen = np.broadcast_to(y, y.shape)
    for wrong in (y.T.copy().T, frozen, y.tolist(), y.astype(object), y.astype(">f4"), y[:2]):
        with pytest.raises(ferrule.InvalidArgument, match="y0"):
            session.run(None, node.feeds, out={"y0": wrong})
