"""Joins requests along their first axis, and finds out whether a model allows that."""

import itertools
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from ferrule._model import ModelInfo
from ferrule._serve import tensors
from ferrule._values import Array

Feeds = Mapping[str, Array]

_SELECTS = "so the values decide which rows come out"
_SCALES = "which takes one scale for all rows"
_OBSTACLES = {
    **dict.fromkeys(("Compress", "NonMaxSuppression", "NonZero", "Unique"), _SELECTS),
    **dict.fromkeys(
        ("DynamicQuantizeLinear", "DynamicQuantizeLSTM", "DynamicQuantizeMatMul"), _SCALES
    ),
    "Loop": "so one request could hold up the others",
}


def obstacle(info: ModelInfo) -> str | None:
    """Why the model must not be given batches, as far as its description shows."""
    for arg in info.inputs + info.outputs:
        if not arg.shape or isinstance(arg.shape[0], int):
            return f'"{arg.name}" has no dynamic first axis'
    for operator in info.operators:
        if reason := _OBSTACLES.get(operator.rpartition(".")[2]):
            return f"it has {operator}, {reason}"
    return None


def rows(feeds: Feeds) -> int:
    """0 unless all the inputs have as many."""
    counts = {len(array) if array.ndim else 0 for array in feeds.values()}
    return counts.pop() if len(counts) == 1 else 0


def key(feeds: Feeds, outputs: Sequence[str]) -> Hashable:
    """Requests with the same key can be joined."""
    shapes = frozenset((name, array.dtype, array.shape[1:]) for name, array in feeds.items())
    return shapes, tuple(outputs)


def join(parts: Sequence[Feeds]) -> Feeds:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def split(outputs: Sequence[Array], parts: Sequence[Feeds]) -> list[list[Array]] | None:
    """Each part's outputs. None unless every output has a row for each row of input."""
    bounds = [0, *itertools.accumulate(map(rows, parts))]
    if any(np.shape(output)[:1] != (bounds[-1],) for output in outputs):
        return None
    return [[output[a:b] for output in outputs] for a, b in itertools.pairwise(bounds)]


def between_decoys(parts: Sequence[Feeds]) -> list[Feeds]:
    """One very different row goes first and two last, so mixing shows even among equal requests."""

    def decoy(row: Array, scale: int) -> Array:
        if row.dtype == object:
            return np.full(row.shape, str(scale), object)
        with np.errstate(all="ignore"):
            # 0 and 1 are the integers that an index is likeliest to allow.
            different: Array = (abs(row) + 1) * scale if tensors.is_float(row) else row == 0
            return different.astype(row.dtype)

    first, last = (
        {name: decoy(a[:1], scale) for name, a in parts[0].items()} for scale in (99, -99)
    )
    return [first, *parts, last, last]


def agree(together: Array, alone: Array, is_float32: bool) -> bool:
    """Up to rounding, since a larger batch may get another kernel."""
    if together.shape != alone.shape or not tensors.is_float(alone):
        return bool(np.array_equal(together, alone))
    share = 1e-4 if is_float32 and alone.itemsize >= 4 else 2e-2
    together, alone = together.astype(np.float64), alone.astype(np.float64)
    largest = np.max(abs(alone), initial=0, where=np.isfinite(alone))
    return np.allclose(together, alone, rtol=0, atol=share * largest, equal_nan=True)
