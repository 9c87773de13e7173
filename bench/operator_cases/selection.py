"""Operators that pick elements out, and those of detection heads."""

import numpy as np
from numpy.random import Generator

from bench.models import Array
from bench.operator_cases.case import Case
from bench.operator_cases.graphs import (
    Tensor,
    below,
    between,
    data,
    mask,
    op,
    real,
)


def boxes(*shape: int, objects: int) -> Tensor:
    """Corners within a picture of 640 pixels. As a detector's do, they crowd around objects."""

    def draw(rng: Generator) -> Array:
        near = rng.integers(objects, size=shape)
        sizes = rng.uniform(20, 200, (objects, 2))[near] * rng.uniform(0.8, 1.2, (*shape, 2))
        centres = rng.uniform(100, 540, (objects, 2))[near] + sizes * rng.normal(
            0, 0.1, sizes.shape
        )
        return np.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)

    return Tensor((*shape, 4), "float32", draw)


def suppression(count: int, classes: int, objects: int, limit: int, threshold: float) -> Case:
    scores = between(0, 1, 1, classes, count)
    node = op.NonMaxSuppression(
        boxes(1, count, objects=objects), scores, [limit], [0.6], [threshold]
    )
    return Case(node, f"{classes} x {round(count * (1 - threshold))} candidates")


def roi_align(channels: int, count: int, side: int, sampling_ratio: int) -> Case:
    node = op.RoiAlign(
        real(1, channels, 40, 40),
        boxes(count, objects=count),
        below(1, count),
        output_height=side,
        output_width=side,
        sampling_ratio=sampling_ratio,
        spatial_scale=1 / 16,
    )
    return Case(node, f"{count} boxes to {side}x{side}")


def top(k: int, x: Tensor, axis: int = -1) -> Case:
    return Case(op.TopK(x, [k], axis=axis, outputs=2), f"{k} along axis {axis}")


BOXES_OF_ONE_PICTURE = Tensor(
    (100, 5), "float32", lambda rng: np.pad(boxes(100, objects=100).array(rng), [(0, 0), (1, 0)])
)

CASES = [
    Case(op.ArgMax(real(32, 50257), axis=1)),
    Case(op.ArgMax(real(1, 50257), axis=1)),
    Case(op.ArgMax(real(1, 21, 512, 512), axis=1), "channels"),
    Case(op.ArgMax(real(1, 8400, 80), axis=2)),
    Case(op.ArgMax(data("int32", 256, 512), axis=1)),
    Case(op.ArgMin(real(500, 1024), axis=1)),
    top(300, real(1, 672000)),
    top(50, real(1, 50257)),
    top(5, real(64, 1000)),
    top(2, real(2048, 8)),
    top(20, real(512, 512)),
    top(5000, real(5000)),
    top(3, real(1, 80, 2100), axis=1),
    top(100, data("int64", 50000)),
    Case(op.NonZero(mask(672000, share=0.01)), "sparse"),
    Case(op.NonZero(mask(512, 512)), "half"),
    Case(op.NonZero(op.Relu(real(1, 128, 1000)))),
    Case(op.Compress(real(25200, 6), mask(25200, share=0.1), axis=0), "rows"),
    Case(op.Compress(real(200000), mask(200000))),
    Case(op.Unique(below(5000, 20000), outputs=4), "sorted"),
    Case(op.Unique(real(10000), sorted=0, outputs=4), "as found"),
    Case(op.Unique(below(12, 2000, 3), axis=0, outputs=4), "rows"),
    suppression(8400, classes=1, objects=50, limit=300, threshold=0.25),
    suppression(8400, classes=80, objects=20, limit=100, threshold=0.998),
    suppression(3000, classes=1, objects=500, limit=1000, threshold=0.0),
    roi_align(256, 300, side=7, sampling_ratio=2),
    roi_align(256, 20, side=14, sampling_ratio=0),
    Case(
        op.MaxRoiPool(
            real(1, 128, 40, 40), BOXES_OF_ONE_PICTURE, pooled_shape=[7, 7], spatial_scale=1 / 16
        )
    ),
]
