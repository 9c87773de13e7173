"""Prints the runs per second that several threads get from one loaded model.

ferrule has its default options. For several callers, ONNX Runtime gets the better of its default
and one thread a run, and OpenVINO its THROUGHPUT hint and a request for each caller. Run nothing
else meanwhile.
"""

import argparse
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from bench import engines, models, report, timing


def setups(engine: str, file: Path, callers: int) -> list[engines.Shared]:
    """The ways in which the engine may suit so many callers."""
    if callers > 1 and engine == "openvino":
        return [engines.share_openvino(file, hint="THROUGHPUT")]
    if callers > 1 and engine == "onnxruntime":
        return [engines.share(engine, file), engines.share(engine, file, threads=1)]
    return [engines.share(engine, file)]


def crowd(shared: engines.Shared, feeds: models.Feeds, callers: int, total: int) -> timing.Action:
    """An action in which `callers` threads do equal parts of `total` runs."""
    runs = [shared() for _ in range(callers)]
    threads = ThreadPoolExecutor(callers)
    call = partial(engines.repeat, feeds=feeds, count=total // callers)
    return lambda: list(threads.map(call, runs))


def rates(name: str, counts: Sequence[int], rounds: int) -> dict[int, dict[str, float]]:
    """Runs per second, by the number of callers and the engine."""
    total, feeds = math.lcm(*counts), models.feeds(name)
    # Each crowd has a session of its own, so that its turns find it as a steady load would.
    crowds = {
        (callers, engine, index): crowd(shared, feeds, callers, total)
        for callers in counts
        for engine in engines.NAMES
        for index, shared in enumerate(setups(engine, models.path(name), callers))
    }
    best = {callers: dict.fromkeys(engines.NAMES, 0.0) for callers in counts}
    for (callers, engine, _), seconds in timing.medians(crowds, rounds).items():
        best[callers][engine] = max(best[callers][engine], total / seconds)
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", nargs="+", default=["yolov8n"], help="names, main, extra or all"
    )
    parser.add_argument("--callers", nargs="+", type=int, default=[1, 2, 8, 32])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    report.print_setup(engines.NAMES)
    titles = ["Model", "Callers", *(f"{engine}, runs/s" for engine in engines.NAMES)]
    report.print_header([*titles, "ferrule / faster peer", "ferrule / its best"])
    for name in models.select(args.models):
        rows = rates(name, args.callers, args.rounds)
        own_best = max(row["ferrule"] for row in rows.values())
        for callers, row in rows.items():
            peer_best = max(row[peer] for peer in engines.PEERS)
            ratios = (f"{row['ferrule'] / best:.2f}" for best in (peer_best, own_best))
            cells = (f"{row[engine]:.1f}" for engine in engines.NAMES)
            report.print_row([name, str(callers), *cells, *ratios])


if __name__ == "__main__":
    main()
