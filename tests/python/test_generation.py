"""The operators of `com.microsoft` that generate text, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import ferrule
from bench.operator_cases.generation import FEATURES, Networks, Subgraph, cache_shape
from bench.operator_cases.graphs import given, op
from single_node import (
    MICROSOFT,
    Node,
    assert_misshapen_inputs_are_refused_by_name_or_run,
    i32,
    i64,
    real,
)
from test_gpu import script

BEAM_INPUTS = [
    "input_ids",
    "max_length",
    "min_length",
    "num_beams",
    "num_return_sequences",
    "length_penalty",
    "repetition_penalty",
    "vocab_mask",
    "prefix_vocab_mask",
    "attention_mask",
    "decoder_input_ids",
    "logits_processor",
    "cross_qk_layer_head",
    "extra_decoding_ids",
    "temperature",
]
SAMPLING_INPUTS = [
    "input_ids",
    "max_length",
    "min_length",
    "repetition_penalty",
    "vocab_mask",
    "prefix_vocab_mask",
    "attention_mask",
    "presence_mask",
    "seed",
]
INPUTS = {
    "BeamSearch": BEAM_INPUTS,
    "WhisperBeamSearch": BEAM_INPUTS,
    "GreedySearch": SAMPLING_INPUTS,
    "Sampling": SAMPLING_INPUTS,
}
OTHERS = ["BifurcationDetector", "DecoderMaskedMultiHeadAttention", "NGramRepeatBlock"]
COMPARED = {f"{MICROSOFT}.{operator}" for operator in [*INPUTS, *OTHERS]}

VOCABULARY = 23
TEXT = Networks(VOCABULARY)
GPT, T5 = TEXT.gpt(), TEXT.t5()
PROMPTS = np.int32([[5, 9, 3, 7], [0, 0, 11, 4], [0, 8, 0, 8], [20, 2, 2, 17]])
BEAM_REQUEST = {"input_ids": PROMPTS, "max_length": 12, "num_beams": 3, "num_return_sequences": 2}
BEAM_REQUEST |= {"min_length": 0, "length_penalty": 1.0, "repetition_penalty": 1.0}

SPEECH = Networks(100, end=20, eagerness=3.0)
WHISPER = SPEECH.whisper() | {
    "translate_token_id": 22,
    "transcribe_token_id": 23,
    "start_of_lm_token_id": 24,
    "no_timestamps_token_id": 25,
    "beginning_timestamp_token_id": 26,
}
SOUNDS = np.random.default_rng(0).standard_normal((3, FEATURES, 7), np.float32)


def feeds_of(**inputs):
    """Python's numbers become lists of one, in 32 bits."""
    types = {int: np.int32, float: np.float32}
    return {k: np.array([x], types[type(x)]) if type(x) in types else x for k, x in inputs.items()}


def model_of(operator, attributes, feeds, outputs=1):
    names = [name if name in feeds else "" for name in INPUTS[operator]]
    while not names[-1]:
        names.pop()
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(operator, names, results, domain="com.microsoft", **attributes)
    inputs = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim)
        for k, x in feeds.items()
    ]
    graph = helper.make_graph([node], "g", inputs, [onnx.ValueInfoProto(name=y) for y in results])
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def load(model, **options):
    return ferrule.InferenceSession(model.SerializeToString(), ferrule.SessionOptions(**options))


