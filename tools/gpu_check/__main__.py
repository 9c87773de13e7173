"""Checks and times ferrule on this machine's cards, and prints the results in Markdown.

It needs no compiler and no network: only the bundle that `make gpu-bundle` prepares, NumPy, and
PyTorch for the part of that name. It exits with 1 after a fault, or if time ran out.
"""

import argparse
import ctypes.util
import os
import sys
import tempfile
import time
from pathlib import Path

from bench import report
from gpu_check import networks
from gpu_check.harness import Fault, Harness, OutOfTime
from gpu_check.parts import TOLERANCES, Parts

PARTS = ("parity", "latency", "pytorch", "first", "kernels", "stress", "sanitizer", "exits")
BUNDLE = Path(__file__).resolve().parents[2] / "build" / "gpu-check"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("tools/gpu-check", description=__doc__)
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="all by default")
    add("--models", nargs="+", choices=networks.NAMES, help="all in the bundle by default")
    add("--devices", nargs="+", help="by default, the first of CUDA's and of Vulkan's")
    add("--precisions", nargs="+", choices=list(TOLERANCES), default=list(TOLERANCES))
    add("--torch-device", default="cuda", help="where PyTorch runs: cuda, or cpu")
    add("--seconds", type=float, default=1, help="for a latency; a stress run takes five times it")
    add("--exits", type=int, default=1000, help="on each device")
    add("--minutes", type=float, default=9, help="the time for it all")
    add("--bundle", type=Path, default=BUNDLE)
    options = parser.parse_args()

    carried = [n for n in networks.NAMES if (options.bundle / "models" / f"{n}.onnx").exists()]
    options.models = options.models or carried
    if not carried or not set(options.models) <= set(carried):
        parser.error(f"{options.bundle} lacks models: run `make gpu-bundle`")
    return options


def choose_devices(harness: Harness) -> list[str]:
    """Prints what there is."""
    print(f"{report.cpu_name()}, {os.cpu_count()} cores; {harness.ferrule('--version').strip()}\n")
    chosen: dict[str, str] = {}
    for device in harness.json("doctor")["devices"]:
        name, problem = device["name"], device["problem"]
        if name.startswith(("cuda", "vulkan")):
            print(f"- {name}: {f'not usable: {problem}' if problem else device['description']}")
            if not problem:
                chosen.setdefault(name.partition(":")[0], name)
    return list(chosen.values())


def check(harness: Harness, options: argparse.Namespace) -> None:
    # A machine that has only the card's driver may lack Vulkan's loader.
    if not ctypes.util.find_library("vulkan"):
        folders = [os.environ.get("LD_LIBRARY_PATH"), str(harness.programs / "lib")]
        harness.environment["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))
    usable = choose_devices(harness)
    options.devices = options.devices or usable
    if not options.devices:
        raise Fault("no GPU can be used")

    parts = Parts(harness, options)
    for part in options.parts:
        try:
            getattr(parts, part)()
        except (Fault, ImportError) as fault:
            harness.faults.append(f"{part}: {fault}")
        except OutOfTime:
            left = " ".join(options.parts[options.parts.index(part) :])
            raise Fault(f"time ran out; go on with `--parts {left}`") from None


def main() -> None:
    options, start = parse_arguments(), time.monotonic()
    with tempfile.TemporaryDirectory(prefix="gpu-check-") as scratch:
        harness = Harness(options.bundle.resolve(), Path(scratch), options.minutes * 60)
        try:
            check(harness, options)
        except (Fault, OutOfTime) as fault:
            harness.faults.append(str(fault) or "time ran out")
    print(f"\n{len(harness.faults)} faults, in {time.monotonic() - start:.0f} s.\n")
    for number, text in enumerate(harness.faults, 1):
        print(f"{number}. {text}")
    sys.exit(1 if harness.faults else 0)


if __name__ == "__main__":
    main()
