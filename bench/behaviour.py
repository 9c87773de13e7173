"""Prints how ferrule and ONNX Runtime treat the process around them. Less is better in every row.

Each cell comes from a fresh process, with the engine's default options. It needs Linux. Run nothing
else meanwhile.
"""

import argparse
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from bench import engines, models, report
from bench.timing import seconds_for

ENGINES = ("ferrule", "onnxruntime")


def write_model(file: Path, nodes: list[NodeProto], weights: models.Feeds) -> None:
    """From a matrix "t0" of any size to the last node's output."""
    graph = helper.make_graph(
        nodes,
        file.stem,
        [helper.make_tensor_value_info("t0", TensorProto.FLOAT, ["rows", "columns"])],
        [helper.make_tensor_value_info(nodes[-1].output[0], TensorProto.FLOAT, None)],
        [numpy_helper.from_array(weight, name) for name, weight in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    file.write_bytes(model.SerializeToString())


def chain(steps: list[list[str]]) -> list[NodeProto]:
    """Each step is an operator, then the weights that it takes beside the last step's result."""
    return [
        helper.make_node(operator, [f"t{i}", *weights], [f"t{i + 1}"])
        for i, (operator, *weights) in enumerate(steps)
    ]


def write_models(folder: Path) -> None:
    def average(side: int) -> models.Array:
        return np.full((side, side), 1 / side, np.float32)

    layer = [["MatMul", "w"], ["Tanh"]]
    write_model(folder / "small", chain(layer * 2), {"w": average(256)})
    write_model(folder / "slow", chain(layer * 200), {"w": average(1024)})
    write_model(folder / "normal", chain(layer[:1]), {"w": average(512)})
    write_model(folder / "denormal", chain(layer[:1]), {"w": average(512) * np.float32(1e-38)})
    rng = np.random.default_rng(0)
    heavy = {f"w{i}": rng.random((1024, 1024), np.float32) for i in range(50)}
    write_model(folder / "heavy", chain([["MatMul", name] for name in heavy]), heavy)
    for nodes in (10_000, 100_000):
        steps = [["Add", "b"], ["Tanh"]] * (nodes // 2)
        write_model(folder / f"chain{nodes}", chain(steps), {"b": np.ones(8, np.float32)})


def ones(rows: int, columns: int) -> models.Feeds:
    return {"t0": np.ones((rows, columns), np.float32)}


def status(field: str) -> int:
    """A number from /proc/self/status."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(f"{field}:"))


Load = Callable[[str], engines.Run]


def longest_freeze(load: Load) -> float:
    sessions = []
    loader = threading.Thread(target=lambda: sessions.append(load("heavy")))
    pauses = [seconds_for(loader.start)]
    while loader.is_alive():
        pauses.append(seconds_for(lambda: time.sleep(0.001)))
    if not sessions:
        raise RuntimeError("the load failed")
    return 1000 * max(pauses)


def threads_added(load: Load) -> float:
    before = status("Threads")
    runs = [load("small") for _ in range(50)]
    for run in runs:
        run(ones(64, 256))
    return status("Threads") - before


def share_of_a_core(load: Load) -> float:
    run, feeds = load("small"), ones(64, 256)
    run(feeds)
    time.sleep(1)
    start, used = time.perf_counter(), time.process_time()
    for _ in range(30):
        run(feeds)
        time.sleep(1 / 6)
    return 100 * (time.process_time() - used) / (time.perf_counter() - start)


def ctrl_c_delay(load: Load) -> float:
    run, feeds, wait = load("slow"), ones(1024, 1024), 0.3
    signal.signal(signal.SIGINT, signal.default_int_handler)
    start = time.perf_counter()
    threading.Timer(wait, os.kill, [os.getpid(), signal.SIGINT]).start()
    try:
        while True:
            run(feeds)
    except KeyboardInterrupt:
        return 1000 * (time.perf_counter() - start - wait)


def memory_kept(load: Load) -> float:
    run, small = load("small"), ones(64, 256)
    run(small)
    before = status("VmRSS")
    run(ones(200_000, 256))
    for _ in range(100):
        run(small)
    return (status("VmRSS") - before) / 1024


def denormal_slowdown(load: Load) -> float:
    normal, denormal, feeds = load("normal"), load("denormal"), ones(256, 512)
    return statistics.median(
        seconds_for(lambda: denormal(feeds)) / seconds_for(lambda: normal(feeds)) for _ in range(21)
    )


def load_chain(load: Load, nodes: int) -> None:
    load(f"chain{nodes}")(ones(1, 8))


def chain_seconds(nodes: int) -> Callable[[Load], float]:
    return lambda load: seconds_for(lambda: load_chain(load, nodes))


def chain_memory(nodes: int) -> Callable[[Load], float]:
    def measure(load: Load) -> float:
        before = status("VmRSS")
        load_chain(load, nodes)
        return (status("VmHWM") - before) / 1024

    return measure


@dataclass(frozen=True)
class Row:
    title: str
    measure: Callable[[Load], float]
    decimals: int = 0


ROWS = {
    "freeze": Row("Longest pause of a Python thread during a 200 MiB load, ms", longest_freeze),
    "threads": Row("Threads added by 50 sessions", threads_added),
    "idle": Row("Share of a core at six small requests a second, %", share_of_a_core, 1),
    "ctrl-c": Row("From Ctrl-C to KeyboardInterrupt in a long run, ms", ctrl_c_delay),
    "kept": Row("Memory kept 100 runs after one huge input, MiB", memory_kept),
    "denormal": Row("Time with denormal weights / with normal ones", denormal_slowdown, 2),
    "time-10k": Row("Load and first run of 10,000 nodes, s", chain_seconds(10_000), 2),
    "time-100k": Row("Load and first run of 100,000 nodes, s", chain_seconds(100_000), 2),
    "memory-10k": Row("Peak memory for 10,000 nodes, MiB", chain_memory(10_000)),
    "memory-100k": Row("Peak memory for 100,000 nodes, MiB", chain_memory(100_000)),
}


def measure_here(row: str, engine: str, folder: Path) -> float:
    import_module(engine)  # The import is not part of any measure.
    return ROWS[row].measure(lambda name: engines.load(engine, folder / name))


def measure_apart(row: str, engine: str, folder: Path, limit: float) -> str:
    command = [sys.executable, "-m", "bench.behaviour", "--cell", row, engine, str(folder)]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, timeout=limit)
    except subprocess.TimeoutExpired:
        return f"not done in {limit:g} s"
    if done.returncode != 0:
        return f"exit code {done.returncode}"
    return f"{float(done.stdout):.{ROWS[row].decimals}f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--limit", type=float, default=60, help="seconds for one cell")
    parser.add_argument("--cell", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.cell:
        row, engine, folder = args.cell
        print(measure_here(row, engine, Path(folder)))
        return

    report.print_setup(args.engines)
    report.print_header(["Situation", *args.engines])
    with tempfile.TemporaryDirectory() as folder:
        write_models(Path(folder))
        for row in args.rows:
            cells = [
                measure_apart(row, engine, Path(folder), args.limit) for engine in args.engines
            ]
            report.print_row([ROWS[row].title, *cells])


if __name__ == "__main__":
    main()
