"""Operators of ONNX Runtime and TensorRT, other than those of transformers."""

from typing import Any

import numpy as np
from numpy.random import Generator
from onnx.reference.op_run import OpRun

from bench.operator_cases.case import Case
from bench.operator_cases.graphs import (
    Domain,
    Tensor,
    below,
    between,
    data,
    given,
    microsoft,
    real,
    weight,
)

nchwc = Domain("com.microsoft.nchwc.")
PLUGIN_DOMAINS = ("", "TRT", "trt.plugins")


def efficient_nms(boxes: Any, scores: Any, anchors: Any = None, **fields: Any) -> tuple[Any, ...]:
    """What TensorRT's EfficientNMS_TRT computes, which ONNX Runtime's CPU provider lacks."""
    dtype, (batch, count, classes) = boxes.dtype, scores.shape[:3]
    limit = fields.get("max_output_boxes", 100)
    scores = scores.reshape(batch, count * classes).astype(np.float64)
    if fields.get("score_activation"):
        scores = 1 / (1 + np.exp(-scores))
    boxes = boxes.astype(np.float64) if boxes.ndim == 4 else boxes[:, :, None].astype(np.float64)
    a, b = boxes[..., :2], boxes[..., 2:]
    if anchors is not None:
        c, d = anchors[:, :, None, :2], anchors[:, :, None, 2:]
        if fields.get("box_coding"):
            a, b = a * d + c, np.exp(b) * d
        else:
            a, b = np.minimum(a, b) + np.minimum(c, d), np.maximum(a, b) + np.maximum(c, d)
    corners = np.concatenate([a - b / 2, a + b / 2] if fields.get("box_coding") else [a, b], -1)
    corners = np.broadcast_to(corners, (batch, count, classes, 4)).reshape(*scores.shape, 4)
    labels = np.tile(np.arange(classes), count)

    counts, kept_boxes = np.zeros((batch, 1), np.int32), np.zeros((batch, limit, 4), dtype)
    kept_scores, kept_labels = np.zeros((batch, limit), dtype), np.zeros((batch, limit), np.int32)
    for n in range(batch):
        wanted = scores[n] >= np.float32(fields.get("score_threshold", 0.5))
        left = np.flatnonzero(wanted & (labels != fields.get("background_class", -1)))
        left = left[np.argsort(-scores[n, left], kind="stable")][:5000]
        while left.size and (place := counts[n, 0]) < limit:
            kept_boxes[n, place] = corners[n, left[0]]
            kept_scores[n, place], kept_labels[n, place] = scores[n, left[0]], labels[left[0]]
            counts[n] += 1
            low, high = np.sort(corners[n, left].reshape(-1, 2, 2), axis=1).transpose(1, 0, 2)
            shared = (np.minimum(high, high[0]) - np.maximum(low, low[0])).clip(0).prod(-1)
            area = (high - low).prod(-1)
            overlap = shared / np.maximum(area + area[0] - shared, 1e-30)
            rivals = (labels[left] == labels[left[0]]) | bool(fields.get("class_agnostic"))
            left = left[1:][~(rivals & (overlap >= fields.get("iou_threshold", 0.5)))[1:]]
    return counts, kept_boxes, kept_scores, kept_labels


# For onnx's evaluator, which finds an operator by the name of its class.
REFERENCES: list[type[OpRun]] = [
    type("EfficientNMS_TRT", (OpRun,), {"op_domain": name, "_run": staticmethod(efficient_nms)})
    for name in PLUGIN_DOMAINS
]


def sentences(count: int, length: int) -> Tensor:
    def draw(rng: Generator) -> list[str]:
        return [" ".join(f"word{n}" for n in rng.integers(0, 999, length)) for _ in range(count)]

    return Tensor((count,), "str", draw)


def attention_lstm(steps: int, batch: int, width: int) -> Case:
    cell = [real(steps, batch, width), weight(1, 4 * width, 2 * width), weight(1, 4 * width, width)]
    attention = [weight(1, width, width), weight(1, width, width), weight(1, width)]
    inputs = [*cell, *[None] * 5, *attention, real(batch, steps, width)]
    return Case(microsoft.AttnLSTM(*inputs, hidden_size=width))