def load_peer(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def generate(operator, attributes, outputs=1, loader=load, **inputs):
    feeds = feeds_of(**inputs)
    return loader(model_of(operator, attributes, feeds, outputs)).run(None, feeds)


def assert_same(ours, theirs):
    np.testing.assert_array_equal(ours[0], theirs[0], strict=True)
    for got, want in zip(ours[1:], theirs[1:], strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)


def random_request(rng, batch, vocabulary, has_beams=True):
    def sometimes(value, otherwise):
        return value if rng.random() < 0.6 else otherwise

    def mask(*shape):
        return (rng.random(shape) < sometimes(0.8, 1)).astype(np.int32)

    beams = int(rng.integers(1, 6))
    for_beams = {
        "num_beams": beams,
        "num_return_sequences": int(rng.integers(1, beams + 1)),
        "length_penalty": sometimes(rng.uniform(-0.5, 2), 1.0),
    }
    return (for_beams if has_beams else {}) | {
        "max_length": int(rng.integers(8, 20)),
        "min_length": int(sometimes(rng.integers(8), 0)),
        "repetition_penalty": sometimes(rng.uniform(0.7, 2), 1.0),
        "vocab_mask": mask(vocabulary),
        "prefix_vocab_mask": mask(batch, vocabulary),
    }


def prompt_by_prompt(session, feeds):
    """In a batch, ONNX Runtime ends a prompt's search by the scores of its neighbours."""
    rows = [
        session.run(None, {name: x[[row]] if x.ndim > 1 else x for name, x in feeds.items()})
        for row in range(len(feeds["input_ids"]))
    ]
    return [np.concatenate(parts) for parts in zip(*rows, strict=True)]


def compare_on(requests, operator, attributes, outputs):
    """Returns the sequences of each request."""
    all_feeds = [feeds_of(**request) for request in requests]
    model = model_of(operator, attributes, all_feeds[0], outputs)
    ours, theirs = load(model), load_peer(model)
    sequences = []
    for feeds in all_feeds:
        results = ours.run(None, feeds)
        may_mix = operator == "BeamSearch" and outputs < 3 and not attributes.get("early_stopping")
        expected = prompt_by_prompt(theirs, feeds) if may_mix else theirs.run(None, feeds)
        if operator == "GreedySearch":  # ONNX Runtime writes nothing once every row has ended.
            ended = np.all(expected[0] == 0, axis=0) & np.all(results[0][:, -1] == 0)
            expected[0][:, np.cumsum(ended) > 0] = 0
        assert_same(results, expected)
        sequences.append(results[0])
    return sequences


def assert_some_end_early(sequences):
    ended = np.concatenate([each[..., -1].ravel() == 0 for each in sequences])
    assert ended.any() and not ended.all()


TEXT_MODELS = {
    "gpt": GPT,
    "gpt with init_decoder": TEXT.gpt(has_init_decoder=True),
    "t5": T5,
    "t5 that starts in its encoder": TEXT.t5(is_bare=False),
    "t5 with hidden states": TEXT.t5(is_bare=False, extras=["encoder_hidden_states"]),
    "t5 with the encoder's tokens": TEXT.t5(is_bare=False, extras=["encoder_input_ids"]),
    "t5 that takes whole sequences": TEXT.t5(is_bare=False, length="new"),
}


@pytest.mark.parametrize("family", TEXT_MODELS)
@pytest.mark.parametrize(("early_stopping", "ngram"), [(0, 0), (0, 3), (1, 2), (1, 1)])
def test_beam_search_agrees_with_onnx_runtime(family, early_stopping, ngram):
    rng = np.random.default_rng(ngram)
    settings = {"early_stopping": early_stopping, "no_repeat_ngram_size": ngram}
    requests = [random_request(rng, 4, VOCABULARY) | {"input_ids": PROMPTS} for _ in range(12)]
    sequences = compare_on(requests, "BeamSearch", TEXT_MODELS[family] | settings, 2)
    if ngram != 1:
        assert_some_end_early(sequences)


@pytest.mark.parametrize("attributes", [GPT, T5], ids=["gpt", "t5"])
def test_a_given_attention_mask_is_used(attributes):
    masks = [np.ones_like(PROMPTS), np.int32([[0, 1, 0, 1]] * 4)]
    requests = [BEAM_REQUEST | {"attention_mask": mask} for mask in masks]
    assert not np.array_equal(*compare_on(requests, "BeamSearch", attributes, 2))


@pytest.mark.parametrize(
    ("attributes", "source"),
    [
        (GPT, PROMPTS),
        (T5, PROMPTS),
        (SPEECH.whisper(), SOUNDS),
    ],
    ids=["gpt", "t5", "whisper"],
)
def test_the_scores_of_every_step_agree_with_onnx_runtime(attributes, source):
    request = BEAM_REQUEST | {"input_ids": source, "max_length": 9, "min_length": 8}
    compare_on([request], "BeamSearch", attributes, 3)


@pytest.mark.parametrize("timestamps", [0, 1])
@pytest.mark.parametrize("prompt", [None, [21, 23], [21, 22, 26], [21, 27, 4, 30, 30]])
def test_whisper_agrees_with_onnx_runtime(prompt, timestamps):
    rng = np.random.default_rng(timestamps)
    fixed = {"input_ids": SOUNDS, "logits_processor": timestamps}
    if prompt:
        fixed["decoder_input_ids"] = np.int32([prompt] * 3)
    requests = [
        random_request(rng, 3, 100) | fixed | {"temperature": temperature}
        for temperature in [1.0, 0.5, 1.7, 0.0] * 4
    ]
    compare_on(requests, "WhisperBeamSearch", WHISPER | {"early_stopping": 1}, 2)


@pytest.mark.parametrize("has_init_decoder", [False, True])
@pytest.mark.parametrize("ngram", [0, 2])
def test_greedy_search_agrees_with_onnx_runtime(has_init_decoder, ngram):
    rng = np.random.default_rng(ngram)
    attributes = TEXT.gpt(has_init_decoder) | {"no_repeat_ngram_size": ngram}
    requests = [
        random_request(rng, 4, VOCABULARY, has_beams=False) | {"input_ids": PROMPTS}
        for _ in range(20)
    ]
    assert_some_end_early(compare_on(requests, "GreedySearch", attributes, 1))


def constant_decoder(logits):
    """Its logits are always the same."""
    body = Subgraph("decoder")
    tokens = body.takes("input_ids", ["rows", "new"], "int32")
    body.takes("position_ids", ["rows", "new"], "int32")
    body.takes("attention_mask", ["rows", "total"], "int32")
    past = body.takes("past_0", [2, *cache_shape("past")])
    zeros = op.Unsqueeze(op.Cast(tokens, to=onnx.TensorProto.FLOAT) * 0.0, [2])
    body.gives("logits", ["rows", "new", len(logits)], zeros + given(logits).fixed())
    body.gives("present_0", [2, *cache_shape("past")], past)
    return {"decoder": body.proto(), "eos_token_id": len(logits) - 1, "pad_token_id": 0}


CHANCES = np.array([0.15, 0.4, 0.05, 0.3, 0.1, 1e-12])
DIE = constant_decoder(np.log(CHANCES))


@pytest.mark.parametrize("loader", [load, load_peer])
@pytest.mark.parametrize(
    ("attributes", "weights"),
    [
        ({"top_p": 1.0}, CHANCES),
        ({"top_p": 1.0, "temperature": 0.5}, CHANCES**2),
        ({"top_p": 0.8}, CHANCES * (CHANCES > 0.12)),
        ({"top_p": 0.6, "custom": 1}, CHANCES * (CHANCES > 0.2)),
        ({"top_p": 0.3}, CHANCES > 0.35),
        ({"top_p": 0.3, "min_tokens_to_keep": 4}, CHANCES * (CHANCES > 0.07)),
        ({"top_p": 0.3, "filter_value": float(np.log(0.1))}, np.where(CHANCES > 0.35, 0.4, 0.1)),
    ],
)
def test_sampling_has_the_distribution_of_onnx_runtime(attributes, weights, loader):
    draws = 8000
    request = {"input_ids": np.int32([[1]]), "max_length": 1001}
    attributes = DIE | attributes | {"eos_token_id": 5, "pad_token_id": 5}
    if "filter_value" in attributes:  # It brings the end back, so each row draws only once.
        request = {"input_ids": np.ones((draws, 1), np.int32), "max_length": 2}
    feeds = feeds_of(**request, seed=0)
    session = loader(model_of("Sampling", attributes, feeds))
    runs = range(1 if "filter_value" in attributes else 8)
    tokens = [session.run(None, feeds | feeds_of(seed=seed + 7))[0][:, 1:] for seed in runs]
    counts = np.bincount(np.ravel(tokens), minlength=6)
    expected = draws * weights / weights.sum()
    assert np.all(np.abs(counts - expected) <= 4.5 * np.sqrt(expected))


def test_sampling_of_the_best_token_is_a_greedy_search():
    request = random_request(np.random.default_rng(1), 4, VOCABULARY, has_beams=False)
    assert_same(
        generate("Sampling", GPT | {"top_p": 1e-6}, input_ids=PROMPTS, **request),
        generate("GreedySearch", GPT, input_ids=PROMPTS, **request),
    )


def test_each_row_has_its_own_presence_penalty():
    attributes = DIE | {"top_p": 0.01, "presence_penalty": 2.0, "custom": 1}
    present = np.int32([[0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 0], [0, 1, 0, 1, 0, 0]])
    prompts = np.ones((3, 1), np.int32)
    (tokens,) = generate(
        "Sampling", attributes, input_ids=prompts, max_length=2, presence_mask=present
    )
    assert tokens[:, 1].tolist() == [1, 3, 0]


def test_a_seed_repeats_the_samples():
    request = feeds_of(input_ids=np.ones((2, 1), np.int32), max_length=30)
    attributes = DIE | {"top_p": 1.0}

    def runs(feeds, **options):
        session = load(model_of("Sampling", attributes, feeds), **options)
        return [session.run(None, feeds)[0].tolist() for _ in range(2)]

    first, second = runs(request | feeds_of(seed=3))
    assert first == second != runs(request | feeds_of(seed=4))[0]
    assert first[0] != first[1]
    first, second = runs(request, seed=3)
    assert first != second
    assert [first, second] == runs(request, seed=3) != runs(request, seed=4)


def test_threads_change_no_bit():
    wide = Networks(6000).gpt()
    for operator, attributes, request, outputs in [
        ("BeamSearch", wide, BEAM_REQUEST, 3),
        ("Sampling", wide | {"top_p": 0.9}, {"input_ids": PROMPTS, "max_length": 9, "seed": 1}, 1),
    ]:
        feeds = feeds_of(**request)
        model = model_of(operator, attributes, feeds, outputs)
        one, three = (load(model, intra_op_num_threads=n).run(None, feeds) for n in (1, 3))
        assert [y.tobytes() for y in one] == [y.tobytes() for y in three]


def test_a_plan_and_a_gpu_generate_what_the_cpu_does():
    lines = script("""
        from test_generation import *
        feeds = feeds_of(**BEAM_REQUEST)
        for attributes in (TEXT.gpt(has_init_decoder=True), TEXT.t5(is_bare=False)):
            model = model_of("BeamSearch", attributes, feeds, 2)
            expected = load(model).run(None, feeds)
            data = model.SerializeToString()
            for source, device in ((ferrule.Plan.build(data), "cpu"), (data, "vulkan")):
                session = ferrule.InferenceSession(source, device=device)
                assert_same(session.run(None, feeds), expected)
                print("same")
    """)
    assert lines.count("same") == 4


def test_bodies_read_weights_and_inputs_from_around_them():
    feeds = feeds_of(**BEAM_REQUEST)
    model = model_of("BeamSearch", T5, feeds, 2)
    expected = load(model).run(None, feeds)
    for body in (each.g for each in model.graph.node[0].attribute if each.HasField("g")):
        table, *others = body.initializer
        feeds[table.name] = numpy_helper.to_array(table)
        model.graph.input.append(helper.make_tensor_value_info(table.name, 1, table.dims))
        model.graph.initializer.extend(others)
        body.ClearField("initializer")
    assert_same(load(model).run(None, feeds), expected)


def test_logits_beyond_vocab_size_do_not_count():
    padded = constant_decoder([*np.log(CHANCES), 9, 9]) | {"eos_token_id": 5, "vocab_size": 6}
    request = BEAM_REQUEST | {"input_ids": np.int32([[1]]), "max_length": 3}
    assert_same(
        generate("BeamSearch", padded, 3, **request), generate("BeamSearch", DIE, 3, **request)
    )


def test_a_huge_vocab_size_is_refused_before_it_takes_memory():
    with pytest.raises(ferrule.InvalidArgument, match="expected logits for 2147483647 tokens"):
        generate("BeamSearch", GPT | {"vocab_size": 2**31 - 1}, **BEAM_REQUEST)


@pytest.mark.parametrize("operator", ["BeamSearch", "GreedySearch"])
def test_a_model_may_have_no_tokens_for_the_end_and_for_padding(operator):
    attributes = GPT | {"eos_token_id": -1, "pad_token_id": -1}
    request = {name: x for name, x in BEAM_REQUEST.items() if name in INPUTS[operator]}
    assert_same(*(generate(operator, attributes, 1, f, **request) for f in (load, load_peer)))


def test_a_decoder_in_float16_gives_scores_in_float16():
    halves = onnx.GraphProto()
    halves.CopyFrom(DIE["decoder"])
    for info in (halves.input[3], *halves.output):
        info.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    (last,) = (node for node in halves.node if node.output == ["logits"])
    last.CopyFrom(helper.make_node("Cast", last.input, last.output, to=onnx.TensorProto.FLOAT16))
    request = BEAM_REQUEST | {"max_length": 5, "length_penalty": np.float16([1])}
    tokens, scores = generate("BeamSearch", DIE | {"decoder": halves}, 2, **request)
    assert tokens[..., -1].tolist() == [[1, 3]] * 4
    expected = np.float16([np.log([0.4, 0.3]) / 5] * 4)
    np.testing.assert_allclose(scores, expected, rtol=2e-3, strict=True)


def test_an_encoder_may_give_the_only_token():
    attributes, request = TEXT.t5(is_bare=False), BEAM_REQUEST | {"max_length": 2, "num_beams": 2}
    tokens, _, scores = generate("BeamSearch", attributes, 3, **request | {"min_length": 2})
    np.testing.assert_array_equal(tokens[..., 1], np.argsort(-scores[0, :, 0])[:, :2])


def test_generation_stops_at_the_timeout_or_the_memory_limit():
    feeds = feeds_of(**BEAM_REQUEST | {"max_length": 60000, "min_length": 60000})
    model = model_of("BeamSearch", T5, feeds)
    with pytest.raises(ferrule.TimedOut):
        load(model).run(None, feeds, timeout=0.02)
    session = load(model, memory_limit=1_000_000)
    for length in (60000, 5000):  # The sequences are too large, and then the caches.
        with pytest.raises(ferrule.OutOfMemory):
            session.run(None, feeds | feeds_of(max_length=length))
    assert session.run(None, feeds | feeds_of(max_length=5))[0].shape == (4, 2, 5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"input_ids": PROMPTS[0]}, "input_ids"),
        ({"input_ids": PROMPTS[:0]}, "input_ids: expected some elements"),
        ({"input_ids": PROMPTS[:, :0]}, "input_ids: expected some elements"),
        ({"input_ids": PROMPTS + 100}, "Gather"),
        ({"max_length": 4}, "max_length: expected more than the 4 tokens"),
        ({"max_length": 2**31 - 1}, "max_length: expected 1 to 65536"),
        ({"max_length": np.int32([])}, "max_length: expected one element"),
        ({"num_beams": 0}, "num_beams: expected 1 to 128"),
        ({"num_return_sequences": 4}, "num_return_sequences: expected 1 to 3"),
        ({"repetition_penalty": 0.0}, "repetition_penalty"),
        ({"length_penalty": float("nan")}, "length_penalty"),
        ({"vocab_mask": np.ones(5, np.int32)}, "vocab_mask"),
        ({"prefix_vocab_mask": np.ones((3, VOCABULARY), np.int32)}, "prefix_vocab_mask"),
        ({"attention_mask": PROMPTS[:, 1:].copy()}, "attention_mask"),
        ({"logits_processor": 1}, "logits_processor"),
    ],
)
def test_a_bad_request_is_refused_by_name(change, message):
    with pytest.raises(ferrule.InvalidArgument, match=message):
        generate("BeamSearch", GPT, **BEAM_REQUEST | change)


