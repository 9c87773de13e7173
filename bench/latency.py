"""Prints the median time of one run at batch 1, for ferrule and its peers.

Run nothing else meanwhile.
"""

import argparse
from functools import partial
from pathlib import Path

from bench import chart, engines, models, report, timing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["main"], help="names, main, extra or all")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--engines", nargs="+", choices=engines.NAMES, default=engines.NAMES)
    parser.add_argument("--seconds", type=float, default=3, help="at least, for each cell")
    parser.add_argument("--rounds", type=int, default=9, help="at least, for each row")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios, as in a.svg")
    args = parser.parse_args()
    files = {name: models.path(name) for name in models.select(args.models)}
    peers = [engine for engine in args.engines if engine in engines.PEERS]
    compared = bool(peers) and "ferrule" in args.engines
    if args.chart and not compared:
        parser.error("--chart needs ferrule and a peer among the engines")

    report.print_setup(args.engines)
    titles = ["Model", "Threads", *(f"{engine}, ms" for engine in args.engines)]
    report.print_header([*titles, "faster peer / ferrule"] if compared else titles)
    ratios: dict[int, dict[str, float]] = {threads: {} for threads in args.threads}
    for name, file in files.items():
        feeds = models.feeds(name)
        for threads in args.threads:
            runs = {
                each: partial(engines.load(each, file, threads), feeds) for each in args.engines
            }
            seconds = timing.medians(runs, args.rounds, args.seconds * len(runs))
            cells = [name, str(threads), *(f"{1000 * seconds[engine]:.2f}" for engine in runs)]
            if compared:
                ratios[threads][name] = min(seconds[peer] for peer in peers) / seconds["ferrule"]
                cells.append(f"{ratios[threads][name]:.2f}")
            report.print_row(cells)
    if args.chart:
        chart.draw(ratios, peers, args.chart)


if __name__ == "__main__":
    main()
