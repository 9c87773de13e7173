"""The parts of the check. Each prints a table in Markdown."""

import argparse
import collections
import functools
import itertools
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from bench import report, timing
from gpu_check import networks
from gpu_check.harness import Fault, Harness, OutOfTime

# As parts of the change that another input makes. A wrong kernel gives about 1. Rounding the
# factors to 11 significant bits, and nothing else, gives the seeded ResNet an error of 0.04.
TOLERANCES = {"float32": 5e-3, "tf32": 0.15, "float16": 0.15}

# The ways to end a process, from tests/session/programs/scenarios.cc.
EXITS = ("exit-in-flight", "global", "shapes-then-worker", "leaked", "atexit", "thread-local")
SCENARIO_SUCCESS = 42


class Parts:
    def __init__(self, harness: Harness, options: argparse.Namespace) -> None:
        self.harness, self.options = harness, options
        self.models: list[str] = options.models
        self.devices: list[str] = options.devices

    def _table(
        self,
        heading: str,
        rows: Iterable[str],
        columns: dict[str, Callable[[str], str]],
        corner: str = "Model",
    ) -> None:
        print(f"\n{heading}\n")
        report.print_header([corner, *columns])
        for row in rows:
            cells = (self._cell(f"{row}, {title}", fill, row) for title, fill in columns.items())
            report.print_row([row, *cells])

    def _cell(self, place: str, fill: Callable[[str], str], row: str) -> str:
        try:
            return fill(row)
        except Fault as fault:
            self.harness.faults.append(f"{place}: {fault}")
            return f"FAULT {len(self.harness.faults)}"

    def _modes(self, fill: Callable[..., str], precisions: Sequence[str]) -> dict[str, Any]:
        """A column for each device and precision. Only CUDA has TF32."""
        return {
            f"{device} {precision}": functools.partial(fill, device=device, precision=precision)
            for device, precision in itertools.product(self.devices, precisions)
            if precision in self.options.precisions
            and (precision != "tf32" or device.startswith("cuda"))
        }

    def kernels(self) -> None:
        def passed(device: str) -> str:
            command = [self.harness.programs / "gpu_test", "--gtest_brief=1"]
            text = self.harness.call(command, FERRULE_TEST_DEVICES=device)
            return text.partition("[  PASSED  ]")[2].split()[0]

        heading = "The tests of each kernel against the plain one:"
        self._table(heading, self.devices, {"Passed": passed}, "Device")

    def parity(self) -> None:
        def error(name: str, device: str, precision: str) -> str:
            found = self.harness.error(
                name, self.harness.output(name, device, precision), precision
            )
            if not found <= TOLERANCES[precision]:
                raise Fault(f"the error is {found:.1e}, and may be {TOLERANCES[precision]:.0e}")
            return f"{found:.1e}"

        def on_host(name: str) -> str:
            model, device = self.harness.model(name), self.devices[0]
            steps = self.harness.json("inspect", model, "--device", device)["steps"]
            left = [s["op"] for s in steps if s["device"] == "cpu" and s["kernel"] != "shape"]
            return ", ".join(f"{n} {op}" for op, n in collections.Counter(left).items()) or "none"

        heading = "The largest error against the CPU, over the largest change by another input:"
        columns = self._modes(error, list(TOLERANCES)) | {"Steps on the CPU": on_host}
        self._table(heading, self.models, columns)

    def first(self) -> None:
        def seconds(name: str, device: str, precision: str) -> str:
            caches = tempfile.mkdtemp(dir=self.harness.scratch)
            own = (
                "FERRULE_CACHE",
                "CUDA_CACHE_PATH",
                "__GL_SHADER_DISK_CACHE_PATH",
                "MESA_SHADER_CACHE_DIR",
            )
            variables = dict.fromkeys(own, caches)
            results = [
                self.harness.bench(name, device, precision, "--runs", 1, **variables)
                for _ in range(2)
            ]
            return " / ".join(f"{(r['load_ms'] + r['first_run_ms']) / 1e3:.2f}" for r in results)

        heading = "Seconds from opening the device to the first result, with empty / warm caches:"
        self._table(heading, self.models, self._modes(seconds, self.options.precisions[-1:]))

    def latency(self) -> None:
        def median(name: str, device: str, precision: str) -> str:
            result = self.harness.bench(name, device, precision, "--seconds", self.options.seconds)
            return f"{result['latency_ms']['p50']:.2f}"

        heading = "Median milliseconds for a run at batch 1, from the host's memory and back to it:"
        self._table(heading, self.models, self._modes(median, list(TOLERANCES)))

    def pytorch(self) -> None:
        import torch

        from gpu_check import interpreter

        device = self.options.torch_device
        if device != "cpu" and not torch.cuda.is_available():
            raise Fault("PyTorch finds no card; see --torch-device")
        torch.set_grad_enabled(False)
        torch.backends.cudnn.benchmark = True
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False

        @functools.lru_cache(1)
        def specialised(name: str) -> Any:
            network = networks.Network.load(self.harness.bundle / "models" / name)
            return interpreter.specialise(network, networks.feeds(name))

        def median(name: str, way: str, precision: str) -> str:
            self.harness.seconds_left()
            try:
                nodes, constants = specialised(name)
                module = interpreter.Module(nodes, constants, device, getattr(torch, precision))
                run = getattr(module, way)(networks.feeds(name))
                error = self.harness.error(name, run(), precision)
            except RuntimeError as failure:
                raise Fault(f"PyTorch failed: {failure}") from None
            if precision == "float32" and not error <= TOLERANCES[precision]:
                raise Fault(f"PyTorch's error is {error:.1e}, so it ran another network")
            times, end = [timing.seconds_for(run)], time.monotonic() + self.options.seconds
            while time.monotonic() < end:
                times.append(timing.seconds_for(run))
            return f"{statistics.median(times) * 1e3:.2f} ({error:.0e})"

        columns: dict[str, Callable[[str], str]] = {
            f"{way} {precision}": functools.partial(median, way=way, precision=precision)
            for precision in ("float32", "float16")
            if precision in self.options.precisions
            for way in (["eager"] if device == "cpu" else ["eager", "graphed"])
        }
        where = "the CPU" if device == "cpu" else f"cuDNN {torch.backends.cudnn.version()}"
        heading = f"Median milliseconds, and error, in PyTorch {torch.__version__} with {where}:"
        self._table(heading, self.models, columns)

    def stress(self) -> None:
        def tally(name: str, device: str, precision: str) -> str:
            flags = ["--device", device, "--precision", precision]
            seconds = 5 * self.options.seconds
            text = self.harness.ferrule(
                "stress", self.harness.model(name), *flags, "--seconds", seconds
            )
            return text.partition("\nRuns")[2].partition(",")[0].strip()

        # One of fixed shapes, and one whose shapes change.
        chosen = dict.fromkeys([self.models[0], *{"minilm"}.intersection(self.models)])
        heading = "Runs in `ferrule stress`, with 16 threads:"
        self._table(heading, chosen, self._modes(tally, ["float32", "float16"]))

    def sanitizer(self) -> None:
        toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
        program = shutil.which("compute-sanitizer") or shutil.which(
            "compute-sanitizer", path=toolkit
        )
        cards = [device for device in self.devices if device.startswith("cuda")]
        if not program or not cards:
            print("\ncompute-sanitizer did not run: it takes CUDA's toolkit and a CUDA device.")
            return

        def verdict(precision: str, tool: str, name: str) -> str:
            inputs, folder = self.harness.inputs(name), self.harness.scratch / "sanitized"
            flags = ["--device", cards[0], "--precision", precision, "--out", folder, "--overwrite"]
            under = [program, "--tool", tool, "--error-exitcode", "3"]
            self.harness.ferrule("run", self.harness.model(name), *inputs, *flags, under=under)
            return "clean"

        # Between them these have convolutions, products and attention. racecheck is slow.
        large = "rtdetr-l" if "rtdetr-l" in self.models else self.models[0]
        small = [name for name in (networks.DEMO, "minilm") if name in self.models]
        trials = [("memcheck", large), *itertools.product(("racecheck", "synccheck"), small)]
        columns: dict[str, Callable[[str], str]] = {
            f"{tool} {name}": functools.partial(verdict, tool=tool, name=name)
            for tool, name in trials
        }
        self._table("compute-sanitizer:", self.options.precisions, columns, "Precision")

    def exits(self) -> None:
        def play(device: str, scenario: str) -> str:
            """Empty after a clean exit."""
            command = [self.harness.programs / "scenarios", scenario, device]
            try:
                return self.harness.call(command, SCENARIO_SUCCESS)
            except Fault as fault:
                return str(fault)

        # The devices take turns, so that each has had its share if time runs out.
        scenarios = itertools.islice(itertools.cycle(EXITS), self.options.exits)
        plays = [(device, scenario) for scenario in scenarios for device in self.devices]
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
            futures = [(device, pool.submit(play, device, scenario)) for device, scenario in plays]
        ended = [(d, f.result()) for d, f in futures if not isinstance(f.exception(), OutOfTime)]

        def count(device: str) -> str:
            outcomes = [outcome for each, outcome in ended if each == device]
            if unclean := [outcome for outcome in outcomes if outcome]:
                raise Fault(
                    f"{len(unclean)} of {len(outcomes)} were not clean, as in: {unclean[0]}"
                )
            return str(len(outcomes))

        heading = "Processes that ended with sessions alive or running:"
        self._table(heading, self.devices, {"Clean exits": count}, "Device")
        if len(ended) < len(plays):
            raise OutOfTime
