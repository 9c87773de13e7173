"""Operators that move elements and compute nothing."""

import numpy as np

from bench.operator_cases.case import Case
from bench.operator_cases.graphs import (
    Tensor,
    below,
    data,
    distinct,
    given,
    mask,
    op,
    real,
    weight,
)

MAPS = (1, 64, 56, 56)
END = 2**62


def transpose(dtype: str, shape: tuple[int, ...], *perm: int) -> Case:
    return Case(op.Transpose(data(dtype, *shape), perm=perm), "by " + "".join(map(str, perm)))


def concat(dtype: str, shape: tuple[int, ...], count: int, axis: int) -> Case:
    parts = (data(dtype, *shape) for _ in range(count))
    return Case(op.Concat(*parts, axis=axis), f"{count} along axis {axis}")


def pad(dtype: str, shape: tuple[int, ...], mode: str, width: int, *axes: int) -> Case:
    widths = [width * (axis in axes) for axis in range(len(shape))]
    return Case(op.Pad(data(dtype, *shape), 2 * widths, mode=mode), mode)


def places(shape: tuple[int, ...], count: int) -> Tensor:
    """Rows of coordinates within `shape`, no two alike."""
    flat = distinct(int(np.prod(shape)), count)
    return Tensor(
        (count, len(shape)),
        "int64",
        lambda rng: np.column_stack(np.unravel_index(flat.array(rng), shape)),
    )


VIEWS = [
    *(Case(op[name](real(*MAPS))) for name in ("Identity", "Flatten", "Shape", "Size", "Dropout")),
    *(Case(op[name](real(*MAPS))) for name in ("MemcpyFromHost", "MemcpyToHost")),
    *(Case(op[name](real(*MAPS), [0])) for name in ("Squeeze", "Unsqueeze")),
    Case(op.Reshape(real(1, 256, 768), [1, 256, 12, 64])),
]

REORDERINGS = [
    transpose("float32", (768, 768), 1, 0),
    transpose("float32", MAPS, 0, 2, 3, 1),
    transpose("float32", (1, 56, 56, 64), 0, 3, 1, 2),
    transpose("float32", (1, 256, 12, 64), 0, 2, 1, 3),
    transpose("float32", (1, 256, 12, 64), 0, 2, 3, 1),
    transpose("float32", (1, 84, 8400), 0, 2, 1),
    transpose("float32", (1, 3, 480, 640), 0, 2, 3, 1),
    transpose("float32", (1, 8, 7, 8, 7, 96), 0, 1, 3, 2, 4, 5),
    transpose("float32", (1, 3, 2, 2, 128, 128), 0, 1, 4, 2, 5, 3),
    transpose("uint8", (1, 480, 640, 3), 0, 3, 1, 2),
    transpose("uint8", MAPS, 0, 2, 3, 1),
    transpose("float16", (1, 256, 12, 64), 0, 2, 3, 1),
    transpose("int64", (4, 25000), 1, 0),
    transpose("float64", (512, 512), 1, 0),
    Case(op.DepthToSpace(real(1, 48, 96, 96), blocksize=4, mode="CRD"), "CRD"),
    Case(op.DepthToSpace(real(1, 256, 32, 32), blocksize=2), "DCR"),
    Case(op.SpaceToDepth(real(1, 3, 320, 320), blocksize=2)),
    Case(op.ReverseSequence(real(100, 8, 256), given([100, 90, 80, 75, 60, 50, 31, 9]))),
]

PARTS = [
    Case(op.Slice(real(1, 128, 56, 56), [64], [END], [1]), "channels"),
    Case(op.Slice(real(1, 12, 512, 64), [32], [END], [3]), "half of each row"),
    Case(op.Slice(real(25200, 85), [0], [4], [1]), "short rows"),
    Case(op.Slice(real(1, 3, 640, 640), [0, 1], [END, END], [2, 3], [2, 2]), "every other"),
    Case(op.Slice(real(1, 192, 800), [-1], [-END], [2], [-1]), "backwards"),
    Case(op.Slice(data("uint8", 480, 640, 3), [-1], [-END], [2], [-1]), "BGR to RGB"),
    Case(op.Slice(data("float16", 1, 12, 512, 64), [0], [END], [3], [2]), "every other"),
    Case(op.Slice(data("int64", 512, 512), [0, 0], [384, 384]), "a corner"),
    Case(op.DynamicSlice(real(1, 512, 768), given([0]), given([256]), given([1])), opset=9),
    Case(op.Crop(real(*MAPS), border=[4, 4, 4, 4]), opset=9),
    Case(op.CenterCropPad(data("uint8", 480, 640, 3), [448, 448], axes=[0, 1])),
    Case(op.Split(real(1, 64, 80, 80), axis=1, num_outputs=2, outputs=2), "channels"),
    Case(op.Split(real(1, 128, 2304), axis=2, num_outputs=3, outputs=3), "last axis"),
    Case(op.Split(real(25200, 4), axis=1, num_outputs=4, outputs=4), "columns"),
    concat("float32", MAPS, 2, 1),
    concat("float32", (1, 12, 256, 32), 2, 3),
    concat("float32", (25200, 1), 4, 1),
    concat("uint8", (480, 640, 1), 3, 2),
    concat("int64", (20000, 1), 3, 1),
    *(
        Case(op.Concat(data(each, 1, 12, 511, 64), data(each, 1, 12, 1, 64), axis=2), "a cache")
        for each in ("float32", "float16")
    ),
]