@pytest.mark.parametrize(
    ("attributes", "change", "message"),
    [
        (WHISPER, {"input_ids": SOUNDS[:, 1:].copy()}, "encoder_input_ids"),
        (WHISPER, {"input_ids": SOUNDS * np.nan}, "NaN"),
        (WHISPER, {"decoder_input_ids": np.ones((2, 1), np.int32)}, "decoder_input_ids"),
        (WHISPER, {"decoder_input_ids": np.ones((3, 0), np.int32)}, "decoder_input_ids"),
        (WHISPER, {"temperature": -1.0}, "temperature"),
        (WHISPER | {"vocab_size": 101}, {}, "logits for 101 tokens"),
        (SPEECH.whisper(), {"logits_processor": 1}, "beginning_timestamp_token_id"),
    ],
)
def test_a_bad_request_to_whisper_is_refused_by_name(attributes, change, message):
    with pytest.raises(ferrule.InvalidArgument, match=message):
        generate("WhisperBeamSearch", attributes, **BEAM_REQUEST | {"input_ids": SOUNDS} | change)


def with_input(attributes, name):
    decoder = onnx.GraphProto()
    decoder.CopyFrom(attributes["decoder"])
    decoder.input.append(helper.make_tensor_value_info(name, onnx.TensorProto.INT32, [1]))
    return attributes | {"decoder": decoder}


