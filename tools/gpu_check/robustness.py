"""The stages about threads, exits and tensors that stay on the card."""

import functools
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gpu_check import networks
from gpu_check.correctness import kernel_tests
from gpu_check.harness import Harness
from gpu_check.results import Check, Fault, Figures, Skip

# The programs of clients.py for each of ONNX Runtime's providers, by the platform that serves it.
THREADED = ("shared-session", "session-per-thread", "exit-in-flight")
ON_CARD = ("io-binding", "other-stream", "dlpack", "dlpack-torch")
PYTHON_CLIENTS: dict[str, dict[str, tuple[str, ...]]] = {
    "cuda": {"CUDA": THREADED + ON_CARD, "Tensorrt": THREADED},
    "vulkan": {"Dml": THREADED},
}

# The programs of tests/clients, and the kind of detector that each takes.
NATIVE_CLIENTS = {"ort1": "yolo", "ort2": "rtdetr", "cpp": "yolo"}

# The ways to end a process, from tests/session/programs/scenarios.cc.
EXITS = (
    "exit-in-flight",
    "exit-in-first-run",
    "shapes-then-worker",
    "global",
    "leaked",
    "atexit",
    "thread-local",
    "join-at-exit",
)
EXIT_UNDER_EXEC = "stranger-exits-in-first-run"
SCENARIO_SUCCESS = 42

# How the names of the kernels' suites start.
KERNEL_SUITES = tuple(
    f"Gpu{name}"
    for name in [
        "Attention",
        "Banded",
        "Conv",
        "Fusions",
        "Gemm",
        "Kernels",
        "Linear",
        "MatMul",
        "Packed",
        "Quantized",
        "Selection",
    ]
)


def drop_in(harness: Harness) -> Iterator[Check]:
    """Programs for ONNX Runtime, under `ferrule exec`."""

    def run(device: str, model: str, provider: str, client: str) -> Figures:
        runs = [word for seed in (0, 1) for word in ("--run", *harness.inputs(model, seed))]
        rounds = 2 if harness.options.quick else 20
        words = [client, f"{provider}ExecutionProvider", device, harness.model(model), rounds]
        harness.python("clients", *words, *runs)
        return {}

    for device in harness.devices:
        model = harness.first_model("yolo")
        for provider, clients in PYTHON_CLIENTS[device.partition(":")[0]].items():
            for client in clients:
                action = functools.partial(run, device, model, provider, client)
                yield Check(f"{client} as {provider}", action, device, model)
        for client, kind in NATIVE_CLIENTS.items():
            model = harness.first_model(kind)
            action = functools.partial(run_native_client, harness, device, model, client)
            yield Check(client, action, device, model)


def run_native_client(harness: Harness, device: str, model: str, client: str) -> Figures:
    """These take the platform's first card, and fall back to the CPU unless the log shows it."""
    (planes,) = networks.feeds(model)["images"]
    picture = harness.scratch / f"{client}-{device}.rgb"
    (255 * planes.transpose(1, 2, 0)).astype(np.uint8).tofile(picture)
    platform = device.partition(":")[0]
    provider = "cuda" if platform == "cuda" else "directml"
    command = [harness.programs / client, harness.model(model), picture, provider]

    printed = set()
    for _ in range(2 if harness.options.quick else 10):
        out, log = harness.ferrule("exec", "--", *command, variables={"FERRULE_LOG": "1"})
        if re.findall(r"\] ran on ([a-z]+)", log)[-1:] != [platform]:
            raise Fault(f"it did not run on {platform}:\n{log}")
        # The C++ client prints a plain run's output, and then that of a run with a binding.
        printed.update(out.splitlines() if client == "cpp" else [out])
    if len(printed) != 1:
        raise Fault(f"one picture gave {len(printed)} different results")
    if re.search("nan|inf", printed.pop(), re.IGNORECASE):
        raise Fault("the result is not finite")
    return {}


def stress(harness: Harness) -> Iterator[Check]:
    """On a model of fixed shapes, and on one whose shapes change."""
    models = harness.options.models
    return harness.checks(
        "16 threads", run_stress, dict.fromkeys([models[0], *{"minilm"}.intersection(models)])
    )


def run_stress(harness: Harness, device: str, model: str, precision: str) -> Figures:
    flags = ["--device", device, "--precision", precision, "--seconds", 10 * harness.seconds]
    return {"said": harness.ferrule("stress", harness.model(model), *flags).out}


def exits(harness: Harness) -> Iterator[Check]:
    """Processes that end with sessions alive or running."""

    def play(device: str, scenario: str) -> Figures:
        command = [harness.programs / "scenarios", scenario, device]
        if scenario == EXIT_UNDER_EXEC:
            command = [harness.programs / "ferrule", "exec", "--", *command]
        count = 1 if harness.options.quick else 25
        for clean in range(count):
            try:
                harness.processes.run(command, status=SCENARIO_SUCCESS, seconds=60)
            except Fault as fault:
                raise Fault(f"After {clean} clean exits of {count}: {fault}") from None
        return {"exits": count}

    for scenario in (*EXITS, EXIT_UNDER_EXEC):
        for device in harness.devices:
            yield Check(scenario, functools.partial(play, device, scenario), device)


def sanitizer(harness: Harness) -> Iterator[Check]:
    """NVIDIA's compute-sanitizer: on whole models through graphs, and on the kernels' tests."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    path = os.pathsep.join([os.environ.get("PATH", ""), str(toolkit)])
    program = shutil.which("compute-sanitizer", path=path)
    cards = [device for device in harness.devices if device.startswith("cuda")]
    if not program or not cards:
        raise Skip("compute-sanitizer needs CUDA's toolkit, and a CUDA device that opens")

    def run(tool: str, *command: object) -> Figures:
        variables = {"FERRULE_TEST_DEVICES": cards[0], "FERRULE_GPU_TIMEOUT": "600"}
        under = [program, "--tool", tool, "--error-exitcode", 3]
        try:
            harness.processes.run([*under, *command], variables, seconds=300)
        except Fault as fault:
            if "Device not supported" in str(fault):
                raise Skip(f"compute-sanitizer does not work here: {fault}") from None
            raise
        return {}

    def run_model(model: str, precision: str) -> Figures:
        flags = ["--device", cards[0], "--precision", precision, "--runs", 1]
        return run("memcheck", harness.programs / "ferrule", "bench", harness.model(model), *flags)

    for model in map(harness.first_model, ("yolo", "rtdetr")):
        case = (model, harness.options.precisions[-1])
        yield Check("memcheck", functools.partial(run_model, *case), cards[0], *case)

    # racecheck is the slowest, so it comes last and takes one test at a time.
    suites = {
        name: tests
        for name, tests in kernel_tests(harness).items()
        if name.startswith(KERNEL_SUITES)
    }
    trials = [(tool, f"{suite}.*") for tool in ("memcheck", "synccheck") for suite in suites]
    trials += [("racecheck", test) for tests in suites.values() for test in tests]
    for tool, tests in trials[: 2 if harness.options.quick else None]:
        command = [harness.programs / "gpu_test", f"--gtest_filter={tests}", "--gtest_brief=1"]
        yield Check(f"{tool} {tests}", functools.partial(run, tool, *command), cards[0])
