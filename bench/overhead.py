"""Prints the time of one call from Python to a model that does next to nothing.

Run nothing else meanwhile.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper

from bench import engines, report, timing

SHAPE = (1, 8)
CALLS = 100  # Timed together, so that reading the clock does not count.


def write_model(file: Path) -> None:
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, SHAPE) for name in "xy")
    graph = helper.make_graph([helper.make_node("Relu", ["x"], ["y"])], "relu", [x], [y])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    file.write_bytes(model.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=engines.NAMES, default=engines.NAMES)
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()

    feeds = {"x": np.ones(SHAPE, np.float32)}
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "relu.onnx"
        write_model(file)
        runs = {engine: engines.load(engine, file) for engine in args.engines}
        calls = {engine: partial(engines.repeat, run, feeds, CALLS) for engine, run in runs.items()}
        seconds = timing.medians(calls, args.rounds)

    report.print_setup(args.engines)
    report.print_header(["Model", *(f"{engine}, µs" for engine in args.engines)])
    report.print_row(["One Relu", *(f"{1e6 * each / CALLS:.2f}" for each in seconds.values())])


if __name__ == "__main__":
    main()
