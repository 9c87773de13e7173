"""The cases of `python -m bench.operators`. Nothing here is timed."""

import numpy as np
import pytest

import ferrule
from bench.operator_cases import CASES, without_a_case
from bench.operator_cases.case import difference


def test_every_operator_has_a_case():
    assert without_a_case([*ferrule.supported_operators(), "Unheard"]) == ["Unheard"]


def test_no_two_cases_share_a_name():
    names = [case.name for case in CASES]
    assert [name for name in names if names.count(name) > 1] == []


@pytest.mark.parametrize(
    ("actual", "expected", "check"),
    [
        (np.float32([1, 2.001]), np.float32([1, 2]), "values"),
        (np.float32([1, np.nan]), np.float32([1, 2]), "values"),
        (np.float32([np.inf, 3]), np.float32([np.inf, 2]), "values"),
        (np.float64([1 + 1e-7]), np.float64([1]), "values"),
        (np.uint8([1]), np.uint8([2]), "values"),
        (np.uint8([0]), np.uint8([255]), "one step"),
        (np.int32([1]), np.int64([1]), "shapes"),
        (np.float32([1]), np.float32([[1]]), "shapes"),
        (np.array(["a"], object), np.array(["b"], object), "values"),
        ([], [np.float32([1])], "values"),
        ([{1: 0.5}], [{1: 0.6}], "values"),
        ([{1: 0.5}], [{2: 0.5}], "values"),
    ],
)
def test_a_wrong_result_is_found(actual, expected, check):
    assert difference([expected], [expected], check) is None
    assert difference([actual], [expected], check)
