"""Prints how YOLOv8n's time and peak memory grow with its batch and with its picture.

Each input is the same 640 by 640 picture, repeated. The memory is that of a load and one run in a
fresh process. It needs Linux. Run nothing else meanwhile.
"""

import argparse
from functools import partial

import numpy as np

from bench import engines, models, report, startup, timing

MODEL = "yolov8n-dynamic"


def tiled(repeats: tuple[int, ...]) -> models.Feeds:
    return {name: np.tile(picture, repeats) for name, picture in models.feeds(MODEL).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=engines.NAMES, default=engines.NAMES)
    parser.add_argument("--tiles", nargs=2, type=int, default=[2, 5], help="down and across")
    parser.add_argument("--rounds", type=int, default=7)
    args = parser.parse_args()
    file, factor = models.path(MODEL), args.tiles[0] * args.tiles[1]
    base = "One picture"
    inputs = {
        base: partial(tiled, (1, 1, 1, 1)),
        f"Batch {factor}": partial(tiled, (factor, 1, 1, 1)),
        f"{factor} times the pixels": partial(tiled, (1, 1, *args.tiles)),
    }
    # Every turn does the same work, and has a session of its own, which sees no other shape.
    counts = dict.fromkeys(inputs, 1) | {base: factor}
    turns = {
        (engine, title): partial(engines.repeat, engines.load(engine, file), make(), counts[title])
        for engine in args.engines
        for title, make in inputs.items()
    }
    seconds = timing.medians(turns, args.rounds)

    report.print_setup(args.engines)
    report.print_header([MODEL, "Engine", "ms", "ms / one picture's", "MiB", "MiB / one picture's"])
    for engine in args.engines:
        ms = {title: 1000 * seconds[engine, title] / counts[title] for title in inputs}
        mib = {title: startup.measure(engine, file, inputs[title]).mib for title in inputs}
        for title in inputs:
            time = f"{ms[title]:.1f}", f"{ms[title] / ms[base]:.1f}"
            memory = f"{mib[title]:.0f}", f"{mib[title] / mib[base]:.1f}"
            report.print_row([title, engine, *time, *memory])


if __name__ == "__main__":
    main()
