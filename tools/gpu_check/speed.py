"""The stages that show how fast ferrule is, and what to tune."""

import functools
import json
import tempfile
from collections.abc import Iterator

import numpy as np

from gpu_check.harness import BUNDLE, Harness, tolerance
from gpu_check.results import Check, Fault, Figures, Skip

KERNEL_CACHES = (
    "FERRULE_CACHE",
    "CUDA_CACHE_PATH",
    "__GL_SHADER_DISK_CACHE_PATH",
    "MESA_SHADER_CACHE_DIR",
)


def times(harness: Harness) -> Iterator[Check]:
    yield from harness.checks("latency", time_runs)
    yield from harness.checks("first result", time_first_result, harness.options.models[:1])


def tiles(harness: Harness) -> Iterator[Check]:
    return harness.checks("sweep", functools.partial(probe, job=["sweep"]))


def probe(harness: Harness, device: str, model: str, precision: str, job: list[object]) -> Figures:
    subject = [device, precision, harness.model(model), *harness.inputs(model)]
    figures: Figures = harness.probe(*job, *subject)
    return figures


def time_runs(harness: Harness, *case: str) -> Figures:
    device, model, precision = case
    bench = harness.bench(device, model, precision, "--seconds", harness.seconds, "--profile")
    parts = probe(harness, device, model, precision, ["times", harness.seconds])
    if device.startswith("cuda"):
        words = [harness.model(model), device, precision, harness.seconds, *harness.inputs(model)]
        parts |= harness.python("pinned", *words).json()
    latency, profile = bench["latency_ms"], bench["profile"]
    totals = {"ms": latency["p50"], "steps_ms": sum(step["ms"] for step in profile["steps"])}
    return totals | parts | {"latency_ms": latency, "profile": profile}


def time_first_result(harness: Harness, *case: str) -> Figures:
    device, model, precision = case
    caches = dict.fromkeys(KERNEL_CACHES, tempfile.mkdtemp(dir=harness.scratch))
    figures = {}
    for key in ("cold_s", "warm_s"):
        bench = harness.bench(device, model, precision, "--runs", 1, variables=caches)
        figures[key] = (bench["load_ms"] + bench["first_run_ms"]) / 1e3
    return figures


def pytorch(harness: Harness) -> Iterator[Check]:
    """Starting PyTorch is slow, so one process times a model at every precision."""
    options = harness.options

    def measure(model: str) -> Fault | Skip | None:
        words = [BUNDLE / "models" / model, options.torch_device, harness.seconds, harness.scratch]
        try:
            harness.python("peer", *words, *options.precisions, seconds=240)
        except (Fault, Skip) as trouble:
            return trouble
        return None

    def judge(model: str, precision: str) -> Figures:
        trouble = harness.once((model, "pytorch"), lambda: measure(model))
        file = harness.scratch / f"{model}-pytorch-{precision}.json"
        if trouble and not file.exists():
            raise trouble
        figures: Figures = json.loads(file.read_text())
        if "why" in figures:
            raise Fault(figures["why"])
        # It rounds more than ferrule at the lower precisions, and may overflow.
        error = harness.error(model, np.load(file.with_suffix(".npy")))
        if not error <= (tolerance(model, precision) if precision == "float32" else 1):
            raise Fault(f"PyTorch's error is {error:.1e}, so these do not count: {figures}")
        return figures | {"peer_error": error}

    for model in options.models:
        for precision in options.precisions:
            action = functools.partial(judge, model, precision)
            yield Check("latency", action, "PyTorch", model, precision)
