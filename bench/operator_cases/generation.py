"""ONNX Runtime's operators that generate text, around small networks with random weights."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import helper

from bench.operator_cases.case import Case
from bench.operator_cases.graphs import (
    Builder,
    Value,
    below,
    element,
    given,
    microsoft,
    op,
    real,
)

HEADS, HEAD_SIZE, LAYERS, POSITIONS, FEATURES = 2, 4, 2, 64, 5
WIDTH = HEADS * HEAD_SIZE
HALVES = ("key", "value")

Sizes = Sequence[int | str]


class Subgraph:
    """A body whose inputs and outputs have names and shapes, as ONNX Runtime demands."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.builder = Builder()
        self.builder.fresh = (f"{name}_{number}" for number in itertools.count())
        self.nodes: list[onnx.NodeProto] = []
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []

    def takes(self, name: str, shape: Sizes, dtype: str = "float32") -> Value:
        value = Value()
        self.builder.names[value] = [name]
        self.inputs.append(helper.make_tensor_value_info(name, element(dtype), shape))
        return value

    def gives(self, name: str, shape: Sizes, value: Value) -> None:
        source = self.builder.name(value, self.nodes)
        self.nodes.append(helper.make_node("Identity", [source], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, element("float32"), shape))

    def proto(self) -> onnx.GraphProto:
        weights = self.builder.weights
        return helper.make_graph(self.nodes, self.name, self.inputs, self.outputs, weights)


def cache_names(prefix: str, kind: str) -> list[str]:
    return [f"{prefix}_{half}_{kind}_{layer}" for layer in range(LAYERS) for half in HALVES]


def cache_shape(length: str) -> Sizes:
    return ["rows", HEADS, length, HEAD_SIZE]


def embedded(indices: Value, count: int) -> Value:
    return op.Gather(real(count, WIDTH).fixed(), indices)


def heads(x: Value) -> Value:
    projected = x @ real(WIDTH, WIDTH, spread=0.4).fixed()
    return op.Transpose(op.Reshape(projected, [0, 0, HEADS, HEAD_SIZE]), perm=[0, 2, 1, 3])


def attend(x: Value, keys: Value, values: Value, mask: Value | None = None) -> Value:
    scores = heads(x) @ op.Transpose(keys, perm=[0, 1, 3, 2])
    if mask:
        scores += op.Unsqueeze((op.Cast(mask, to=element("float32")) - 1.0) * 1e4, [1, 2])
    merged = op.Transpose(op.Softmax(scores) @ values, perm=[0, 2, 1, 3])
    return op.Tanh(x + op.Reshape(merged, [0, 0, WIDTH]))


