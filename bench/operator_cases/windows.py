"""Convolutions, pools and resampling, of each rank."""

from typing import Any

import numpy as np

from bench.operator_cases.case import Case, Check
from bench.operator_cases.graphs import (
    Tensor,
    between,
    data,
    microsoft,
    op,
    real,
    weight,
)

Shape = tuple[int, ...]

MAPS = (1, 64, 56, 56)
VOLUME = (1, 32, 24, 24, 24)


def describe(kernel: Shape, settings: dict[str, Any]) -> str:
    return ", ".join(["x".join(map(str, kernel)), *(f"{k} {v}" for k, v in settings.items())])


def conv(
    shape: Shape,
    filters: int,
    kernel: Shape,
    name: str = "Conv",
    dtype: str = "float32",
    **settings: int,
) -> Case:
    """Padded as is usual. The settings are `stride`, `dilation` and `group`."""
    stride, dilation, group = (settings.get(key, 1) for key in ("stride", "dilation", "group"))
    if name == "Conv":
        sides, pads = (filters, shape[1] // group), [dilation * (k - 1) // 2 for k in kernel]
    else:
        sides, pads = (shape[1], filters // group), [(k - stride) // 2 for k in kernel]
    node = op[name](
        real(*shape, dtype=dtype),
        weight(*sides, *kernel, dtype=dtype),
        weight(filters, dtype=dtype),
        strides=[stride] * len(kernel),
        dilations=[dilation] * len(kernel),
        pads=2 * pads,
        group=group,
    )
    return Case(node, f"to {filters}, {describe(kernel, settings)}")


def pool(name: str, x: Tensor, side: int, stride: int, outputs: int = 1) -> Case:
    rank = len(x.shape) - 2
    pads = [(side - 1) // 2] * 2 * rank
    kernel = (side,) * rank
    node = op[name](x, kernel_shape=kernel, strides=[stride] * rank, pads=pads, outputs=outputs)
    return Case(node, describe(kernel, {"stride": stride}) + ", with indices" * (outputs > 1))


def resize(x: Tensor, sizes: Shape, mode: str, check: Check = "values", **attributes: Any) -> Case:
    """`sizes` are those of the last axes."""
    node = op.Resize(x, None, None, [*x.shape[: -len(sizes)], *sizes], mode=mode, **attributes)
    words = [each if isinstance(each, str) else key for key, each in attributes.items()]
    return Case(node, ", ".join([f"to {describe(sizes, {})}", mode, *words]), check)


CONVOLUTIONS = [
    conv((1, 128, 1000), 128, (7,)),
    conv((1, 128, 1000), 128, (3,), dilation=5),
    conv((1, 32, 8000), 32, (11,)),
    conv((1, 80, 1000), 384, (3,), stride=2),
    conv((1, 256, 500), 512, (1,)),
    conv((1, 256, 500), 256, (31,), group=256),
    conv((1, 768, 50), 768, (128,), group=16),
    conv((1, 1, 16000), 512, (10,), stride=5),
    conv((1, 1, 43844), 1, (256,), stride=2),
    conv((1, 1, 43844), 36, (256,), stride=256),
    conv((1, 32, 24000), 1, (7,)),
    conv(MAPS, 64, (3, 3)),
    conv(MAPS, 64, (3, 3), dtype="float16"),
    conv(MAPS, 128, (3, 3), stride=2),
    conv(MAPS, 256, (1, 1)),
    conv((1, 512, 7, 7), 512, (3, 3)),
    conv((1, 3, 224, 224), 64, (7, 7), stride=2),
    conv((1, 128, 33, 33), 128, (3, 3), dilation=6),
    conv((1, 256, 33, 33), 256, (3, 3), dilation=24),
    conv((1, 128, 17, 17), 128, (1, 7)),
    conv((1, 128, 56, 56), 128, (3, 3), group=32),
    conv((1, 144, 56, 56), 144, (3, 3), group=144),
    conv((1, 144, 56, 56), 144, (5, 5), group=144, stride=2),
    conv((1, 96, 56, 56), 96, (7, 7), group=96),
    conv((1, 8, 86, 132), 8, (3, 39)),
    conv((1, 1, 480, 640), 1, (5, 5)),
    conv((1, 32, 128, 128), 3, (3, 3)),
    conv((1, 32, 16, 16, 16), 32, (3, 3, 3)),
    conv((1, 1, 32, 32, 32), 32, (3, 3, 3)),
    conv(VOLUME, 64, (3, 3, 3), stride=2),
    conv((1, 128, 6, 6, 6), 128, (3, 3, 3)),
    conv((1, 64, 4, 14, 14), 144, (1, 3, 3)),
    conv((1, 144, 8, 14, 14), 64, (3, 1, 1)),
    conv(VOLUME, 16, (1, 1, 1)),
    conv((1, 54, 8, 28, 28), 54, (3, 3, 3), group=54),
    conv((1, 256, 200), 128, (16,), "ConvTranspose", stride=8),
    conv((1, 512, 200), 512, (3,), "ConvTranspose", stride=2, group=512),
    conv((1, 128, 28, 28), 64, (2, 2), "ConvTranspose", stride=2),
    conv((1, 128, 32, 32), 64, (4, 4), "ConvTranspose", stride=2),
    conv((1, 64, 32, 32), 64, (4, 4), "ConvTranspose", stride=2, group=64),
    conv((1, 64, 12, 12, 12), 32, (2, 2, 2), "ConvTranspose", stride=2),
    conv((1, 32, 8, 8, 8), 32, (4, 4, 4), "ConvTranspose", stride=2),
    Case(microsoft.FusedConv(real(*MAPS), weight(64, 64, 3, 3), weight(64), activation="Relu")),
    Case(
        op.DeformConv(
            real(1, 32, 40, 40),
            weight(32, 32, 3, 3),
            real(1, 18, 40, 40),
            weight(32),
            between(0, 1, 1, 9, 40, 40),
            pads=[1] * 4,
        )
    ),
    Case(
        op.CausalConvWithState(
            real(1, 1536, 128),
            weight(1536, 1, 4),
            weight(1536),
            real(1, 1536, 3),
            activation="silu",
            outputs=2,
        ),
        opset=27,
    ),
    Case(op.Col2Im(real(1, 288, 784), [56, 56], [3, 3], strides=[2, 2], pads=[1] * 4)),
]

# One of each 2x2 window.
MAXIMA = Tensor(
    (1, 64, 28, 28),
    "int64",
    lambda rng: (
        np.arange(64 * 56 * 56).reshape(MAPS)[..., ::2, ::2]
        + rng.choice([0, 1, 56, 57], (64, 28, 28))
    ),
)

POOLS = [
    pool("MaxPool", real(1, 128, 2000), 3, 3),
    pool("MaxPool", real(1, 64, 112, 112), 3, 2),
    pool("MaxPool", real(*MAPS), 2, 2),
    pool("MaxPool", real(*MAPS), 2, 2, outputs=2),
    pool("MaxPool", real(1, 128, 20, 20), 5, 1),
    pool("MaxPool", real(1, 1, 480, 640), 9, 1),
    pool("MaxPool", data("uint8", *MAPS), 3, 2),
    pool("MaxPool", real(*VOLUME), 2, 2),
    pool("MaxPool", real(*VOLUME), 3, 2),
    pool("AveragePool", real(1, 128, 2000), 4, 2),
    pool("AveragePool", real(*MAPS), 2, 2),
    pool("AveragePool", real(1, 192, 35, 35), 3, 1),
    pool("AveragePool", real(*VOLUME), 2, 2),
    pool("LpPool", real(*MAPS), 2, 2),
    *(Case(op.GlobalAveragePool(real(*each))) for each in ((1, 512, 500), (1, 2048, 7, 7), VOLUME)),
    *(Case(op[name](real(*MAPS))) for name in ("GlobalMaxPool", "GlobalLpPool")),
    Case(op.MaxUnpool(real(1, 64, 28, 28), MAXIMA, kernel_shape=[2, 2], strides=[2, 2])),
]

RESAMPLINGS = [
    resize(real(1, 128, 40, 40), (80, 80), "nearest"),
    resize(real(1, 64, 38, 50), (75, 100), "nearest"),
    resize(real(1, 64, 40, 40), (80, 80), "linear"),
    resize(
        real(1, 21, 33, 33), (257, 257), "linear", coordinate_transformation_mode="align_corners"
    ),
    resize(real(1, 3, 720, 1280), (360, 640), "linear"),
    resize(real(1, 192, 14, 14), (32, 32), "cubic"),
    resize(real(1, 3, 1080, 1920), (224, 224), "linear", "inexact peer", antialias=1),
    resize(real(1, 3, 480, 640), (224, 224), "cubic", antialias=1),
    resize(data("uint8", 1, 3, 1080, 1920), (224, 224), "linear", "one step", antialias=1),
    resize(data("uint8", 1, 3, 720, 1280), (360, 640), "linear", "one step"),
    resize(data("uint8", 1, 480, 640, 3), (320, 320, 3), "linear", "one step"),
    resize(data("uint8", 1, 1, 160, 160), (640, 640), "nearest"),
    resize(real(1, 512, 200), (400,), "nearest"),
    resize(real(1, 9, 128), (32768,), "linear"),
    resize(real(1, 32, 12, 12, 12), (24, 24, 24), "nearest"),
    resize(real(1, 32, 12, 12, 12), (24, 24, 24), "linear"),
    Case(op.Upsample(real(1, 128, 26, 26), [1.0, 1.0, 2.0, 2.0]), opset=9),
    Case(op.GridSample(real(8, 32, 40, 40), between(-1, 1, 8, 300, 4, 2)), "deformable attention"),
    Case(
        op.GridSample(real(1, 3, 256, 256), between(-1, 1, 1, 256, 256, 2), padding_mode="border")
    ),
    Case(op.GridSample(real(1, 4, 32, 32, 32), between(-1, 1, 1, 32, 32, 32, 3))),
    Case(op.AffineGrid(real(1, 2, 3), [1, 3, 256, 256])),
]

CASES = [*CONVOLUTIONS, *POOLS, *RESAMPLINGS]
