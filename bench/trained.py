"""Prints the median time of one typical call of each trained model, beside ONNX Runtime.

Run nothing else meanwhile.
"""

import argparse
from functools import partial

from bench import engines, models, report, samples, timing
from bench.accuracy import REFERENCE

# A row's model, and which call of its job is timed.
ROWS = {name: (name, 0) for name in models.TRAINED} | {
    "silero-vad": ("silero-vad", 64),  # Within the speech.
    "whisper-decoder": ("whisper-decoder", -1),  # One token, with the cache filled.
    "distilgpt2": ("distilgpt2", -1),
    "whisper-decoder-prompt": ("whisper-decoder", 0),
    "distilgpt2-prompt": ("distilgpt2", 0),
}
# Models in a smaller type, and the same in float32.
FULL_PRECISION = {"minilm-fp16": "minilm", "minilm-int8": "minilm"}


def feeds(row: str) -> models.Feeds:
    name, call = ROWS[row]
    return samples.calls(name)[call].feeds


def action(engine: str, row: str, threads: int) -> timing.Action:
    return partial(engines.load(engine, models.path(ROWS[row][0]), threads), feeds(row))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--seconds", type=float, default=2, help="at least, for each cell")
    parser.add_argument("--rounds", type=int, default=9, help="at least, for each row")
    args = parser.parse_args()

    report.print_setup(["ferrule", REFERENCE])
    times = ["ferrule, ms", f"{REFERENCE}, ms"]
    report.print_header(["Model", "Threads", *times, f"{REFERENCE} / ferrule", "ferrule / its f32"])
    for row in args.models:
        for threads in args.threads:
            actions = {engine: action(engine, row, threads) for engine in ("ferrule", REFERENCE)}
            if row in FULL_PRECISION:
                actions["f32"] = action("ferrule", FULL_PRECISION[row], threads)
            seconds = timing.medians(actions, args.rounds, args.seconds * len(actions))
            ours, theirs = seconds["ferrule"], seconds[REFERENCE]
            share = f"{ours / seconds['f32']:.2f}" if "f32" in seconds else ""
            cells = [f"{1000 * ours:.3f}", f"{1000 * theirs:.3f}", f"{theirs / ours:.2f}", share]
            report.print_row([row, str(threads), *cells])


if __name__ == "__main__":
    main()