@dataclass
class Networks:
    """The bodies of each family of models, as the attributes of a node."""

    vocabulary: int
    end: int = 1  # A token that is made likely, so that sequences end at many lengths.
    eagerness: float = 1.5

    def give_logits(self, body: Subgraph, x: Value) -> None:
        bias = [self.eagerness * (token == self.end) for token in range(self.vocabulary)]
        logits = x @ real(WIDTH, self.vocabulary, spread=0.7).fixed() + bias
        body.gives("logits", ["rows", "new", self.vocabulary], logits)

    def gpt_decoder(self, name: str) -> onnx.GraphProto:
        body = Subgraph(name)
        x = embedded(body.takes("input_ids", ["rows", "new"], "int32"), self.vocabulary)
        x += embedded(body.takes("position_ids", ["rows", "new"], "int32"), POSITIONS)
        mask = body.takes("attention_mask", ["rows", "total"], "int32")
        presents = []
        for layer in range(LAYERS):
            past = body.takes(f"past_{layer}", [2, *cache_shape("past")])
            new = op.Concat(*(op.Unsqueeze(heads(x), [0]) for _ in HALVES), axis=0)
            presents.append(present := op.Concat(past, new, axis=3))
            x = attend(x, op.Gather(present, 0), op.Gather(present, 1), mask)
        self.give_logits(body, x)
        for layer, present in enumerate(presents):
            body.gives(f"present_{layer}", [2, *cache_shape("total")], present)
        return body.proto()

    def gpt(self, has_init_decoder: bool = False) -> dict[str, Any]:
        names = ["decoder", "init_decoder"][: 1 + has_init_decoder]
        return self.tokens() | {name: self.gpt_decoder(name) for name in names}

    def decode(
        self,
        body: Subgraph,
        x: Value,
        pasts: Sequence[Value],
        crosses: Sequence[Value],
        mask: Value | None,
    ) -> list[Value]:
        """Gives the logits, and returns the longer caches."""
        presents: list[Value] = []
        for key in range(0, 2 * LAYERS, 2):
            for half in (key, key + 1):
                presents.append(op.Concat(*pasts[half : half + 1], heads(x), axis=2))
            x = attend(x, presents[key], presents[key + 1])
            x = attend(x, crosses[key], crosses[key + 1], mask)
        self.give_logits(body, x)
        return presents

    def finish_encoder(
        self, body: Subgraph, encoded: Value, mask: Value | None, is_bare: bool = False
    ) -> onnx.GraphProto:
        crosses = [heads(encoded) for _ in range(2 * LAYERS)]
        if not is_bare:
            tokens = body.takes("decoder_input_ids", ["rows", "new"], "int32")
            presents = self.decode(body, embedded(tokens, self.vocabulary), [], crosses, mask)
            body.gives("encoder_hidden_states", ["rows", "source", WIDTH], encoded)
            for name, present in zip(cache_names("present", "self"), presents, strict=True):
                body.gives(name, cache_shape("new"), present)
        for name, cross in zip(cache_names("present", "cross"), crosses, strict=True):
            body.gives(name, cache_shape("source"), cross)
        return body.proto()

    def cross_decoder(self, extras: Sequence[str], length: int | str = 1) -> onnx.GraphProto:
        body, mask = Subgraph("decoder"), None
        x = embedded(body.takes("input_ids", ["rows", length], "int32"), self.vocabulary)
        if "encoder_input_ids" in extras:
            source = body.takes("encoder_input_ids", ["rows", "source"], "int32")
            x += op.ReduceMean(embedded(source, self.vocabulary), [1])
        if "encoder_attention_mask" in extras:
            mask = body.takes("encoder_attention_mask", ["rows", "source"], "int32")
        if "encoder_hidden_states" in extras:
            # ONNX Runtime gives it the right shape but no elements, so it must stay unread.
            body.takes("encoder_hidden_states", ["rows", "source", WIDTH])
        pasts = [body.takes(name, cache_shape("past")) for name in cache_names("past", "self")]
        crosses = [body.takes(name, cache_shape("source")) for name in cache_names("past", "cross")]
        presents = self.decode(body, x, pasts, crosses, mask)
        for name, present in zip(cache_names("present", "self"), presents, strict=True):
            body.gives(name, cache_shape("total"), present)
        return body.proto()

    def t5(
        self, is_bare: bool = True, extras: Sequence[str] = (), length: int | str = 1
    ) -> dict[str, Any]:
        """A bare encoder leaves the first step to the decoder."""
        body = Subgraph("encoder")
        source = body.takes("encoder_input_ids", ["rows", "source"], "int32")
        mask = body.takes("encoder_attention_mask", ["rows", "source"], "int32")
        return self.tokens() | {
            "model_type": 1,
            "decoder_start_token_id": 2,
            "encoder": self.finish_encoder(body, embedded(source, self.vocabulary), mask, is_bare),
            "decoder": self.cross_decoder([*extras, "encoder_attention_mask"], length),
        }

    def whisper(self, extras: Sequence[str] = ()) -> dict[str, Any]:
        body = Subgraph("encoder")
        features = body.takes("encoder_input_ids", ["rows", FEATURES, "source"])
        encoded = op.Transpose(features, perm=[0, 2, 1]) @ real(FEATURES, WIDTH).fixed()
        return self.tokens() | {
            "model_type": 2,
            "decoder_start_token_id": self.end + 1,
            "encoder": self.finish_encoder(body, encoded, None),
            "decoder": self.cross_decoder(extras),
        }

    def tokens(self) -> dict[str, Any]:
        return {"eos_token_id": self.end, "pad_token_id": 0}


NETWORKS = Networks(500)
PROMPTS = below(500, 2, 8, dtype="int32")
LENGTHS = [given([32], "int32"), given([32], "int32")]
BEAMS = [given([4], "int32"), given([2], "int32"), given([1.0])]

CASES = [
    Case(microsoft.BeamSearch(PROMPTS, *LENGTHS, *BEAMS, outputs=2, **NETWORKS.gpt()), "GPT"),
    Case(microsoft.BeamSearch(PROMPTS, *LENGTHS, *BEAMS, outputs=2, **NETWORKS.t5()), "T5"),
    Case(microsoft.GreedySearch(PROMPTS, *LENGTHS, **NETWORKS.gpt())),
    Case(microsoft.Sampling(PROMPTS, *LENGTHS, top_p=0.9, **NETWORKS.gpt()), check="shapes"),
    Case(
        microsoft.WhisperBeamSearch(
            real(2, FEATURES, 30), *LENGTHS, *BEAMS, outputs=2, **NETWORKS.whisper()
        )
    ),
    Case(microsoft.NGramRepeatBlock(below(20, 8, 100), real(8, 32000), ngram_size=3)),
    Case(
        microsoft.BifurcationDetector(
            below(50, 200), below(50, 30), given(0), below(50, 201), outputs=2
        )
    ),
    Case(
        microsoft.DecoderMaskedMultiHeadAttention(
            *(real(4, 1, 512) for _ in range(3)),
            None,
            None,
            *(real(4, 8, 128, 64) for _ in HALVES),
            given([100], "int32"),
            num_heads=8,
            past_present_share_buffer=1,
            outputs=3,
        )
    ),
]
