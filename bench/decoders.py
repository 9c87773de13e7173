"""Prints how fast 4-bit decoders take a prompt and then write, beside the peers.

ferrule and ONNX Runtime run the same onnxruntime-genai program. Each engine has its own process,
and they take turns. Run nothing else meanwhile.
"""

import argparse
import contextlib
import itertools
import statistics
import subprocess
import sys
import time
from collections.abc import Generator
from importlib import metadata
from pathlib import Path

from bench import processor, report, timing
from bench.decoder_worker import NEW_TOKENS, PROMPT_TOKENS

ROOT = Path(__file__).parents[1]
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DECODERS = ["smollm2-135m", "seeded-1b"]
WORKER = [sys.executable, "-m", "bench.decoder_worker"]
ENGINES = {
    "ferrule": [str(ROOT / "build/release/ferrule"), "exec", "--", *WORKER, "genai"],
    "ONNX Runtime": [*WORKER, "genai"],
    "llama.cpp": [*WORKER, "llama"],
}
Turn = tuple[float, ...]  # The seconds of the prompt and of decoding, and the peak bytes.


def folder_of(name: str) -> Path:
    return ROOT / ".cache" / "models" / name


def turns_of(command: list[str]) -> Generator[Turn, None, None]:
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT) as worker:
        assert worker.stdin and worker.stdout
        while True:
            time.sleep(0.3)  # For the last engine's threads to stop spinning.
            print(file=worker.stdin, flush=True)
            if not (line := worker.stdout.readline()):
                raise RuntimeError(f"{' '.join(command)} has ended")
            yield tuple(map(float, line.split()))


def measure(name: str, threads: int, rounds: int) -> dict[str, list[Turn]]:
    with contextlib.ExitStack() as stack:
        workers = {}
        for engine, command in ENGINES.items():
            workers[engine] = turns_of([*command, str(folder_of(name)), str(threads)])
            stack.callback(workers[engine].close)
            next(workers[engine])
        turns: dict[str, list[Turn]] = {engine: [] for engine in ENGINES}
        for order in itertools.islice(timing.rotations(ENGINES), rounds):
            for engine in order:
                turns[engine].append(next(workers[engine]))
    return turns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=DECODERS, default=DECODERS)
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    packages = ("onnxruntime", "onnxruntime-genai", "llama-cpp-python")
    print(f"\n{processor.name()};", ", ".join(f"{x} {metadata.version(x)}" for x in packages), "\n")
    report.print_header(["Model, threads", "", *ENGINES, "Over the faster peer"])
    for name, threads in itertools.product(args.models, args.threads):
        turns = measure(name, threads, args.rounds)
        title = f"{name}, {threads}"
        for stage, (what, tokens) in enumerate(
            {"Prompt": PROMPT_TOKENS, "Decode": NEW_TOKENS}.items()
        ):
            ours, *peers = ([turn[stage] for turn in each] for each in turns.values())
            speeds = [f"{tokens / statistics.median(each):.1f}" for each in (ours, *peers)]
            lead = min(timing.ratio(peer, ours) for peer in peers)
            report.print_row([title, f"{what}, tokens/s", *speeds, f"**{lead:.2f}**"])
        peaks = [f"{each[-1][2] / 1e6:.0f}" for each in turns.values()]
        report.print_row([title, "Peak memory, MB", *peaks, ""])


if __name__ == "__main__":
    main()
