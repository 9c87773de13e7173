"""The layers of recent language models, from `com.microsoft`, give what ONNX Runtime gives."""

import copy

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

import ferrule
from single_node import (
    MICROSOFT,
    RANDOM,
    Node,
    assert_misshapen_inputs_are_refused_by_name_or_run,
    byte,
    f32,
    i32,
    real,
    reseed,
)

FORMS = ("static", "dynamic", "rankless", "weights")
REFUSALS = (ferrule.InvalidModel, ferrule.InvalidArgument, ferrule.Unsupported)
reseed()


def microsoft(operator, *inputs, outputs=1, **named):
    wanted = [1] * outputs if isinstance(outputs, int) else outputs
    return Node(f"{MICROSOFT}.{operator}", *inputs, outputs=wanted, **named)


def changed(node, **parts):
    """Parts that are named like an input replace it, and the others are attributes."""
    node = copy.deepcopy(node)
    for name, part in parts.items():
        (node.feeds if name in node.feeds else node.attributes)[name] = part
    return node


def bnb4(*rows, columns=5, depth=27, block_size=16, **named):
    count = columns * depth
    x = real(*rows, depth if named.get("transB", 1) else columns)
    inputs = x, byte(-(-count // 2)), abs(real(-(-count // block_size)))
    return microsoft("MatMulBnb4", *inputs, N=columns, K=depth, block_size=block_size, **named)


def experts(*tokens, has_biases=True, **named):
    width = 24 if named.get("activation_type") == "swiglu" else 12
    first, second = (real(5, width), real(5, 7)) if has_biases else (None, None)
    layers = real(5, width, 7) / 2, first, real(5, 7, 12) / 2, second
    return microsoft("MoE", real(*tokens, 7), real(np.prod(tokens), 5), *layers, **named)


def quantized_embedding(dtype=np.uint8, has_segments=True, mask=None):
    def unless_segments(parts):
        return [x if has_segments or i != 2 else None for i, x in enumerate(parts)]

    shapes = (5, 8), (4, 8), (2, 8), (8,), (8,)
    return microsoft(
        "QEmbedLayerNormalization",
        i32([[1, 4, 2], [0, 3, 3]]),
        i32([[0, 0, 1], [0, 1, 1]]) if has_segments else None,
        *unless_segments(byte(*shape, dtype=dtype) for shape in shapes),
        mask,
        *unless_segments(f32(0.01 * (i + 1)) for i in range(5)),
        *unless_segments(byte(1, dtype=dtype).reshape(()) for _ in shapes),
        outputs=2,
        epsilon=1e-3,
    )


def causal_conv(x, *optional, taps=3, **named):
    return microsoft("CausalConvWithState", x, real(6, 1, taps), *optional, outputs=2, **named)


def ragged_conv(starts, taps=4, dilation=1, has_bias=True, **named):
    inputs = real(starts[-1], 6), real(6, 1, taps), i32(starts), real(6) if has_bias else None
    past = real(len(starts) - 1, 6, (taps - 1) * dilation)
    return microsoft(
        "VarlenCausalConvWithState", *inputs, past, outputs=2, dilation=dilation, **named
    )


def linear_attention(queries, keys, heads, steps=5, decays=1, betas=None, **named):
    inputs = real(2, steps, queries * 4), real(2, steps, keys * 4) / 2, real(2, steps, heads * 3)
    gates = -abs(real(2, steps, heads * decays)), abs(real(2, steps, betas or heads)) / 2
    named |= {"q_num_heads": queries, "kv_num_heads": heads, "outputs": 2}
    return microsoft("LinearAttention", *inputs, real(2, heads, 4, 3), *gates, **named)


def delta_net(*tokens, starts=None, is_packed=False, has_state=True, decay=(), bias=(6,), **named):
    """Two heads of keys serve six of values."""
    rule = named.get("update_rule", "gated_delta")
    inputs = [real(*tokens, 2, 4), real(*tokens, 2, 4) / 2, real(*tokens, 6, 3)]
    if is_packed:
        inputs = [real(*tokens, 34) / 2, None, None]
    inputs += [
        starts and i32(starts),
        -abs(real(*tokens, 6, *decay)) if "gated" in rule else None,
        abs(real(*tokens, 6)) / 2 if "delta" in rule else None,
        real(len(starts) - 1 if starts else 2, 6, 3, 4) if has_state else None,
    ]
    if "gate_activation" in named:
        inputs += [real(6), real(*bias)]
    return microsoft("GatedDeltaNet", *inputs, outputs=2, **named)


def multimodal_rotary(x, sections, **named):
    tables = real(9, sum(sections)), real(9, sum(sections))
    positions = RANDOM.integers(0, 9, (3, 2, 5))
    return microsoft("MRotaryEmbedding", x, positions, *tables, mrope_section=sections, **named)


def sparse_attention(steps, lengths, is_packed=True, **named):
    """Four heads take two layouts of four blocks in turn."""
    batch = len(lengths)
    inputs = [real(batch, steps, 128), None, None]
    if not is_packed:
        inputs = [real(batch, steps, width) for width in (64, 32, 32)]
    in_use = np.arange(64)[:, None] < i32(lengths).reshape(-1, 1, 1, 1) - steps
    inputs += [real(batch, 2, 64, 16) * in_use for _ in "kv"]
    inputs += [i32([[0, 1, 3, 5, 8], [0, 1, 2, 5, 7]])]
    inputs += [i32([[0, 0, 1, 1, 2, 1, 2, 3], [0, 1, 0, 1, 2, 0, 3, -1]])]
    inputs += [i32([max(lengths)]), i32(lengths)]
    if named.get("do_rotary"):
        inputs += [real(64, 8), real(64, 8)]
    named |= {"num_heads": 4, "kv_num_heads": 2, "sparse_block_size": 16}
    return microsoft("SparseAttention", *inputs, outputs=3, **named)


def packed_table(packed_type, row_bytes, indices=((0, 4, -1), (5, 2, 2)), output_dtype=1):
    # Without this bit, no float among the bytes is a NaN or large.
    inputs = byte(5, row_bytes) & 0xBF, i32(indices)
    named = {"packed_type": packed_type, "K": 256, "output_dtype": output_dtype}
    return microsoft("GatherPacked", *inputs, **named)


def router(logits, *projection, **named):
    return microsoft("MoEGroupRouter", logits, real(12) / 4, *projection, **named)


def engram_gate(outputs):
    inputs = real(2, 3, 4, 5), real(2, 3, 4, 5), real(2, 3, 5), real(4, 5), real(4, 5)
    return microsoft("EngramGate", *inputs, *[real(4, 5)][: outputs - 1], outputs=outputs)


def ngrams(*optional, starts=None, dtype=np.int64, outputs=2, **named):
    """Ids are small, so that 2 ends many a text, and the multipliers make the products wrap."""

    def ids(*shape):
        return RANDOM.integers(0, 5, shape, dtype)

    tokens = [starts[-1]] if starts else [3, 9]
    sizes = np.array([7, 11, 101, 1009, 1, 65521], dtype)
    inputs = [ids(*tokens), byte(5, dtype=dtype), sizes, *([i32(starts)] if starts else [])]
    available = {
        "past": ids(3, 3),
        "offsets": sizes.cumsum(dtype=dtype),
        "eos": np.array(2, dtype),
        "segments": i32(ids(*tokens) // 4),
    }
    available |= {"past segments": i32(ids(3, 3) // 4)} if starts else {}
    inputs += [x if name in optional else None for name, x in available.items()]
    named |= {"max_ngram_size": 4, "n_head_per_ngram": 2, "pad_id": 77}
    operator = "VarlenNGramHashMapping" if starts else "NGramHashMapping"
    return microsoft(operator, *inputs, outputs=outputs, **named)


ROW_BYTES = {
    0: 1024,
    1: 512,
    2: 144,
    6: 176,
    8: 272,
    13: 176,
    14: 210,
    20: 144,
    23: 136,
    30: 512,
    42: 72,
}
STARTS = [0, 1, 12, 14]
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "k": 2}
BUILT_IN = {"gate_activation": "softplus", "beta_activation": "sigmoid", "qk_l2_norm": 1}
NODES = [
    bnb4(2, 3, quant_type=0),
    bnb4(quant_type=1),
    bnb4(4, columns=33, depth=64, block_size=64, quant_type=1),
    bnb4(3, block_size=256, quant_type=1),
    experts(2, 3, k=2),
    experts(9, k=3, activation_type="gelu", normalize_routing_weights=1),
    experts(1, has_biases=False, activation_type="silu"),
    experts(4, k=5, activation_type="identity"),
    experts(2, 3, **SWIGLU),
    experts(6, activation_alpha=1.7, activation_beta=1.0, swiglu_limit=0.8, **SWIGLU),
    changed(experts(3, k=2), x1=np.zeros((3, 5), np.float32)),
    changed(experts(3, k=2), x2=real(5, 7, 12), x4=real(5, 12, 7) / 4),
    quantized_embedding(mask=i32([[1, 1, 0], [1, 0, 0]])),
    quantized_embedding(np.int8, has_segments=False),
    causal_conv(real(2, 6, 5), real(6), real(2, 6, 2), activation="silu", state_window=0),
    causal_conv(real(1, 6, 1), dilation=2),
    causal_conv(real(1, 6, 4), taps=1),
    causal_conv(real(2, 5, 6), real(6), channels_last=1),
    causal_conv(real(2, 1, 2, 3), None, real(2, 4, 2, 3), channels_last=1, dilation=2),
    ragged_conv([0, 5, 6, 8], activation="swish"),
    ragged_conv([0, 1, 2], taps=3, dilation=2, has_bias=False),
    linear_attention(2, 2, 2),
    linear_attention(1, 2, 4, steps=1, scale=1.0),
    linear_attention(4, 1, 2, decays=4, betas=1),
    *(linear_attention(2, 2, 4, update_rule=rule) for rule in ("linear", "gated", "delta")),
    microsoft(
        "LinearAttentionGate", real(2, 3, 5) * 30, real(5), real(5), real(2, 3, 5), outputs=2
    ),
    microsoft("LinearAttentionGate", real(1, 1, 5), real(5), real(5)),
    microsoft("GatedAdd", real(2, 3, 5), real(2, 3, 5), real(2, 3, 1)),
    microsoft("GatedRMSNorm", real(2, 3, 15), real(5), real(2, 3, 15)),
    microsoft("GatedRMSNorm", real(7), real(7), real(7), activation="sigmoid", epsilon=0.5),
    delta_net(2, 5),
    delta_net(2, 1, **BUILT_IN),
    delta_net(10, is_packed=True, scale=0.7, **BUILT_IN),
    delta_net(2, 5, is_packed=True, decay=[4], gate_activation="qwen"),
    delta_net(2, 5, decay=[4], bias=[24], gate_activation="kda", gate_lower_bound=-2.0),
    delta_net(9, starts=[0, 5, 5, 6, 9], decay=[4], bias=[6, 4], **BUILT_IN),
    delta_net(4, starts=[0, 1, 4], has_state=False, gate_activation="sigmoid"),
    *(delta_net(2, 3, has_state=False, update_rule=rule) for rule in ("linear", "gated", "delta")),
    multimodal_rotary(real(2, 5, 32), [2, 3, 3], num_heads=2),
    multimodal_rotary(real(2, 3, 5, 16), [4, 3, 1], mrope_layout=1, interleaved=1, scale=0.5),
    multimodal_rotary(
        real(2, 5, 32), [0, 3, 1], mrope_layout=1, num_heads=2, rotary_embedding_dim=8
    ),
    sparse_attention(60, [60], do_rotary=1),
    sparse_attention(1, [50, 50], is_packed=False, do_rotary=1, rotary_interleaved=1),
    sparse_attention(20, [55, 55], scale=0.1),
    *(packed_table(*each) for each in ROW_BYTES.items()),
    packed_table(2, 144, 3, output_dtype=10),
    microsoft("ScaledSiLU", real(3, 5), alpha=1.7),
    microsoft("ScaledSiLU", real(5), f32(-0.3), alpha=1.7),
    microsoft("BranchwiseRMSNorm", real(2, 3, 5), real(15), epsilon=0.5),
    microsoft("BranchwiseRMSNorm", real(2, 15), real(3, 5), num_branches=3),
    microsoft("BranchwiseRMSNorm", real(15), real(5), num_branches=3),
    microsoft("BranchwiseRMSNorm", real(3, 5)),
    *(
        microsoft("HyperConnectionPreMix", real(2, 3, 5), real(2, *gates), reduction_scale=0.3)
        for gates in ([3], [3, 1], [3, 5])
    ),
    *(
        microsoft("HyperConnectionPreMix", real(2, 15), real(2, *gates), num_branches=3)
        for gates in ([3], [15], [3, 5])
    ),
    microsoft("HyperConnectionPostMix", real(2, 3, 5), real(2, 5), real(2, 3), real(2, 3, 3)),
    microsoft(
        "HyperConnectionPostMix", real(2, 4, 15), real(2, 4, 5), real(2, 4, 3, 5), num_branches=3
    ),
    router(real(2, 5, 12), top_k=3, n_group=3, topk_group=2),
    router(real(5, 12), top_k=5, n_group=6, topk_group=2, group_topk=3, router_sentinel=-50.0),
    changed(router(real(1, 12) * 0, top_k=4, n_group=4, topk_group=2), x1=f32([0] * 11 + [1])),
    router(real(5, 12), top_k=2, outputs=(0, 1, 1)),
    router(real(5, 256), real(12, 256) / 16, top_k=2, outputs=(0, 1, 1)),
    engram_gate(2),
    changed(engram_gate(1), x0=real(2, 3, 4, 5) * 0, epsilon=0.1),
    ngrams(),
    ngrams("past", "offsets", "eos", dtype=np.int32),
    ngrams("past", "eos", reset_on_eos=1),
    ngrams("past", "segments", reset_on_eos=1),
    ngrams("eos", "segments"),
    ngrams("past", "eos", "segments", reset_on_eos=1),
    ngrams(starts=STARTS, dtype=np.int32),
    ngrams("past", "offsets", "eos", "segments", starts=STARTS, outputs=3, reset_on_eos=1),
    ngrams("past", "segments", "past segments", starts=STARTS, outputs=3),
]
COMPARED = {f"{node.domain}.{node.type}" for node in NODES}
FIRST = {node.type: node for node in reversed(NODES)}


def run_onnxruntime(node):
    if node.type != "SparseAttention":
        return node.run(engine=onnxruntime)
    # It runs only with the cache in place.
    session = onnxruntime.InferenceSession(node.model("static"))
    binding = session.io_binding()
    values = {k: onnxruntime.OrtValue.ortvalue_from_numpy(x.copy()) for k, x in node.feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    binding.bind_output("y0")
    binding.bind_ortvalue_output("y1", values["x3"])
    binding.bind_ortvalue_output("y2", values["x4"])
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu()


def assert_close(actual, expected, tolerance=2e-5, note=""):
    for ours, theirs in zip(actual, expected, strict=True):
        tolerated = tolerance if theirs.dtype.kind == "f" else 0
        np.testing.assert_allclose(ours, theirs, tolerated, tolerated, err_msg=note, strict=True)


@pytest.mark.parametrize("node", NODES, ids=lambda node: node.type)
def test_agrees_with_onnx_runtime(node):
    expected = run_onnxruntime(node)
    for form in FORMS:
        assert_close(node.run(form), expected, note=form)


@pytest.mark.parametrize(
    ("operator", "halves"),
    [
        ("MatMulBnb4", "02"),
        ("MoE", "012345"),
        ("CausalConvWithState", "0123"),
        ("VarlenCausalConvWithState", "0134"),
        ("LinearAttention", "012345"),
        ("LinearAttentionGate", "03"),
        ("GatedAdd", "012"),
        ("GatedRMSNorm", "012"),
        ("GatedDeltaNet", "012"),
        ("MRotaryEmbedding", "023"),
        ("ScaledSiLU", "0"),
        ("BranchwiseRMSNorm", "0"),
        ("HyperConnectionPreMix", "0"),
        ("HyperConnectionPostMix", "0123"),
        ("MoEGroupRouter", "0"),
        ("EngramGate", "012345"),
    ],
)
def test_float16(operator, halves):
    node = FIRST[operator]
    node = changed(node, **{f"x{i}": node.feeds[f"x{i}"].astype(np.float16) for i in halves})
    assert_close(node.run(), run_onnxruntime(node), 4e-3)


@pytest.mark.parametrize("quant_type", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_a_model_from_the_bnb4_quantiser(quant_type):
    node = Node("MatMul", real(2, 3, 75), real(75, 21))
    quantizer = MatMulBnb4Quantizer(onnx.load_from_string(node.model("weights")), quant_type, 32)
    quantizer.process()
    assert [each.op_type for each in quantizer.model.model.graph.node] == ["MatMulBnb4"]
    model, feeds = quantizer.model.model.SerializeToString(), {"x0": node.feeds["x0"]}
    assert_close(*(e.InferenceSession(model).run(None, feeds) for e in (ferrule, onnxruntime)))


def test_experts_with_a_third_layer():
    """ONNX Runtime refuses it on the CPU, but takes the same weights in one layer."""
    fused = experts(6, **SWIGLU)
    x, router, first, bias, *second = fused.feeds.values()
    gate, linear = ([first[:, i::2].copy(), bias[:, i::2].copy()] for i in (0, 1))
    for activation in ("swiglu", "silu"):
        node = microsoft("MoE", x, router, *gate, *second, *linear, k=2, activation_type=activation)
        assert_close(node.run(), run_onnxruntime(fused))


def test_bnb4_without_a_transpose():
    """ONNX Runtime's result is noise, so it only gives the weights."""
    node = bnb4(3, quant_type=1, transB=0)
    weights = run_onnxruntime(changed(node, x0=np.eye(27, dtype=np.float32), transB=1))[0]
    assert_close(node.run(), [node.feeds["x0"] @ weights.T])


@pytest.mark.parametrize(("steps", "lengths"), [(40, [40, 21]), (1, [64, 18])])
def test_sparse_attention_over_several_lengths(steps, lengths):
    """ONNX Runtime gets the shorter sequence wrong in a batch, so it runs each alone."""
    node = sparse_attention(steps, lengths, do_rotary=1)
    y = node.run()[0]
    for i, length in enumerate(lengths):
        alone = {name: node.feeds[name][[i]] for name in ("x3", "x4", "x8")}
        alone |= {"x0": node.feeds["x0"][[i], :length], "x7": i32([length])}
        assert_close([y[[i], :length]], run_onnxruntime(changed(node, **alone))[:1])


def test_a_session_follows_changing_lengths():
    session = ferrule.InferenceSession(delta_net(9, starts=[0, 9]).model("dynamic"))
    for starts in ([0, 4, 9], [0, 8, 9], [0, 1, 2, 3]):
        node = delta_net(starts[-1], starts=starts)
        assert_close(session.run(None, node.feeds), run_onnxruntime(node))


@pytest.mark.parametrize("node", [delta_net(2, 0), linear_attention(1, 1, 2, steps=0)])
def test_no_tokens_leave_the_state(node):
    y, state = node.run("dynamic")
    assert y.size == 0
    assert (state == node.feeds["x6" if node.type == "GatedDeltaNet" else "x3"]).all()


@pytest.mark.parametrize(
    ("operator", "parts", "message"),
    [
        ("MatMulBnb4", {"quant_type": 2}, "0 for FP4 or 1 for NF4"),
        ("MatMulBnb4", {"x1": byte(67)}, "B: expected 68 elements"),
        ("MatMulBnb4", {"N": 2**31 - 1, "K": 2**31 - 1}, "B: expected"),
        ("MatMulBnb4", {"x2": real(8)}, "absmax: expected 9 elements"),
        ("MoE", {"use_sparse_mixer": 1}, "use_sparse_mixer"),
        ("MoE", {"k": 6}, "6"),
        ("MoE", {"x2": real(5, 14, 6)}, "fc1_experts_weights"),
        ("QEmbedLayerNormalization", {"x0": i32([[1, 5, 2], [0, 3, 3]])}, "out of range"),
        ("CausalConvWithState", {"state_window": 2}, "state_window"),
        ("CausalConvWithState", {"ndim": 2}, "ndim"),
        ("VarlenCausalConvWithState", {"x2": i32([0, 6, 5, 8])}, "rise from 0 to the 8 tokens"),
        ("VarlenCausalConvWithState", {"x2": i32([0, 5, 6, 9])}, "rise from 0 to the 8 tokens"),
        ("VarlenCausalConvWithState", {"x2": i32([])}, "are empty"),
        ("LinearAttention", {"x1": real(2, 5, 12)}, "3 heads cannot serve 2"),
        ("GatedDeltaNet", {"gate_activation": "softplus"}, "input 7 is missing"),
        ("GatedDeltaNet", {"x6": real(2, 6, 4, 3)}, "initial_state"),
        ("GatedDeltaNet", {"update_rule": "delta"}, "takes no decay"),
        ("MRotaryEmbedding", {"mrope_section": [2, 3, 4]}, "a sum of 8"),
        ("MRotaryEmbedding", {"x1": np.full((3, 2, 5), 9)}, "out of range"),
        ("SparseAttention", {"x5": i32([[0, 1, 3, 5, 9]] * 2)}, "block_row_indices"),
        ("SparseAttention", {"x6": np.full((2, 8), 4, np.int32)}, "block_col_indices"),
        ("SparseAttention", {"sparse_block_size": 8}, "outside the layout"),
        ("GatherPacked", {"packed_type": 16}, "packed_type"),
        ("GatherPacked", {"packed_type": 2}, "rows of 144 bytes"),
        ("HyperConnectionPreMix", {"x1": real(2, 3, 4)}, "pre_mix"),
        ("MoEGroupRouter", {"topk_group": 4}, "4"),
        ("NGramHashMapping", {"max_ngram_size": 10**9}, "at most 64"),
        ("NGramHashMapping", {"x1": np.int64([1, 3, 5])}, "multipliers"),
        ("NGramHashMapping", {"x2": np.int64([7, 7, 0, 7, 7, 7])}, "vocab_sizes"),
        ("VarlenNGramHashMapping", {"state_update_capacity": 1}, "state_update_capacity"),
    ],
)
def test_bad_input_is_named(operator, parts, message):
    with pytest.raises(REFUSALS, match=message):
        changed(FIRST[operator], **parts).run("weights")


@pytest.mark.parametrize("node", NODES, ids=lambda node: node.type)
def test_misshapen_inputs_are_refused_by_name_or_run(node):
    assert_misshapen_inputs_are_refused_by_name_or_run(node, 25)