ENLARGEMENTS = [
    pad("float32", MAPS, "constant", 1, 2, 3),
    pad("float32", MAPS, "reflect", 3, 2, 3),
    pad("float32", MAPS, "wrap", 1, 2, 3),
    pad("float32", (1, 128, 2400), "reflect", 3, 2),
    pad("float32", (1, 16, 24, 24, 24), "edge", 1, 2, 3, 4),
    pad("uint8", (480, 640, 3), "constant", 80, 0, 1),
    pad("float16", MAPS, "constant", 1, 2, 3),
    pad("int64", (256, 500), "constant", 6, 1),
    Case(op.Tile(real(1, 300, 256), [16, 1, 1]), "16 times"),
    Case(op.Tile(real(1, 8400, 1), [1, 1, 80]), "each element"),
    Case(op.Tile(data("int64", 1, 300, 1), [1, 1, 256]), "each element"),
    Case(op.Tile(data("uint8", 480, 640, 1), [1, 1, 3]), "grey to colour"),
    Case(op.Expand(real(1, 4, 1, 256, 64), [1, 4, 4, 256, 64]), "shared heads"),
    Case(op.Expand(real(1, 256, 1, 1), [1, 256, 32, 32]), "each element"),
    Case(op.Expand(data("int64", 1, 128, 128), [12, 128, 128])),
    Case(op.Expand(mask(1, 1, 1, 512), [1, 1, 512, 512])),
    *(Case(op.Trilu(data(each, 512, 512), upper=0)) for each in ("float32", "int64", "bool")),
    Case(op.OneHot(below(1000, 256), 1000, [0.0, 1.0])),
    Case(op.OneHot(below(21, 1, 128, 128), 21, [0.0, 1.0], axis=1), "channels"),
]

GATHERS = [
    Case(op.Gather(weight(8000, 384), below(8000, 1, 512)), "embeddings"),
    Case(op.Gather(data("uint8", 8000, 384).fixed(), below(8000, 1, 512)), "embeddings in bytes"),
    Case(op.Gather(real(1, 84, 8400), below(8400, 1000), axis=2), "last axis"),
    Case(op.Gather(real(25200, 4), below(25200, 5000)), "short rows"),
    Case(op.Gather(real(25200, 6), 4, axis=1), "a column"),
    Case(op.Gather(real(3, 1, 12, 256, 64), 1), "a third"),
    Case(op.Gather(data("int64", 100_000), below(100_000, 50_000)), "elements"),
    Case(op.GatherElements(real(12, 256, 256), below(256, 12, 256, 256), axis=2), "last axis"),
    Case(op.GatherElements(real(1, 8400, 256), below(8400, 1, 300, 256), axis=1), "middle axis"),
    Case(op.GatherND(real(64, 64, 128), places((64, 64), 2000)), "rows"),
    Case(op.GatherND(real(512, 512), places((512, 512), 20000)), "elements"),
    Case(op.GatherND(real(8, 512, 256), below(512, 8, 76, 1), batch_dims=1), "batches"),
]

SCATTERS = [
    Case(op.ScatterND(real(40000, 16), places((40000,), 20000), real(20000, 16)), "20,000 rows"),
    Case(op.ScatterND(real(512, 512), places((512, 512), 20000), real(20000)), "elements"),
    Case(
        op.ScatterND(real(2708, 64), places((2708,), 2000), real(2000, 64), reduction="add"), "add"
    ),
    Case(op.ScatterElements(real(64, 8000), distinct(8000, 64, 500), real(64, 500), axis=1)),
    *(
        Case(
            op.ScatterElements(
                real(2708, 16), below(2708, 10556, 16), real(10556, 16), reduction=how
            ),
            how,
        )
        for how in ("add", "max")
    ),
    Case(op.Scatter(real(256, 1000), distinct(1000, 256, 50), real(256, 50), axis=1), opset=9),
    Case(op.TensorScatter(real(1, 8, 512, 64), real(1, 8, 1, 64), given([300])), opset=24),
]

CASES = [*VIEWS, *REORDERINGS, *PARTS, *ENLARGEMENTS, *GATHERS, *SCATTERS]
