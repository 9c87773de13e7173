"""Prints what it costs to run a session in a worker process.

Run nothing else meanwhile.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import ferrule
from bench import models, overhead, report, timing

PAUSE = 0.002  # After which both processes have gone to sleep.


def paired_turns(turn: Callable[[bool], float], seconds: float) -> list[dict[bool, float]]:
    """Seconds for a run in this process and for an isolated one, each pair taken back to back."""
    deadline = time.perf_counter() + seconds
    pairs = []
    for order in timing.rotations([False, True]):
        pairs.append({isolate: turn(isolate) for isolate in order})
        if time.perf_counter() >= deadline:
            break
    return pairs


def compare(
    title: str, file: Path, feeds: models.Feeds, calls: int, seconds: float, pause: float = 0
) -> None:
    sessions = {each: ferrule.InferenceSession(file, isolate=each) for each in (False, True)}
    np.testing.assert_equal(sessions[True].run(None, feeds), sessions[False].run(None, feeds))

    def one_run(isolate: bool) -> float:
        if pause:
            time.sleep(pause)
        return timing.seconds_for(lambda: sessions[isolate].run(None, feeds))

    def turn(isolate: bool) -> float:
        one_run(isolate)  # Takes the caches over from the other.
        return statistics.median(one_run(isolate) for _ in range(calls))

    pairs = paired_turns(turn, seconds)
    here, there = (statistics.median(pair[each] for pair in pairs) for each in (False, True))
    extra = statistics.median(pair[True] - pair[False] for pair in pairs)
    ratio = statistics.median(pair[True] / pair[False] for pair in pairs)
    report.print_row(
        [title, *(f"{1e6 * each:,.1f}" for each in (here, there, extra)), f"{ratio:.3f}"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=40, help="for YOLOv8n")
    args = parser.parse_args()

    report.print_setup(["ferrule"])
    report.print_header(["Model", "In this process, µs", "Isolated, µs", "Difference, µs", "Ratio"])
    tiny = {"x": np.ones(overhead.SHAPE, np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        overhead.write_model(file := Path(folder) / "relu.onnx")
        compare("One Relu", file, tiny, calls=200, seconds=2)
        compare("One Relu, after a pause", file, tiny, calls=10, seconds=3, pause=PAUSE)
    compare("YOLOv8n", models.path("yolov8n"), models.feeds("yolov8n"), 1, args.seconds)


if __name__ == "__main__":
    main()
