"""The cases of `python -m bench.operators`, at the sizes and in the types of real models."""

from collections.abc import Iterable

from bench.operator_cases import (
    classical,
    containers,
    contrib,
    elementwise,
    generation,
    movement,
    products,
    quantised,
    reductions,
    selection,
    signals,
    transformers,
    windows,
)

FAMILIES = (
    elementwise,
    movement,
    windows,
    products,
    reductions,
    selection,
    signals,
    quantised,
    containers,
    classical,
    contrib,
    transformers,
    generation,
)
CASES = [case for family in FAMILIES for case in family.CASES]


def without_a_case(operators: Iterable[str]) -> list[str]:
    return sorted(set(operators) - {case.subject for case in CASES})
