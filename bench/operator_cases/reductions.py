"""Reductions, running totals, normalisations and losses."""

from bench.operator_cases.case import Case
from bench.operator_cases.graphs import (
    Tensor,
    below,
    between,
    data,
    mask,
    microsoft,
    op,
    real,
    weight,
)

MAPS = real(1, 64, 56, 56)
TOKENS = real(1, 256, 768)
CLASSES = real(1, 21, 128, 128)


def reduce(name: str, x: Tensor, *axes: int) -> Case:
    over = ",".join(map(str, axes)) or "all"
    return Case(op[f"Reduce{name}"](x, axes or None), f"over {over}")


def weights(count: int, size: int) -> list[Tensor]:
    return [between(0.5, 1.5, size).fixed() for _ in range(count)]


REDUCTIONS = [
    *(
        reduce(name, TOKENS, 2)
        for name in ("Sum", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSumExp")
    ),
    *(reduce(name, TOKENS, 1) for name in ("Sum", "Max")),
    reduce("Mean", MAPS, 2, 3),
    reduce("Mean", MAPS, 1),
    reduce("Mean", real(1, 56, 56, 64), 1, 2),
    reduce("Mean", real(8, 64, 28, 28), 0, 2, 3),
    reduce("Mean", real(1, 128, 2400), 2),
    reduce("L2", MAPS, 1),
    reduce("Max", real(1, 8400, 80), 2),
    reduce("Max", real(1, 80, 8400), 1),
    reduce("Max", MAPS),
    reduce("Sum", MAPS),
    reduce("Sum", real(257, 400, 2), 2),
    reduce("Sum", real(8, 32, 300, 12), 3),
    reduce("Prod", between(1, 100, 25200, 2), 1),
    reduce("LogSum", between(0, 1, 256, 1000), 1),
    reduce("Mean", data("float16", 1, 256, 768), 2),
    reduce("Sum", data("float64", 1000, 200), 1),
    reduce("Mean", data("float64", 1000, 200), 0),
    reduce("Sum", data("int64", 256, 512), 1),
    reduce("Sum", data("int32", 512, 512), 0),
    reduce("Max", data("int64", 256, 512)),
    reduce("Min", data("int32", 512, 512), 1),
    reduce("Max", data("uint8", 3, 480, 640), 0),
    reduce("Max", mask(512, 512, share=0.002), 1),
]

RUNNING = [
    Case(op.CumSum(below(2, 64, 512), 1), "last axis"),
    Case(op.CumSum(real(64, 2000), 1), "last axis"),
    Case(op.CumSum(real(1, 24000, 9), 1), "middle axis"),
    Case(op.CumSum(real(1, 256, 256), 1), "middle axis"),
    Case(op.CumProd(between(0.9, 1, 1024, 64), 1), opset=26),
    Case(op.LogCumSumExp(real(64, 1000), axis=1), check="no peer", opset=29),
]

NORMALISATIONS = [
    Case(op.Softmax(real(1, 12, 128, 128))),
    Case(op.Softmax(real(4, 50257))),
    Case(op.Softmax(CLASSES, axis=1), "channels"),
    Case(op.Softmax(real(25200, 2))),
    Case(op.Softmax(data("float16", 1, 12, 128, 128))),
    Case(op.Softmax(data("float64", 5000, 10))),
    Case(op.LogSoftmax(real(200, 1024))),
    Case(op.LogSoftmax(CLASSES, axis=1), "channels"),
    Case(op.Hardmax(real(200, 1024))),
    Case(op.BatchNormalization(MAPS, *weights(4, 64))),
    Case(op.BatchNormalization(real(1000, 256), *weights(4, 256))),
    *(
        Case(op.InstanceNormalization(x, *weights(2, x.shape[1])))
        for x in (real(1, 128, 2400), MAPS, real(1, 32, 24, 24, 24))
    ),
    Case(op.GroupNormalization(real(1, 320, 32, 32), *weights(2, 320), num_groups=32)),
    Case(op.LayerNormalization(TOKENS, *weights(2, 768))),
    Case(op.LayerNormalization(TOKENS, *weights(2, 768), outputs=3), "with statistics"),
    Case(op.LayerNormalization(real(1, 3136, 96), *weights(2, 96))),
    Case(op.RMSNormalization(TOKENS, *weights(1, 768)), opset=23),
    Case(op.SimplifiedLayerNormalization(TOKENS, *weights(1, 768))),
    Case(microsoft.SkipLayerNormalization(TOKENS, real(1, 256, 768), *weights(2, 768))),
    Case(microsoft.SkipSimplifiedLayerNormalization(TOKENS, real(1, 256, 768), *weights(1, 768))),
    Case(
        microsoft.EmbedLayerNormalization(
            below(8000, 1, 256, dtype="int32"),
            below(2, 1, 256, dtype="int32"),
            *(weight(rows, 384) for rows in (8000, 512, 2)),
            *weights(2, 384),
            outputs=2,
        )
    ),
    Case(op.LpNormalization(real(512, 384))),
    Case(op.MeanVarianceNormalization(MAPS)),
    Case(op.LRN(real(1, 96, 27, 27), size=5)),
]

LOSSES = [
    Case(op.NegativeLogLikelihoodLoss(CLASSES, below(21, 1, 128, 128))),
    Case(op.SoftmaxCrossEntropyLoss(real(256, 1000), below(1000, 256))),
]

CASES = [*REDUCTIONS, *RUNNING, *NORMALISATIONS, *LOSSES]