@pytest.mark.parametrize(
    ("operator", "attributes", "inputs", "outputs", "message"),
    [
        ("BeamSearch", with_input(GPT, "past_sequence_length"), {}, 1, "shared between past"),
        ("BeamSearch", with_input(T5, "other"), {}, 1, "nothing for the input"),
        ("BeamSearch", GPT | {"model_type": 1}, {}, 1, '"encoder" is missing'),
        ("BeamSearch", T5 | {"model_type": 0}, {}, 1, '"encoder" does not go'),
        ("BeamSearch", T5 | {"encoder": T5["decoder"]}, {}, 1, "expected 2 or 3 inputs"),
        ("BeamSearch", T5 | {"decoder": T5["encoder"]}, {}, 1, "two inputs for each"),
        ("BeamSearch", T5 | {"decoder_start_token_id": -1}, {}, 1, "decoder_start_token_id"),
        ("BeamSearch", T5, {"decoder_input_ids": PROMPTS}, 1, "only for Whisper"),
        ("BeamSearch", GPT, {"input_ids": np.int64(PROMPTS)}, 1, "input_ids: expected int32"),
        ("BeamSearch", GPT, {}, 4, "at most 3 outputs"),
        ("GreedySearch", T5, {}, 1, "model_type"),
        ("Sampling", GPT, {}, 2, "filtered_logits"),
        ("WhisperBeamSearch", WHISPER, {"input_ids": SOUNDS}, 4, "cross_qk"),
        ("WhisperBeamSearch", WHISPER, {"input_ids": SOUNDS}, 5, "non_speech_probs"),
        (
            "WhisperBeamSearch",
            WHISPER,
            {"input_ids": SOUNDS, "extra_decoding_ids": PROMPTS},
            1,
            "extra_decoding_ids",
        ),
    ],
)
def test_a_node_that_cannot_run_is_refused_at_load(operator, attributes, inputs, outputs, message):
    feeds = feeds_of(**{"input_ids": PROMPTS, "max_length": 9} | inputs)
    with pytest.raises(ferrule.Error, match=message):
        load(model_of(operator, attributes, feeds, outputs))


