"""Runs a model on two engines, or two models on one, and finds where their results part."""

from ferrule._compare.comparison import compare
from ferrule._compare.report import Comparison

__all__ = ["Comparison", "compare"]

Comparison.__module__ = compare.__module__ = "ferrule"
