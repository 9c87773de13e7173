"""Operators of ONNX Runtime."""

from bench.operator_cases.case import Case

CASES: list[Case] = []
