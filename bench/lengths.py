"""Prints what it costs MiniLM to get a new length on every call.

Each length runs twice in a row: once when the session has never seen it, and once more. Run nothing
else meanwhile.
"""

import argparse
import random
import statistics
from functools import partial

from bench import engines, models, report, timing

MODEL = "minilm"
SHORTEST = 8
LENGTHS_PER_TURN = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--longest", type=int, default=192, help=f"tokens; from {SHORTEST} to 512")
    parser.add_argument("--threads", type=int, default=0, help="0 lets each engine choose")
    args = parser.parse_args()
    if not SHORTEST <= args.longest <= 512:
        parser.error(f"--longest: expected {SHORTEST} to 512, got {args.longest}")
    sentences = [models.sentences(MODEL, [length]) for length in range(SHORTEST, args.longest + 1)]
    random.Random(0).shuffle(sentences)
    warm_up = models.sentences(MODEL, [SHORTEST - 1])

    runs = {each: engines.load(each, models.path(MODEL), args.threads) for each in engines.NAMES}
    new: dict[str, list[float]] = {engine: [] for engine in runs}
    repeated: dict[str, list[float]] = {engine: [] for engine in runs}
    starts = range(0, len(sentences), LENGTHS_PER_TURN)
    for start, order in zip(starts, timing.rotations(runs), strict=False):
        for engine in order:
            timing.settle()
            runs[engine](warm_up)
            for feeds in sentences[start : start + LENGTHS_PER_TURN]:
                for times in (new, repeated):
                    times[engine].append(timing.seconds_for(partial(runs[engine], feeds)))

    report.print_setup(runs)
    title = f"{MODEL}, {SHORTEST} to {args.longest} tokens"
    report.print_header([title, "New length, mean ms", "Repeated, mean ms", "New / repeated"])
    for engine in runs:
        first, second = (1000 * statistics.mean(times[engine]) for times in (new, repeated))
        report.print_row([engine, f"{first:.2f}", f"{second:.2f}", f"{first / second:.2f}"])


if __name__ == "__main__":
    main()
