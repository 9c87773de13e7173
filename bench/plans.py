"""Prints how long a session takes to load from a plan, beside a load from the model.

Each figure is a median over fresh processes, with the file in the page cache, and leaves out the
interpreter and the engine's import. Run nothing else meanwhile.
"""

import argparse
import itertools
import multiprocessing
import statistics
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from bench import models, report, timing

MODELS = ("yolov8n", "resnet50", "rtdetr-l")


class Way(NamedTuple):
    title: str
    engine: str
    from_plan: bool = False
    mapped: bool = False


PEER = Way("ONNX Runtime", "onnxruntime")
PLAN = Way("plan", "ferrule", from_plan=True)
MAPPED = Way("mapped plan", "ferrule", from_plan=True, mapped=True)
WAYS = (PEER, Way("ferrule", "ferrule"), PLAN, MAPPED)


def load_here(way: Way, file: Path) -> float:
    api = import_module(way.engine)
    options = api.SessionOptions(map_weights=True) if way.mapped else api.SessionOptions()
    warnings.simplefilter("error")  # A plan that is compiled again must not pass for one.
    sessions = []  # Kept, so that closing is not timed.
    return timing.seconds_for(lambda: sessions.append(api.InferenceSession(str(file), options)))


def load_ms(way: Way, file: Path) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return 1000 * process.submit(load_here, way, file).result()


def measure(name: str, plan: Path, rounds: int) -> list[str]:
    model = models.path(name)
    import_module("ferrule").Plan.build(model).save(plan)
    times: dict[Way, list[float]] = {way: [] for way in WAYS}
    for order in itertools.islice(timing.rotations(WAYS), rounds):
        for way in order:
            times[way].append(load_ms(way, plan if way.from_plan else model))
    ms = {way: statistics.median(each) for way, each in times.items()}
    sizes = " / ".join(f"{file.stat().st_size / 2**20:.0f}" for file in (model, plan))
    gains = " / ".join(f"{ms[PEER] / ms[way]:.1f}" for way in (PLAN, MAPPED))
    return [name, *(f"{ms[way]:.0f}" for way in WAYS), gains, sizes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS, help="names, main, extra or all")
    parser.add_argument("--rounds", type=int, default=15)
    args = parser.parse_args()

    report.print_setup(["ferrule", "onnxruntime"])
    titles = (f"{way.title}, ms" for way in WAYS)
    report.print_header(["Load", *titles, "ONNX Runtime over plan / mapped", "model / plan, MiB"])
    with tempfile.TemporaryDirectory() as folder:
        for name in models.select(args.models):
            report.print_row(measure(name, Path(folder, f"{name}.plan"), args.rounds))


if __name__ == "__main__":
    main()
