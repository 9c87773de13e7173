"""Prints the median time of one run at batch 1, for ferrule and its peers.

There are three comparisons. `float32` holds every engine to it. `fast` sets ferrule's
precision="fast" against the peers' defaults. `int8` gives one quantised file to every engine, each
at its defaults. The last two also time ferrule on the float32 model.

Run nothing else meanwhile.
"""

import argparse
import statistics
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from bench import chart, engines, models, report, timing

COMPARISONS: dict[str, engines.Precision] = {
    "float32": "float32",
    "fast": "fast",
    "int8": "default",
}
OWN_FLOAT32 = "ferrule float32"


def action(engine: str, name: str, threads: int, precision: engines.Precision) -> timing.Action:
    if engine == OWN_FLOAT32:
        return action("ferrule", models.INT8.get(name, name), threads, "float32")
    return partial(engines.load(engine, models.path(name), threads, precision), models.feeds(name))


def run_once(engine: str, name: str, precision: engines.Precision) -> None:
    action(engine, name, 1, precision)()


def can_run(peer: str, name: str, precision: engines.Precision) -> bool:
    """Tries it in a process of its own, since a peer may crash."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        failure = pool.submit(run_once, peer, name, precision).exception()
    if failure:
        print(f"{peer} fails on {name}: {failure!r:.300}", file=sys.stderr)
    return failure is None


def speed_up(times: dict[str, list[float]], rivals: Sequence[str]) -> float | None:
    """ferrule's, over the fastest of the rivals that ran."""
    ratios = (timing.ratio(times[each], times["ferrule"]) for each in rivals if each in times)
    return min(ratios, default=None)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compare", choices=COMPARISONS, default="float32")
    parser.add_argument(
        "--models", nargs="+", default=["main"], help="names, main, extra, all or varied"
    )
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--engines", nargs="+", choices=engines.NAMES, default=engines.NAMES)
    parser.add_argument("--seconds", type=float, default=3, help="at least, for each cell")
    parser.add_argument("--rounds", type=int, default=9, help="at least, for each row")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios, as in a.svg")
    args = parser.parse_args()
    if args.chart and not {"ferrule"} < set(args.engines):
        parser.error("--chart needs ferrule and a peer among the engines")
    return args


def main() -> None:
    args = parse_arguments()
    precision = COMPARISONS[args.compare]
    names = (models.select_int8 if args.compare == "int8" else models.select)(args.models)
    for name in names:
        models.path(name)  # A missing file is an error now, and not after minutes.

    peers = [engine for engine in args.engines if engine in engines.PEERS]
    timed = list(args.engines)
    rivals: dict[str, list[str]] = {}  # For each column of ratios.
    if "ferrule" in timed and peers:
        rivals["faster peer / ferrule"] = peers
    if "ferrule" in timed and args.compare != "float32":
        timed.append(OWN_FLOAT32)
        rivals[f"its float32 / {args.compare}"] = [OWN_FLOAT32]

    report.print_setup(args.engines)
    report.print_header(["Model", "Threads", *(f"{each}, ms" for each in timed), *rivals])
    charted: dict[int, dict[str, float]] = {threads: {} for threads in args.threads}
    for name in names:
        working = [each for each in timed if each not in peers or can_run(each, name, precision)]
        for threads in args.threads:
            actions = {each: action(each, name, threads, precision) for each in working}
            times = (
                timing.turns(actions, args.rounds, args.seconds * len(actions)) if actions else {}
            )
            ms = {each: f"{1000 * statistics.median(times[each]):.2f}" for each in times}
            ratios = [speed_up(times, column) for column in rivals.values()]
            cells = [ms.get(each, "fails") for each in timed]
            cells += [f"{ratio:.2f}" if ratio else "" for ratio in ratios]
            report.print_row([name, str(threads), *cells])
            if args.chart and ratios[0]:
                charted[threads][name] = ratios[0]
    if args.chart:
        chart.draw(charted, peers, args.compare, args.chart)


if __name__ == "__main__":
    main()
