"""Prints how far each engine's output is from ONNX Runtime's.

Much of an output is the same for every input: a detector's is mostly its grid. So the largest
error is divided by the largest change that a different input makes. 0 is exact, and about 1 is
as wrong as the answer for another input.
"""

import argparse
import functools

import numpy as np

from bench import engines, models, report
from bench.models import Array

REFERENCE = "onnxruntime"

# A near tie at top-k's cut can exchange one of the last rows for a row outside the output.
ROWS_AT_CUT = 3


def parts(name: str, output: Array, expected: Array) -> list[Array]:
    """Splits an output by unit, so that boxes in pixels do not hide an error in scores."""
    if name.startswith("yolo"):
        return [output[:, :4], output[:, 4:]]
    if name.startswith("rtdetr"):
        # A row is a box, a score and a class. Near ties reorder the rows, so each expected row is
        # paired with the nearest, and a wrong class pairs the wrong boxes. Sorted scores stay put.
        rows, wanted = output[0], expected[0, :-ROWS_AT_CUT]
        paired = rows[np.abs(wanted[:, None] - rows).sum(axis=2).argmin(axis=1)]
        return [paired[:, :2], paired[:, 2:4], paired[:, 4], rows[:, 4]]
    return [output]


def relative_error(name: str, actual: Array, expected: Array, other: Array) -> float:
    """The error of the worst part. `other` is the expected output for a different input.

    Infinite if `actual` has the wrong shape or type, or a value that is not finite.
    """
    if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
        return np.inf
    if not np.isfinite(actual).all():
        return np.inf
    split = (parts(name, output, expected) for output in (actual, expected, other))
    errors = []
    for actual_part, expected_part, other_part in zip(*split, strict=True):
        moved = np.abs(other_part - expected_part).max()
        if not 0 < moved < np.inf:
            raise ValueError(f"{name} cannot be judged: another input moves its output by {moved}")
        errors.append(float(np.abs(actual_part - expected_part).max() / moved))
    return max(errors)


@functools.cache
def reference_outputs(name: str) -> tuple[Array, Array]:
    """The expected output for `models.feeds(name)`, and that for seed 1. Shared: do not modify."""
    run = engines.load(REFERENCE, models.path(name))
    return run(models.feeds(name))[0], run(models.feeds(name, seed=1))[0]


def main() -> None:
    judged = [engine for engine in engines.NAMES if engine != REFERENCE]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["all"], help="names, main, extra or all")
    parser.add_argument("--engines", nargs="+", choices=judged, default=judged)
    args = parser.parse_args()
    files = {name: models.path(name) for name in models.select(args.models)}

    report.print_setup([*args.engines, REFERENCE])
    report.print_header(["Model", *args.engines])
    for name, file in files.items():
        expected, other = reference_outputs(name)
        outputs = (engines.load(engine, file)(models.feeds(name))[0] for engine in args.engines)
        errors = (relative_error(name, actual, expected, other) for actual in outputs)
        report.print_row([name, *(f"{error:.1e}" for error in errors)])


if __name__ == "__main__":
    main()
