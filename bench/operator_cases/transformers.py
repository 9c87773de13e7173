"""ONNX Runtime's layers of recent language models."""

from typing import Any

from bench.operator_cases.case import Case
from bench.operator_cases.graphs import Tensor, below, between, data, given, microsoft, real, weight

STARTS = given([0, 64, 96, 128], "int32")
GATES = between(-1, 0, 1, 128, 16), between(0, 1, 1, 128, 16)
STREAMS = real(1, 128, 4, 1024)
HASHING = given([1_000_003, 998_244_353, 7919]).fixed(), given([65521] * 16).fixed()
NGRAMS: dict[str, Any] = {"max_ngram_size": 3, "n_head_per_ngram": 8, "pad_id": 0, "outputs": 2}


def table(*shape: int) -> Tensor:
    return data("uint8", *shape).fixed()


CASES = [
    Case(
        microsoft.MatMulBnb4(
            real(128, 576),
            table(1536 * 576 // 2),
            between(0, 0.1, 1536 * 576 // 64).fixed(),
            K=576,
            N=1536,
            block_size=64,
            quant_type=1,
        )
    ),
    Case(
        microsoft.MoE(
            real(16, 512),
            real(16, 8),
            *(weight(8, 1024, 512), None, weight(8, 512, 512)),
            k=2,
            activation_type="swiglu",
            swiglu_fusion=1,
        )
    ),
    Case(
        microsoft.QEmbedLayerNormalization(
            *(below(limit, 1, 128, dtype="int32") for limit in (8192, 2)),
            *(table(8192, 384), table(512, 384), table(2, 384), table(384), table(384), None),
            *[0.01] * 5,
            *[given(128, "uint8").fixed()] * 5,
            outputs=2,
        )
    ),
    Case(
        microsoft.CausalConvWithState(
            real(1, 2048, 128),
            *(weight(2048, 1, 4), weight(2048), real(1, 2048, 3)),
            outputs=2,
            activation="silu",
        )
    ),
    Case(
        microsoft.VarlenCausalConvWithState(
            real(128, 2048),
            *(weight(2048, 1, 4), STARTS, weight(2048), real(3, 2048, 3)),
            outputs=2,
            activation="silu",
        )
    ),
    Case(
        microsoft.LinearAttention(
            *(real(1, 128, 512), real(1, 128, 512, spread=0.1), real(1, 128, 1024)),
            *(real(1, 16, 64, 64), *GATES),
            outputs=2,
            q_num_heads=8,
            kv_num_heads=16,
        )
    ),
    Case(
        microsoft.GatedDeltaNet(
            *(real(1, 128, 8, 64), real(1, 128, 8, 64), real(1, 128, 16, 64), None),
            *(*GATES, real(1, 16, 64, 64)),
            outputs=2,
            qk_l2_norm=1,
        )
    ),
    Case(
        microsoft.LinearAttentionGate(
            real(8, 128, 32), weight(32), weight(32), real(8, 128, 32), outputs=2
        )
    ),
    Case(microsoft.GatedAdd(real(1, 128, 2048), real(1, 128, 2048), real(1, 128, 1))),
    Case(microsoft.GatedRMSNorm(real(1, 128, 2048), weight(128), real(1, 128, 2048))),
    Case(
        microsoft.MRotaryEmbedding(
            *(real(1, 128, 2048), below(512, 3, 1, 128), weight(512, 64), weight(512, 64)),
            mrope_section=[16, 24, 24],
            num_heads=16,
        )
    ),
    Case(
        microsoft.SparseAttention(
            *(real(1, 256, 12 * 64), None, None, real(1, 2, 256, 64), real(1, 2, 256, 64)),
            given([[0, 1, 3, 5, 7]], "int32").fixed(),
            given([[0, 0, 1, 1, 2, 2, 3]], "int32").fixed(),
            *(given([256], "int32"), given([256], "int32")),
            outputs=3,
            num_heads=8,
            kv_num_heads=2,
            sparse_block_size=64,
        ),
        check="no judge",  # ONNX Runtime runs it only with its cache bound in place.
    ),
    Case(
        microsoft.GatherPacked(
            below(60, 8192, 576, dtype="uint8").fixed(),  # Any two such bytes are a finite scale.
            below(8192, 1, 128),
            packed_type=2,
            K=1024,
            output_dtype=1,
        )
    ),
    Case(microsoft.ScaledSiLU(real(1, 128, 2048), alpha=0.25)),
    Case(microsoft.BranchwiseRMSNorm(STREAMS, weight(4, 1024))),
    Case(microsoft.HyperConnectionPreMix(STREAMS, real(1, 128, 4))),
    Case(
        microsoft.HyperConnectionPostMix(
            STREAMS, real(1, 128, 1024), real(1, 128, 4), real(1, 128, 4, 4)
        )
    ),
    Case(microsoft.MoEGroupRouter(real(128, 256), weight(256), top_k=8, n_group=8, topk_group=4)),
    Case(
        microsoft.EngramGate(
            STREAMS, real(1, 128, 4, 1024), real(1, 128, 1024), weight(4, 1024), weight(4, 1024)
        )
    ),
    Case(microsoft.NGramHashMapping(below(32000, 8, 128), *HASHING, **NGRAMS)),
    Case(microsoft.VarlenNGramHashMapping(below(32000, 128), *HASHING, STARTS, **NGRAMS)),
]
