"""Prints the time from opening a model's file to its first result, and the peak memory.

Each figure is a median over fresh processes, and leaves out the interpreter, the engine's import
and the input. It needs Linux. Run nothing else meanwhile.
"""

import argparse
import itertools
import multiprocessing
import re
import statistics
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from bench import engines, models, report, timing

MODELS = ("yolov8n", "resnet50", "rtdetr-l")


class Cost(NamedTuple):
    ms: float
    mib: float


def memory_mib(field: str) -> float:
    (kib,) = re.findall(rf"^{field}:\s*(\d+) kB", Path("/proc/self/status").read_text(), re.M)
    return int(kib) / 1024


def measure_here(engine: str, file: Path, make_feeds: Callable[[], models.Feeds]) -> Cost:
    import_module(engine)
    feeds = make_feeds()
    before = memory_mib("VmRSS")
    runs = []  # Kept, so that closing the session is not timed.

    def start() -> None:
        runs.append(engines.load(engine, file))
        runs[0](feeds)

    return Cost(1000 * timing.seconds_for(start), memory_mib("VmHWM") - before)


def measure(engine: str, file: Path, make_feeds: Callable[[], models.Feeds]) -> Cost:
    """The cost of a load and one run, in a fresh process. `make_feeds` is pickled."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(measure_here, engine, file, make_feeds).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="names, main, extra or all")
    parser.add_argument("--engines", nargs="+", choices=engines.NAMES, default=engines.NAMES)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    files = {name: models.path(name) for name in models.select(args.models)}

    report.print_setup(args.engines)
    titles = (f"{engine}, {unit}" for unit in ("ms", "MiB") for engine in args.engines)
    report.print_header(["Load and first run", *titles])
    for name, file in files.items():
        file.read_bytes()  # Every engine finds it in the page cache.
        costs: dict[str, list[Cost]] = {engine: [] for engine in args.engines}
        for order in itertools.islice(timing.rotations(costs), args.rounds):
            for engine in order:
                costs[engine].append(measure(engine, file, partial(models.feeds, name)))
        ms = (statistics.median(cost.ms for cost in each) for each in costs.values())
        mib = (statistics.median(cost.mib for cost in each) for each in costs.values())
        report.print_row([name, *(f"{figure:.0f}" for figure in (*ms, *mib))])


if __name__ == "__main__":
    main()