PICTURE = (1, 64, 56, 56)
WINDOW: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
TOKENS: dict[str, Any] = {"mark": 0, "mincharnum": 1, "pad_value": "#"}
ZERO = given(128, "uint8").fixed()

CASES = [
    attention_lstm(32, 4, 128),
    Case(microsoft.CDist(real(256, 64), real(4096, 64).fixed(), metric="euclidean")),
    Case(
        microsoft.ConvTransposeWithDynamicPads(
            real(*PICTURE), weight(64, 32, 4, 4), given([1] * 4), strides=[2, 2]
        )
    ),
    Case(
        microsoft.CropAndResize(
            real(*PICTURE),
            between(0, 1, 100, 4),
            below(1, 100, dtype="int32"),
            given([14, 14], "int32").fixed(),
        )
    ),
    Case(microsoft.DynamicTimeWarping(real(100, 1500))),
    Case(microsoft.ExpandDims(real(*PICTURE), given(1, "int32").fixed())),
    Case(microsoft.GatherND(real(64, 128, 256), below(64, 1000, 2))),
    Case(microsoft.GridSample(real(*PICTURE), between(-1, 1, 1, 56, 56, 2))),
    Case(microsoft.Inverse(real(256, 8, 8, dtype="float64"))),
    Case(microsoft.MatMulInteger16(data("int16", 64, 256), data("int16", 256, 256).fixed())),
    Case(
        microsoft.MaxpoolWithMask(real(*PICTURE), below(9, 1, 1, 56, 56, dtype="int32"), **WINDOW)
    ),
    Case(microsoft.MurmurHash3(sentences(10000, 1))),
    Case(microsoft.NhwcMaxPool(data("uint8", 1, 112, 112, 64), **WINDOW)),
    Case(microsoft.Pad(real(*PICTURE), [0, 0, 1, 1] * 2)),
    Case(
        microsoft.QLinearConv(
            *(data("uint8", 1, 56, 56, 64), 0.02, ZERO),
            *(data("uint8", 64, 64, 3, 3).fixed(), 0.002, ZERO, 0.2, ZERO),
            channels_last=1,
        ),
        check="one step",
    ),
    Case(microsoft.Range(given(0), 100000)),
    Case(microsoft.Tokenizer(sentences(100, 100), tokenexp="[a-zA-Z0-9_]+", **TOKENS), "matches"),
    Case(microsoft.Tokenizer(sentences(100, 100), separators=[" ", ","], **TOKENS), "separators"),
    Case(microsoft.TransposeMatMul(real(12, 128, 64), real(12, 128, 64), transB=1)),
    Case(microsoft.Trilu(real(512, 512))),
    Case(microsoft.UnfoldTensor(real(6, 100, 1506), size=7)),
    Case(microsoft.Unique(below(1000, 100000, dtype="float32"), outputs=3)),
    Case(
        microsoft.WordConvEmbedding(
            below(100, 128, 20, dtype="int32"), weight(128, 1, 5, 16), weight(128), weight(100, 16)
        )
    ),
    # Alone, these also change the layout of their input and their result.
    Case(nchwc.AveragePool(real(*PICTURE), **WINDOW)),
    Case(nchwc.Conv(real(*PICTURE), weight(64, 64, 3, 3), weight(64), activation="Relu")),
    Case(nchwc.GlobalAveragePool(real(*PICTURE))),
    Case(nchwc.GlobalMaxPool(real(*PICTURE))),
    Case(nchwc.MaxPool(real(*PICTURE), **WINDOW)),
    Case(nchwc.ReorderInput(real(*PICTURE))),
    Case(nchwc.ReorderOutput(real(*PICTURE), channels=64)),
    Case(nchwc.Upsample(real(*PICTURE), scales=[1, 1, 2, 2])),
    *(
        Case(
            Domain(f"{name}." if name else "").EfficientNMS_TRT(
                between(10, 300, 1, 8400, 4),
                real(1, 8400, 80),
                outputs=4,
                box_coding=1,
                score_activation=1,
                score_threshold=0.96,
            ),
            check="no peer",
        )
        for name in PLUGIN_DOMAINS
    ),
]
