"""Prints the time of every operator, beside ONNX Runtime. A ratio is its time over ferrule's.

Fails if an operator has no case, or if a result is wrong. Run nothing else meanwhile.
"""

import argparse
import re
import statistics
import sys
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
from onnx.reference import ReferenceEvaluator

import ferrule
from bench import engines, report, timing
from bench.accuracy import REFERENCE
from bench.models import Array, Feeds
from bench.operator_cases import CASES, contrib, without_a_case
from bench.operator_cases.case import Case, difference

# A case is listed as slow if it takes longer than this, and its ratio is lower than that.
NOTICEABLE_SECONDS = 20e-6
SLOW_RATIO = 0.9

# Under this, noise could decide whether a case is slow, so it gets nine times the rounds.
CLOSE_RATIO = 1.2

# By default, ONNX Runtime's idle threads spin for some 50 ms, and waiting for that would be most
# of the sweep. This is long enough to keep them awake from one call to the next.
SPIN_MICROSECONDS = 1000


class Result(NamedTuple):
    ours: float  # Seconds.
    theirs: float | None = None
    ratio: float | None = None

    def cells(self) -> list[str]:
        times = [f"{1e6 * each:.1f}" if each else "" for each in (self.ours, self.theirs)]
        return [*times, f"{self.ratio:.2f}" if self.ratio else ""]


def action(engine: str, model: bytes, feeds: Feeds, threads: int) -> timing.Action:
    options = engines.session_options(engine, threads)
    if engine == REFERENCE:
        options.add_session_config_entry(
            "session.intra_op.spin_duration_us", str(SPIN_MICROSECONDS)
        )
    return partial(import_module(engine).InferenceSession(model, options).run, None, feeds)


def evaluate(model: bytes, feeds: Feeds) -> list[Array]:
    """By onnx's own evaluator, which leaves some results of float32 in float64."""
    outputs: Any = ReferenceEvaluator(model, new_ops=contrib.REFERENCES).run(None, feeds)
    timing.settle()  # NumPy's threads spin too.
    return [y.astype(np.float32) if y.dtype == np.float64 else y for y in outputs]


def measure(
    case: Case, model: bytes, feeds: Feeds, threads: int, rounds: int
) -> tuple[Result, str | None]:
    """The times, and how ferrule's outputs are wrong if they are."""
    names = ["ferrule"] if case.check in ("no peer", "no judge") else ["ferrule", REFERENCE]
    actions = {engine: action(engine, model, feeds, threads) for engine in names}
    peer_judges = REFERENCE in actions and case.check != "inexact peer"
    judge = actions[REFERENCE] if peer_judges else partial(evaluate, model, feeds)
    results = actions["ferrule"]()
    mismatch = None if case.check == "no judge" else difference(results, judge(), case.check)

    pause = 0 if threads == 1 else 1.5e-6 * SPIN_MICROSECONDS
    times = timing.brief_turns(actions, rounds, pause)
    if REFERENCE in times and timing.ratio(times[REFERENCE], times["ferrule"]) < CLOSE_RATIO:
        for engine, more in timing.brief_turns(actions, 8 * rounds, pause).items():
            times[engine] += more
    ours = statistics.median(times["ferrule"])
    if REFERENCE not in times:
        return Result(ours), mismatch
    ratio = timing.ratio(times[REFERENCE], times["ferrule"])
    return Result(ours, statistics.median(times[REFERENCE]), ratio), mismatch


def print_summary(threads: int, results: dict[str, Result]) -> None:
    ratios = {name: each.ratio for name, each in results.items() if each.ratio}
    if not ratios:
        return
    slow = [
        name
        for name in sorted(ratios, key=ratios.__getitem__)
        if ratios[name] < SLOW_RATIO and results[name].ours > NOTICEABLE_SECONDS
    ]
    print(
        f"\nAt {threads} thread{'s' * (threads != 1)}, the geometric mean of {len(ratios)} ratios"
        f" is {statistics.geometric_mean(ratios.values()):.2f}. Cases that take over"
        f" {1e6 * NOTICEABLE_SECONDS:.0f} µs and are under {SLOW_RATIO}: {len(slow)}.\n"
    )
    for name in slow:
        print(f"- {ratios[name]:.2f} {name}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="a regex to find in cases' names")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    if missing := without_a_case(ferrule.supported_operators()):
        sys.exit(f"operators without a case: {', '.join(missing)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    cases = [case for case in CASES if re.search(args.pattern, case.name)]
    if not cases:
        parser.error(f"no case matches {args.pattern}")

    # glibc maps each large block afresh until one as large has been freed. Without this, a case's
    # time would depend on the cases before it.
    np.empty(31 << 20, np.uint8)

    report.print_setup(["ferrule", REFERENCE])
    titles = ("ferrule at {}, µs", "ONNX Runtime at {}, µs", "Ratio at {}")
    report.print_header(
        ["Case", *(title.format(each) for each in args.threads for title in titles)]
    )
    results: dict[int, dict[str, Result]] = {threads: {} for threads in args.threads}
    failures = []
    for case in cases:
        model, feeds = case.build()
        cells = []
        for threads in args.threads:
            try:
                result, failure = measure(case, model, feeds, threads, args.rounds)
                results[threads][case.name] = result
                cells += result.cells()
            except Exception as error:  # One refusal should not cost the rest of the table.
                failure = repr(error)
                cells += ["fails", "", ""]
            if failure:
                failures.append(f"- {case.name}, at {threads}: {failure}")
        report.print_row([case.name, *cells])

    for threads, column in results.items():
        print_summary(threads, column)
    if failures:
        sys.exit("\nFailures:\n" + "\n".join(failures))


if __name__ == "__main__":
    main()
