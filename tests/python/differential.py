"""Runs seeded random models on ferrule and on ONNX Runtime, and reports where they differ.

    differential.py --seconds 60          from a fresh seed
    differential.py --seed 123 --cases 1  that case again, with its model and results

A model that ONNX Runtime refuses, or dies of, is no difference. The exit status is 1 if there is a
difference that known_differences.py does not list.
"""

import argparse
import collections
import itertools
import random
import sys
import time

import numpy as np
import onnx

from engines import FERRULE, ONNX_RUNTIME
from known_differences import UNWRITTEN, known_for
from random_models import draw_case, float_types

TOLERANCES = {np.dtype("f2"): 4e-3, np.dtype("f4"): 2e-5, np.dtype("f8"): 1e-6}


def difference(ours, theirs, scale=1, rounding=()):
    """How two results differ, or None. Only floats may differ at all, by the rounding of the
    coarsest type in `rounding`."""
    if isinstance(ours, str):
        return ours
    if isinstance(theirs, list):
        if not isinstance(ours, list) or len(ours) != len(theirs):
            return "another number of items"
        pairs = zip(ours, theirs, strict=True)
        return next(filter(None, (difference(*pair, scale, rounding) for pair in pairs)), None)
    if (ours.dtype, ours.shape) != (theirs.dtype, theirs.shape):
        return f"{ours.dtype}{list(ours.shape)} for {theirs.dtype}{list(theirs.shape)}"
    if theirs.dtype.kind == "f":
        tolerance = max(TOLERANCES[dtype] for dtype in (*rounding, theirs.dtype)) if rounding else 0
        ours, theirs = ours.astype(float), theirs.astype(float)
        largest = np.abs(theirs[np.isfinite(theirs)]).max(initial=scale)
        same = np.isclose(ours, theirs, tolerance, tolerance * min(largest, 64), equal_nan=True)
    else:
        same = np.asarray(ours == theirs)
    if same.all():
        return None
    return f"{ours[~same][0]!r} for {theirs[~same][0]!r}, and {(~same).sum()} of {same.size} differ"


def is_unwritten(arguments, theirs):
    """Whether ONNX Runtime's results change with what fills its memory."""
    ONNX_RUNTIME.stop()
    return difference(ONNX_RUNTIME(*arguments, 0xBB), theirs) is not None


def evaluate(node):
    """A node's results, if it may be part of a graph: a known difference would spread."""
    if any(isinstance(x, list) for x in node.feeds.values()):
        return None
    arguments = node.model("dynamic"), node.feeds
    theirs = ONNX_RUNTIME(*arguments)
    if isinstance(theirs, str):
        return None
    ours = FERRULE(*arguments)
    if known_for(node, ours, theirs):
        return None
    differs = difference(ours, theirs, rounding=float_types([node]))
    return None if differs and is_unwritten(arguments, theirs) else theirs


def judge(seed, shows=False):
    """The outcome, and a line to report if it is an unlisted difference."""
    case = draw_case(seed, evaluate)
    arguments = case.model.SerializeToString(), case.feeds
    theirs = ONNX_RUNTIME(*arguments)
    if shows:
        print(onnx.printer.to_text(case.model), case.feeds, sep="\n")
        print("ONNX Runtime:", theirs, "\nferrule:", FERRULE(*arguments))
    if isinstance(theirs, str):
        return "not run by ONNX Runtime", None
    ours = FERRULE(*arguments)
    found = difference(ours, theirs, case.scale, case.rounding)
    if found is None:
        return "equal", None
    if ours not in ("crashed", "hung") if isinstance(ours, str) else True:
        if known := case.node and known_for(case.node, ours, theirs):
            return known, None
        if is_unwritten(arguments, theirs):
            return UNWRITTEN, None
    return "UNLISTED", f"seed {seed}: {case.title}: {found}"


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**12), help="the first")
    parser.add_argument("--seconds", type=float, default=float("inf"))
    parser.add_argument("--cases", type=int)
    arguments = parser.parse_args()
    print(f"from seed {arguments.seed}", flush=True)
    end = time.monotonic() + arguments.seconds
    outcomes = collections.Counter()
    for seed in itertools.islice(itertools.count(arguments.seed), arguments.cases):
        outcome, report = judge(seed, shows=arguments.cases == 1)
        outcomes[outcome] += 1
        if report:
            print(report, flush=True)
        if time.monotonic() > end:
            break
    for outcome, count in outcomes.most_common():
        print(f"{count:8} {outcome}")
    return 1 if outcomes["UNLISTED"] else 0


if __name__ == "__main__":
    sys.exit(main())
