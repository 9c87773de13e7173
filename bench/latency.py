"""Prints the median time of one run at batch 1, for ferrule and its peers.

Run nothing else meanwhile.
"""

import argparse
import statistics
import time
from collections.abc import Mapping

from bench import engines, models, report

ROUNDS = 8
PAUSE_SECONDS = 0.25  # An engine's threads spin after a run, and would slow the next engine.


def time_turn(run: engines.Run, feeds: models.Feeds, seconds: float) -> list[float]:
    """The seconds taken by each of one or more consecutive runs."""
    time.sleep(PAUSE_SECONDS)
    run(feeds)  # Untimed: it wakes the threads and refills the caches.
    times = []
    deadline = time.perf_counter() + seconds
    while True:
        start = time.perf_counter()
        run(feeds)
        end = time.perf_counter()
        times.append(end - start)
        if end >= deadline:
            return times


def median_ms(
    runs: Mapping[str, engines.Run], feeds: models.Feeds, seconds: float
) -> dict[str, float]:
    """Times each engine for about `seconds`, in turns, so that a busy spell slows all alike."""
    times: dict[str, list[float]] = {engine: [] for engine in runs}
    for _ in range(ROUNDS):
        for engine, run in runs.items():
            times[engine] += time_turn(run, feeds, seconds / ROUNDS)
    return {engine: 1000 * statistics.median(times[engine]) for engine in runs}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["main"], help="names, main, extra or all")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--engines", nargs="+", choices=engines.NAMES, default=engines.NAMES)
    parser.add_argument("--seconds", type=float, default=3, help="for each cell of the table")
    args = parser.parse_args()
    files = {name: models.path(name) for name in models.select(args.models)}
    peers = [engine for engine in args.engines if engine in engines.PEERS]
    compared = bool(peers) and "ferrule" in args.engines

    report.print_setup(args.engines)
    titles = ["Model", "Threads", *(f"{engine}, ms" for engine in args.engines)]
    report.print_header([*titles, "faster peer / ferrule"] if compared else titles)
    for name, file in files.items():
        for threads in args.threads:
            runs = {engine: engines.load(engine, file, threads) for engine in args.engines}
            ms = median_ms(runs, models.feeds(name), args.seconds)
            cells = [name, str(threads), *(f"{ms[engine]:.2f}" for engine in args.engines)]
            if compared:
                cells.append(f"{min(ms[peer] for peer in peers) / ms['ferrule']:.2f}")
            report.print_row(cells)


if __name__ == "__main__":
    main()