def masked_attention(*inputs, outputs=(1, 1, 1), **attributes):
    operator = f"{MICROSOFT}.DecoderMaskedMultiHeadAttention"
    return Node(operator, *inputs, outputs=outputs, num_heads=2, **attributes)


def cached_attention(mask=None, bias=None, past=3, beams=(None, None), offsets=None, **more):
    operands = [real(4, 1, 8) for _ in range(3)]
    caches = [real(4, 2, 6, 4) for _ in range(2)]
    inputs = [*operands, mask, bias, *caches, i32([past]), *beams, offsets]
    return masked_attention(*inputs, past_present_share_buffer=1, **more)


def bifurcation(source, tokens, start, predicted=None, **attributes):
    inputs = [i64(source), i64(tokens), i64(start), predicted and i64(predicted)]
    return Node(f"{MICROSOFT}.BifurcationDetector", *inputs, outputs=(1, 1), **attributes)


def ngram_block(tokens, size):
    return Node(f"{MICROSOFT}.NGramRepeatBlock", i64(tokens), real(len(tokens), 5), ngram_size=size)


KEY_MASK = i32([[1, 1, 1, 1], [0, 1, 1, 1], [0, 0, 1, 1], [1, 0, 1, 1]])
TWO_BEAMS = (i32([2]), i32(np.random.default_rng(0).integers(2, size=(2, 2, 6))))
CROSS = [real(4, 1, 8), real(4, 2, 4, 4), real(4, 2, 4, 4)]
WITH_SCORES = {"outputs": (1, 1, 1, 1), "output_qk": 1}
NODES = [
    masked_attention(*CROSS, outputs=(1,)),
    masked_attention(*CROSS, KEY_MASK, *[None] * 6, real(24), outputs=(1,), scale=0.3),
    masked_attention(*CROSS, outputs=(1, 0, 0, 1), output_qk=1),
    cached_attention(),
    cached_attention(past=0),
    cached_attention(past=5, offsets=real(24)),
    cached_attention(KEY_MASK, real(4, 2, 1, 4), mask_filter_value=-3.0),
    cached_attention(beams=TWO_BEAMS, **WITH_SCORES),
    cached_attention(KEY_MASK, real(1, 2, 1, 4), beams=TWO_BEAMS, **WITH_SCORES),
    *(ngram_block([[1, 2, 1, 3, 1, 2], [4, 4, 4, 4, 4, 4]], size) for size in (1, 2, 3, 6, 7, 9)),
    bifurcation([1, 5, 3, 4], [2], 0, [1, 5, 3, 4, 9]),
    bifurcation([1, 5, 3, 4, 7], [2, 1], [1], [5, 3, 8, 7, 9]),
    bifurcation([1, 5, 3], [2], 3, [5]),
    bifurcation([1, 5, 3, 6, 5, 8], [1, 5], 0),
    bifurcation([1, 5, 3, 6, 5, 8], [1, 5], 0, max_ngram_size=1),
    bifurcation([1, 5, 3, 5], [5], 0),
    bifurcation([1, 5, 3, 5], [3, 5], 0, min_ngram_size=2),
]


