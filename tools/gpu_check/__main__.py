"""Checks and times ferrule on this machine's cards.

It needs Python with NumPy, and no compiler or network. Each result is added to DIR/results.jsonl
as it comes, and DIR/report.md sums them up. The exit status is 1 if a check has failed.
"""

import argparse
import math
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from gpu_check import correctness, machine, networks, robustness, speed
from gpu_check.harness import BUNDLE, PRECISIONS, Harness
from gpu_check.processes import Processes
from gpu_check.results import Check, Fault, Results


class Stage(NamedTuple):
    checks: Callable[[Harness], Iterable[Check]]
    is_alone: bool = False  # Whether each check must have the machine to itself.


# The most telling come first.
STAGES = {
    "kernels": Stage(correctness.kernels),
    "parity": Stage(correctness.parity),
    "times": Stage(speed.times, is_alone=True),
    "drop-in": Stage(robustness.drop_in),
    "stress": Stage(robustness.stress, is_alone=True),
    "exits": Stage(robustness.exits),
    "pytorch": Stage(speed.pytorch, is_alone=True),
    "tiles": Stage(speed.tiles, is_alone=True),
    "sanitizer": Stage(robustness.sanitizer),
}
STAGE_SECONDS = 520  # With the start and the end of a run, that is within nine minutes.
MOST_AT_ONCE = 6  # Each process takes up to a gigabyte or two of the card's memory.


def positive(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, got {text}")
    return number


def parse_arguments() -> argparse.Namespace:
    carried = [name for name in networks.NAMES if (BUNDLE / "models" / f"{name}.onnx").exists()]
    parser = argparse.ArgumentParser("./run", description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="the folder for the results")
    add("--quick", action="store_true", help="a rehearsal, with tiny models and few repeats")
    add("--stages", nargs="+", choices=STAGES, default=list(STAGES), help="all by default")
    add("--devices", nargs="+", default=["cuda", "vulkan"], help="such as vulkan or cuda:1")
    add("--models", nargs="+", choices=carried, help="by default, those of full size")
    add("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    add("--minutes", type=positive, help="for the whole run; by default each stage has nine")
    add(
        "--jobs",
        type=positive,
        help=f"how many checks run at once: by default up to {MOST_AT_ONCE}",
    )
    add("--torch-device", default="cuda", help="where PyTorch runs: cuda, cuda:1 or cpu")
    options = parser.parse_args()

    options.jobs = math.ceil(options.jobs or min(os.cpu_count() or 1, MOST_AT_ONCE))
    wanted = [name for name in carried if (name in networks.TINY) == options.quick]
    options.models = options.models or wanted
    if not options.models:
        parser.error("this bundle has only tiny models: add --quick")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        (options.out / Results.FILE).touch()
    except OSError as error:
        parser.error(f"cannot write the results: {error}")
    return options


def run_stage(name: str, stage: Stage, deadline: float, harness: Harness, results: Results) -> None:
    harness.processes.end_at(deadline)
    checks: list[Check] = []
    try:
        checks.extend(stage.checks(harness))
        if not checks:
            raise Fault("it has no check for these devices and precisions")
    except Exception as error:
        results.add_failure(name, Check("the stage", dict), error)
    pool = ThreadPoolExecutor(1 if stage.is_alone else harness.options.jobs)
    try:
        list(pool.map(lambda check: results.add(name, check), checks))
    finally:
        harness.processes.end_at(0)  # After Ctrl-C, some are still running.
        pool.shutdown(cancel_futures=True)
        results.write_report()


def main() -> int:
    options, start = parse_arguments(), time.monotonic()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results = Results(options.out)
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        harness = Harness(options, Processes(Path(scratch)))
        first = Stage(machine.examine, is_alone=True)
        run_stage("machine", first, start + STAGE_SECONDS, harness, results)
        for name in filter(options.stages.__contains__, STAGES):
            own = time.monotonic() + STAGE_SECONDS
            deadline = start + 60 * options.minutes if options.minutes else own
            run_stage(name, STAGES[name], deadline, harness, results)
    print(f"\n{results.summary()}. The results are in {options.out}.")
    return 1 if results.counts["failed"] else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
