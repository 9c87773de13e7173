"""The GPU check's bundle, copied out of the checkout and run on the CUDA double and on lavapipe.

`make test-gpu-bundle` builds it.
"""

import json
import math
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROBE = ROOT / "build/release/tools/gpu_check/probe/gpu_probe"
DOUBLE, LAVAPIPE = ROOT / "tools/with-cuda-double", ROOT / "tools/with-lavapipe"
STAGES = ["kernels", "parity", "times", "drop-in", "stress", "exits", "pytorch", "tiles"]


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return shutil.copytree(ROOT / "build/gpu-rehearsal", tmp_path_factory.mktemp("a b") / "check")


def start(bundle, out, stand_ins, *flags, **variables):
    environment = {"PATH": os.environ["PATH"], "PYTHON": sys.executable, "HOME": str(out.parent)}
    return subprocess.Popen(
        [*stand_ins, "./run", "--quick", "--out", out, *flags],
        cwd=bundle,
        env=environment | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def read(out):
    return [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]


def rehearse(bundle, out, stand_ins, *flags, status, **variables):
    process = start(bundle, out, stand_ins, *flags, **variables)
    printed = process.communicate(timeout=900)[0]
    assert process.returncode == status, printed
    return read(out)


def having(results, **wanted):
    return [each for each in results if wanted.items() <= each.items()]


@pytest.fixture(scope="module")
def rehearsal(bundle, tmp_path_factory):
    out = tmp_path_factory.mktemp("rehearsal") / "out"
    return out, rehearse(bundle, out, [DOUBLE, LAVAPIPE], status=0)


def test_every_stage_passes_on_both_devices(rehearsal):
    _, results = rehearsal
    assert list(dict.fromkeys(each["stage"] for each in results)) == [
        "machine",
        *STAGES,
        "sanitizer",
    ]
    for stage in set(STAGES) - {"pytorch"}:
        devices = {each["device"] for each in having(results, stage=stage, status="passed")}
        assert devices == {"cuda:0", "vulkan:0"}, stage
    for skipped in having(results, status="skipped"):
        assert re.match("PyTorch|compute-sanitizer", skipped["why"])


def test_times_come_with_and_without_copies_and_for_each_step(rehearsal):
    out, results = rehearsal
    timed = having(results, stage="times", check="latency")
    assert len(timed) == 2 * (3 + 2)
    for each in timed:
        assert min(each[key] for key in ("ms", "card_ms", "host_ms", "two_copies_ms")) > 0
        assert each["host_ms"] < each["ms"]
        assert ("pinned_ms" in each) == each["device"].startswith("cuda")
        convolutions = [step for step in each["profile"]["steps"] if step["kernel"] == "conv"]
        assert convolutions and all(step["ms"] > 0 for step in convolutions)
    assert "| yolo-tiny | tf32 | cuda:0 |" in (out / "report.md").read_text()


def fit(results):
    """For each tile its costs, and for each group the time of the new picks and of the old."""
    text = subprocess.check_output([PROBE, "fit", results], text=True)
    rows = [json.loads(f"[{row}]") for row in re.findall(r"^\{(.*)\},$", text, re.MULTILINE)]
    regrets = re.findall(r"take ([\d.]+) of .* ones, (\d+\.\d+)", text)
    return {(row[0], row[1]): row[2:] for row in rows}, [tuple(map(float, r)) for r in regrets]


def test_the_sweep_tries_every_tile_and_gives_rows_of_costs(rehearsal):
    out, results = rehearsal
    (sweep,) = having(results, stage="tiles", device="cuda:0", model="yolo-tiny", precision="tf32")
    tiles = {f"product_tf32_{size}" for size in ("32x32", "64x64", "128x32", "128x128")}
    assert [each["sizes"] for each in sweep["products"]] == [[1, 16, 8, 8], [1, 256, 8, 48]]
    assert all({time[0] for time in each["times"]} == tiles for each in sweep["products"])
    costs, _ = fit(out / "results.jsonl")
    assert {("cuda sm_86", tile) for tile in tiles} <= set(costs)
    assert len({family for family, _ in costs}) == 2


def test_the_fit_finds_the_costs_of_a_card_on_which_large_tiles_are_slow(tmp_path):
    step_ns = {(32, 32): 300, (64, 64): 1500, (128, 64): 9000}

    def nanoseconds(rows, columns, depth, tile):
        groups = math.ceil(rows / tile[0]) * math.ceil(columns / tile[1])
        return 3000 + math.ceil(groups / 10) * (depth // 32 * step_ns[tile] + 500)

    products = [
        {
            "sizes": [1, *sizes],
            "count": 1,
            "times": [
                [f"product_{tile[0]}x{tile[1]}", sizes[2], nanoseconds(*sizes, tile)]
                for tile in step_ns
            ],
        }
        for sizes in [
            (r, c, d) for r in (49, 400, 6400) for c in (64, 256) for d in (64, 128, 1152)
        ]
    ]
    result = {"family": "some card", "multiprocessors": 10, "products": products}
    (tmp_path / "results.jsonl").write_text('{"stage": "kernels"}\n' + json.dumps(result) + "\n")
    costs, [(new, old)] = fit(tmp_path / "results.jsonl")
    for (rows, columns), expected in step_ns.items():
        assert costs["some card", f"product_{rows}x{columns}"][0] == pytest.approx(expected, 0.05)
    assert new < 1.01 < 2 < old


def test_a_wrong_kernel_fails_and_the_later_checks_still_run(bundle, tmp_path):
    flags = ["--devices=cuda", "--precisions=float32", "--stages", "kernels", "parity", "exits"]
    planted = {"CUDA_DOUBLE_WRONG_KERNEL": "attention"}
    results = rehearse(bundle, tmp_path / "out", [DOUBLE], *flags, status=1, **planted)
    (test,) = having(results, check="GpuAttention.AnySize", status="failed")
    assert len(test["why"]) > 1000 and test["why"].endswith("[  PASSED  ] 0 tests.")
    (parity,) = having(results, stage="parity", status="failed")
    assert parity["model"] == "rtdetr-tiny" and "through a graph" in parity["why"]
    assert having(results, stage="kernels", check="GpuConv.AnyWindowOnEachTile", status="passed")
    assert having(results, stage="parity", model="yolo-tiny", status="passed")
    assert {each["status"] for each in having(results, stage="exits")} == {"passed"}
    assert "## Failed: parity: " in (tmp_path / "out/report.md").read_text()


def test_what_the_sanitizer_finds_is_a_failure(bundle, tmp_path):
    """Its stand-in passes the models, and objects to the kernels' tests."""
    stand_in = tmp_path / "compute-sanitizer"
    stand_in.write_text(
        "#!/bin/sh\nstatus=$4; shift 4\n"
        'case $1 in *gpu_test) echo Invalid read; exit "$status";; esac\nexec "$@"\n'
    )
    stand_in.chmod(0o755)
    flags, path = ["--devices=cuda", "--stages=sanitizer"], f"{tmp_path}:{os.environ['PATH']}"
    results = rehearse(bundle, tmp_path / "out", [DOUBLE], *flags, status=1, PATH=path)
    assert len(having(results, stage="sanitizer", check="memcheck", status="passed")) == 2
    assert all("Invalid read" in each["why"] for each in having(results, status="failed"))


def test_a_missing_device_fails_and_says_why(bundle, tmp_path):
    flags = ["--stages", "parity", "--models", "yolo-tiny", "--precisions", "float32"]
    results = rehearse(
        bundle, tmp_path / "out", [DOUBLE], *flags, status=1, VK_DRIVER_FILES="/none"
    )
    (failed,) = having(results, status="failed")
    assert failed["device"] == "vulkan" and "no Vulkan driver is installed" in failed["why"]
    assert having(results, stage="parity", device="cuda:0", status="passed")


def test_a_stage_ends_when_its_time_is_up_and_names_what_it_left(bundle, tmp_path):
    flags = ["--devices", "cuda", "--stages", "exits", "--minutes", "0.00001"]
    results = rehearse(bundle, tmp_path / "out", [DOUBLE], *flags, status=1)
    left = having(results, stage="exits")
    assert left and all("time ran out" in each["why"] for each in left)


def test_a_stage_with_nothing_to_check_fails(bundle, tmp_path):
    flags = ["--devices=vulkan", "--precisions=tf32", "--stages=parity"]
    (failed,) = having(rehearse(bundle, tmp_path, [LAVAPIPE], *flags, status=1), status="failed")
    assert (failed["stage"], failed["check"]) == ("parity", "the stage")


def test_results_outlive_a_killed_run_and_the_next_adds_to_them(bundle, tmp_path):
    out = tmp_path / "out"
    with start(
        bundle, out, [DOUBLE], "--devices=cuda", "--stages", "parity", "times", TMPDIR=str(tmp_path)
    ) as process:
        while "parity" not in (line := process.stdout.readline()):
            assert line
        process.send_signal(signal.SIGKILL)
    before = read(out)
    assert having(before, stage="parity", status="passed")

    with (out / "results.jsonl").open("a") as file:
        file.write('{"stage": "par')
    process = start(bundle, out, [DOUBLE], "--devices", "cuda", "cuda:0", "--stages", "exits")
    assert "0 failed" in process.communicate(timeout=300)[0]
    lines = (out / "results.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines[: len(before)])) == before
    assert json.loads(lines[len(before) + 1])["check"] == "programs"
    report = (out / "report.md").read_text()
    assert "| parity |" in report and "| exits | 9 | 0 | 0 |" in report
