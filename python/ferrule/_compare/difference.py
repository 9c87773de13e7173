"""How far one value is from another, and how far it may be."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

WORST_FACTOR = 10
"""One element may be off by this many tolerances."""

_PROBABILITY_STEP = 2.0**-22  # A sigmoid near 0 is often computed as a difference from 1.
_MASK = -1e4  # Values from here down stand for minus infinity.
_FILLER = 1e9  # And from here up for infinity, as in a padded list of distances.
_SHORTEST_SLICE = 16  # Fewer elements say little of their typical size.
_SLICE_FLOOR = 1e-3  # A slice counts as at least this share of the whole tensor's size.


@dataclass(frozen=True)
class Tolerance:
    limit: float
    reason: str
    node_limit: float
    """For one node on equal inputs, where no rounding has piled up."""
    step: float
    """The relative size of one rounding."""
    quantised: bool = False
    """Whether 8-bit integers are rounded numbers, which may be one apart."""


@dataclass(frozen=True)
class Difference:
    """Each element's error is its distance from the expected one, over the sum of that one's size
    and the typical size around it."""

    error: float = 0.0
    """The root mean square of the elements' errors. Infinite if the values cannot be near."""
    worst: float = 0.0
    """The greatest of them."""
    absolute: float = 0.0
    """The greatest distance."""
    note: str = ""

    def __str__(self) -> str:
        return (
            f"error {self.error:.2g}, worst {self.worst:.2g}"
            if self.error < math.inf
            else self.note
        )

    def within(self, tolerance: Tolerance) -> bool:
        return self.excess <= tolerance.limit

    @property
    def excess(self) -> float:
        """The least tolerance that it is within."""
        return max(self.error, self.worst / WORST_FACTOR)


def greatest(differences: list[Difference]) -> Difference:
    return max(differences, key=lambda each: each.excess, default=Difference())


def describe(value: object) -> str:
    """Such as "float32 [1, 3]"."""
    if isinstance(value, list):
        return f"sequence of {len(value)}"
    if isinstance(value, dict):
        return f"map of {len(value)}"
    if value is None:
        return "none"
    array = np.asarray(value)
    return f"{'string' if _is_text(array) else array.dtype.name} {list(array.shape)}"


def measure(
    got: Any, expected: Any, quantised: bool = False, any_float: bool = False
) -> Difference:
    """With `any_float`, two types of floating point count as the same type."""
    if any_float and all(isinstance(x, np.ndarray) and is_float(x) for x in (got, expected)):
        common = np.result_type(_wide(got), _wide(expected))
        got, expected = got.astype(common), expected.astype(common)
    if describe(got) != describe(expected):
        return _unlike(f"{describe(got)}, expected {describe(expected)}")
    if isinstance(got, list):
        items = [measure(*pair, quantised, any_float) for pair in zip(got, expected, strict=True)]
        found = greatest(items)
        return (
            replace(found, note=f"item {items.index(found)}: {found.note}") if found.note else found
        )
    if isinstance(got, dict):
        if got.keys() != expected.keys():
            return _unlike("the keys differ")
        return measure(np.array([got[key] for key in expected]), np.array([*expected.values()]))
    if got is None:
        return Difference()
    got, expected = np.asarray(got), np.asarray(expected)
    if is_float(got):
        return _between_numbers(_wide(got), _wide(expected), 0)
    if quantised and got.dtype in (np.int8, np.uint8):
        return _between_numbers(_wide(got), _wide(expected), 1)
    unequal = np.asarray(got != expected)
    return _unlike(_count(unequal, got, expected)) if unequal.any() else Difference()


def proves_little(value: object) -> bool:
    """Whether a wrong engine could well have given this output too."""
    if not isinstance(value, np.ndarray):
        return not value
    if value.size == 0:
        return True
    if not is_float(value):
        return value.size >= _SHORTEST_SLICE and bool((value == value.flat[0]).all())
    finite = _wide(value)[np.isfinite(value)]
    return bool(np.isreal(finite).all() and ((finite >= 0) & (finite < 1e-5)).all())


def is_float(array: Array) -> bool:
    return "float" in array.dtype.name or array.dtype.kind == "c"


def _is_text(array: Array) -> bool:
    return array.dtype.kind in "OUS"


def _wide(array: Array) -> Array:
    """In a type that NumPy computes with."""
    return array if array.dtype.kind in "fc" and array.itemsize >= 4 else array.astype(np.float32)


def _unlike(note: str) -> Difference:
    return Difference(math.inf, math.inf, math.inf, note)


def _count(unequal: Array, got: Array, expected: Array) -> str:
    first = np.unravel_index(unequal.argmax(), unequal.shape)
    return (
        f"{unequal.sum()} of {unequal.size} differ; at {[int(index) for index in first]} it is "
        f"{got.item(*first)!r:.40}, expected {expected.item(*first)!r:.40}"
    )


@np.errstate(all="ignore")
def _between_numbers(got: Array, expected: Array, step: float) -> Difference:
    got, expected = np.atleast_1d(got, expected)
    equal = got == expected
    if equal.all():
        return Difference()
    finite = np.isfinite(got) & np.isfinite(expected)
    if not finite.all():
        unequal = ~(finite | equal | (np.isnan(got) & np.isnan(expected)))
        if unequal.any():
            return _unlike(f"NaN or infinity: {_count(unequal, got, expected)}")
    counted = finite & ~(equal & ((expected.real <= _MASK) | (expected.real >= _FILLER)))
    if not counted.all():
        got, expected = np.where(counted, got, 0), np.where(counted, expected, 0)
    errors, size = np.abs(got - expected), np.abs(expected)
    absolute, largest = float(errors.max()), float(size.max())
    if not step and largest <= 1 and expected.real.min() >= 0:
        step = _PROBABILITY_STEP
    if absolute <= step:
        return Difference(absolute=absolute)
    unit = largest or absolute  # So that no square overflows.
    size /= unit
    gain = _root_mean_square(np.abs(got) / unit) / _root_mean_square(size) if largest else 1
    size += _typical(size) if largest else 1
    if step:
        errors = np.maximum(errors - step, 0)
    errors /= unit
    errors /= size
    note = f"{gain:.2f} times the expected size" if 0.02 < abs(gain - 1) < 1000 else ""
    return Difference(_root_mean_square(errors), float(errors.max()), absolute, note)


def _root_mean_square(array: Array) -> float:
    return math.sqrt(np.square(array).mean())


def _typical(size: Array) -> Any:
    """For each element, the least root mean square among the slices that hold it. So a detector's
    scores are not measured against its coordinates."""
    squares = size**2
    whole = typical = np.sqrt(squares.mean())
    for axis, length in enumerate(size.shape):
        if length > 1 and size.size // length >= _SHORTEST_SLICE:
            others = tuple(each for each in range(size.ndim) if each != axis)
            typical = np.minimum(typical, np.sqrt(squares.mean(others, keepdims=True)))
    return np.maximum(typical, whole * _SLICE_FLOOR)
