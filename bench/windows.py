"""Prints a model's time in the Windows build, under Wine, as a ratio to the Linux build's.

The two programs take turns. Run it under tools/with-wine, and run nothing else meanwhile.
"""

import argparse
import json
import statistics
import subprocess
from pathlib import Path

from bench import models

BUILD = Path(__file__).resolve().parent.parent / "build"
LINUX = [str(BUILD / "release" / "ferrule")]
WINDOWS = ["wine", str(BUILD / "windows" / "ferrule.exe")]


def median_ms(program: list[str], file: Path, threads: int, runs: int) -> float:
    flags = ["--threads", str(threads), "--runs", str(runs), "--json"]
    command = [*program, "bench", file.name, *flags]
    output = subprocess.check_output(command, cwd=file.parent, timeout=600)
    return float(json.loads(output)["latency_ms"]["p50"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="yolov8n")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--runs", type=int, default=10, help="in each round")
    args = parser.parse_args()
    file = models.path(args.model)

    print("| Threads | Linux, ms | Wine, ms | Ratio, median of the rounds | Least to most |")
    print("|---|---|---|---|---|")
    for threads in args.threads:
        linux: list[float] = []
        windows: list[float] = []
        turns = [(LINUX, linux), (WINDOWS, windows)]
        for _ in range(args.rounds):
            for program, times in turns:
                times.append(median_ms(program, file, threads, args.runs))
            turns.reverse()
        ratios = [ours / theirs for ours, theirs in zip(windows, linux, strict=True)]
        print(
            f"| {threads} | {statistics.median(linux):.1f} | {statistics.median(windows):.1f} "
            f"| {statistics.median(ratios):.2f} | {min(ratios):.2f} to {max(ratios):.2f} |"
        )


if __name__ == "__main__":
    main()