def type_of(node):
    return node.type


@pytest.mark.parametrize("form", ["static", "dynamic", "weights"])
@pytest.mark.parametrize("node", NODES, ids=type_of)
def test_a_single_node_agrees_with_onnx_runtime(node, form):
    model = onnx.load_from_string(node.model("static"))
    if "output_qk" in node.attributes:  # ONNX Runtime cannot infer that output's type.
        model.graph.output[-1].type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for got, want in zip(node.run(form), load_peer(model).run(None, node.feeds), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-5, strict=True)


@pytest.mark.parametrize("node", [NODES[1], NODES[8], NODES[10], NODES[16]], ids=type_of)
def test_misshapen_inputs_are_refused_by_name_or_run(node):
    assert_misshapen_inputs_are_refused_by_name_or_run(node, 60)


def test_each_beam_has_its_own_attention_bias():
    """With beams, ONNX Runtime reads the wrong rows of it. So it runs without them here."""
    node = cached_attention(bias=real(4, 2, 1, 4))
    inputs = [node.feeds.get(name) for name in node.names]
    inputs[8:10] = [i32([2]), i32([[[0] * 6, [1] * 6]] * 2)]
    got = masked_attention(*inputs, past_present_share_buffer=1).run()[0]
    np.testing.assert_allclose(got, node.run("static", onnxruntime)[0], rtol=1e-4, atol=2e-5)


def test_queries_keys_and_values_may_come_packed():
    node = cached_attention(offsets=real(24))
    inputs = [node.feeds.get(name) for name in node.names]
    inputs[:3] = [np.concatenate(inputs[:3], axis=-1), None, None]
    packed = masked_attention(*inputs, past_present_share_buffer=1)
    for got, want in zip(packed.run(), node.run(), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    "node",
    [
        cached_attention(past=6),
        cached_attention(past=-1),
        cached_attention(beams=(TWO_BEAMS[0], TWO_BEAMS[1] + 1)),
        cached_attention(beams=(TWO_BEAMS[0], TWO_BEAMS[1] - 1)),
        ngram_block([[5]], 1),
        ngram_block([[-1]], 1),
        bifurcation([1, 2], [2], 3, [1]),
        bifurcation([1, 2], [2], 0, [1, 2]),
    ],
    ids=type_of,
)
def test_an_index_out_of_range_is_refused(node):
    with pytest.raises(ferrule.InvalidArgument, match='node "only"'):
        node.run()
