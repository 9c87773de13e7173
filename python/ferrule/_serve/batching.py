"""Joins requests along their first axis, and finds out whether a model allows that."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence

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


def split(outputs: Sequence[Array], parts: Sequence[Feeds]) -> list[list[Array]]:
    """Each part's outputs."""
    bounds = [0, *itertools.accumulate(map(rows, parts))]
    if any(np.shape(output)[:1] != (bounds[-1],) for output in outputs):
        raise ValueError("an output lacks a row for each row of input")
    return [[output[a:b] for output in outputs] for a, b in itertools.pairwise(bounds)]


def mixes_rows(feeds: Feeds, run: Callable[[Sequence[Feeds]], list[list[Array]]]) -> bool:
    """Runs the four pairs of a real row and a very different one.

    All have one shape, and so the same kernels: a row's bits must not depend on its neighbour.
    """
    real = {name: array[:1] for name, array in feeds.items()}
    decoy = {name: _decoy(row) for name, row in real.items()}
    (aa, ab), (ba, bb) = ([run([p, q]) for q in (real, decoy)] for p in (real, decoy))
    pairs = [(aa[0], ab[0]), (ba[0], bb[0]), (aa[1], ba[1]), (ab[1], bb[1])]
    return not all(_is_same(*each) for pair in pairs for each in zip(*pair, strict=True))


def agree(together: Array, alone: Array, is_float32: bool) -> bool:
    """Up to rounding, since a larger batch may get another kernel."""
    if together.shape != alone.shape or not tensors.is_float(alone):
        return _is_same(together, alone)
    share = 1e-4 if is_float32 and alone.itemsize >= 4 else 2e-2
    together, alone = together.astype(np.float64), alone.astype(np.float64)
    largest = np.max(abs(alone), initial=0, where=np.isfinite(alone))
    return np.allclose(together, alone, rtol=0, atol=share * largest, equal_nan=True)


def _is_same(a: Array, b: Array) -> bool:
    return a.shape == b.shape and bool(np.all((a == b) | ((a != a) & (b != b))))  # NaNs are alike.


def _decoy(row: Array) -> Array:
    if row.dtype == object:
        return np.full(row.shape, "decoy", object)
    with np.errstate(all="ignore"):
        # 0 and 1 are the integers that an index is likeliest to allow.
        different: Array = (abs(row) + 1) * 9 if tensors.is_float(row) else row == 0
        return different.astype(row.dtype)
