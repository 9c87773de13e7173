"""Checks the compiled PTX for races with sentryward, a static verifier.

It proves that one block of a launch has no race and no deadlock in any schedule, whatever the data.
What passes is then spoilt, and the verifier must notice.
"""

import argparse
import dataclasses
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_cuda import SOURCES, Variant, compile_variant, source_of, variants_of

from gpu_opinions import launches, launches_decoders, launches_pools
from gpu_opinions.launches import Launch

ARCHITECTURES = 75, 80
SLOTS = 8
COOPERATES = re.compile(r"\.shared\b|\bbar(rier)?\.")
PASSED = "race_free"
FINDINGS = {"potential_race", "not_wellsynced", "invalid_lifecycle"}
UNDECIDED = {"unsupported", "timeout", "analysis_budget_exceeded", "memory_budget_exceeded"}


@dataclasses.dataclass
class Build:
    name: str
    ptx: str
    threads: int
    launches: list[Launch]


@dataclasses.dataclass
class Verdict:
    result: str
    reason: str
    line: int | None  # Where the verifier stopped, from 1.


def expand_bfi(ptx: str) -> str:
    """The verifier cannot compute an address with this instruction, but can with its parts."""

    def parts(match: re.Match[str]) -> str:
        result, field, base, position, length = match.groups()
        mask = (2 ** int(length) - 1) << int(position)
        return (
            f"{{ .reg .b32 field, rest; shl.b32 field, {field}, {position};"
            f" and.b32 field, field, {mask}; and.b32 rest, {base}, {mask ^ 0xFFFFFFFF};"
            f" or.b32 {result}, field, rest; }}"
        )

    return re.sub(r"\bbfi\.b32\s+(\S+), (\S+), (\S+), (\d+), (\d+);", parts, ptx)


def fix_shared_size(ptx: str, size: int) -> str:
    """Declares the memory that a launch asks for as a fixed array."""
    return re.sub(r"\.extern (\.shared .*)\[\];", rf"\1[{size}];", ptx)


def end_at(ptx: str, line: int) -> str | None:
    """Makes threads end at this line, if that hides no shared memory and no barrier."""
    lines = ptx.splitlines(keepends=True)
    head, tail = "".join(lines[: line - 1]), "".join(lines[line - 1 :])
    goes_back = any(f"{label}:" in head for label in re.findall(r"\$L\w+", tail))
    return None if goes_back or COOPERATES.search(tail) else f"{head}ret;\n{tail}"


def remove_barrier(ptx: str) -> Iterator[str]:
    """Each in turn, since a launch need not reach the first."""
    for barrier in re.finditer(r"\bbar\.sync\s+0;", ptx):
        yield ptx[: barrier.start()] + ptx[barrier.end() :]


def loosen_wait(ptx: str) -> Iterator[str]:
    if "cp.async.wait_group" in ptx:
        yield re.sub(r"(?<=cp\.async\.wait_group )\d+", lambda old: str(int(old[0]) + 1), ptx)


MUTATIONS: dict[str, Callable[[str], Iterator[str]]] = {
    "a barrier removed": remove_barrier,
    "a wait_group loosened": loosen_wait,
}


def launches_of(variant: Variant) -> list[Launch]:
    if variant.name == "max_pool_series":
        return list(launches_pools.max_pool_series(variant))
    return launches.launches_of(variant) or launches_decoders.launches_of(variant)


def find_builds(pattern: str) -> list[Build]:
    """Those whose threads share memory or wait for each other."""
    builds = []
    for kernel in sorted((SOURCES / "gpu" / "kernels").glob("*.kernel")):
        for variant in variants_of(kernel):
            for architecture in ARCHITECTURES:
                name = f"{variant.name} sm_{architecture}"
                # The verifier does not know `wgmma`.
                if variant.is_for_hopper or architecture < variant.oldest_architecture:
                    continue
                if not re.search(pattern, name):
                    continue
                compiled = compile_variant(source_of(kernel, []), variant, architecture)
                if not COOPERATES.search(compiled.ptx):
                    continue
                if not (its_launches := launches_of(variant)):
                    sys.exit(f"{variant.name} needs a launch in tools/gpu_opinions/launches.py")
                ptx = fix_shared_size(expand_bfi(compiled.ptx), compiled.dynamic_shared_bytes)
                builds.append(Build(name, ptx, compiled.threads, its_launches))
    return builds


def verify(verifier: Path, ptx: str, threads: int, launch: Launch) -> Verdict:
    # The one parameter is `ArgumentsWith` of cuda/prelude.h.
    pointer = {"parameter": 0, "type": "pointer", "space": "global"}
    description = {
        "schema": "spverify.kernel-input/v1",
        "launch": {"grid_dim": [1, 1, 1], "block_dim": [threads, 1, 1]},
        "declarations": [pointer | {"offset": 8 * i, "object": f"slot{i}"} for i in range(SLOTS)],
        "arguments": [
            {"parameter": 0, "offset": 8 * SLOTS + 4 * i, "type": "b32", "value": word}
            for i, word in enumerate(launch.words())
        ],
    }
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx)
        Path(folder, "input.json").write_text(json.dumps(description))
        command = [str(verifier.absolute()), "kernel.ptx", "--input", "input.json"]
        report = json.loads(subprocess.run(command, cwd=folder, stdout=subprocess.PIPE).stdout)

    reasons, line = [], None
    for diagnostic in report["diagnostics"][:1]:
        reasons.append(diagnostic.get("message") or diagnostic["code"])
        if line := diagnostic.get("details", {}).get("location", {}).get("line"):
            reasons.append(f"at `{' '.join(ptx.splitlines()[line - 1].split())}`")
    reasons += map(json.dumps, report.get("races", [])[:1])
    return Verdict(report["result"], " ".join(reasons), line)


@dataclasses.dataclass
class Outcome:
    lines: list[str] = dataclasses.field(default_factory=list)
    state: str = "passed"
    caught: set[str] = dataclasses.field(default_factory=set)


def check(verifier: Path, build: Build) -> Outcome:
    outcome = Outcome()
    ptx = build.ptx
    for launch in build.launches:
        verdict = verify(verifier, ptx, build.threads, launch)
        if verdict.result in UNDECIDED and verdict.line and (start := end_at(ptx, verdict.line)):
            outcome.state = "undecided"
            outcome.lines.append(f"{verdict.reason}. Only the code before that is checked,")
            outcome.lines.append("which has all of the barriers and the uses of shared memory.")
            ptx = start
            verdict = verify(verifier, ptx, build.threads, launch)
        if verdict.result != PASSED:
            outcome.state = "FAILED"
            outcome.lines.append(f"{launch.name}: {verdict.result}: {verdict.reason}")
            return outcome

    # This also shows that the launch reaches the code that matters.
    for name, mutate in MUTATIONS.items():
        if not (mutants := list(mutate(ptx))):
            continue
        for mutant in mutants:
            verdict = verify(verifier, mutant, build.threads, build.launches[0])
            if verdict.result in FINDINGS:
                outcome.caught.add(name)
                break
        else:
            outcome.lines.append(f"not caught with {name}: {verdict.result} {verdict.reason}")
            outcome.state = "FAILED"
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--verifier", type=Path, required=True, help="the program sentryward")
    parser.add_argument("--only", default="", help="a pattern, such as 'product_f16.* sm_80'")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    builds = find_builds(args.only)
    states, caught = [], set()
    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = pool.map(lambda build: check(args.verifier, build), builds)
        for build, outcome in zip(builds, outcomes, strict=True):
            mutants = f"; caught with {' and '.join(sorted(outcome.caught))}" * bool(outcome.caught)
            print(f"{build.name:28} {outcome.state}{mutants}", *outcome.lines, sep="\n    ")
            sys.stdout.flush()
            states.append(outcome.state)
            caught |= outcome.caught

    print(", ".join(f"{states.count(each)} {each}" for each in sorted(set(states))))
    if "FAILED" in states:
        sys.exit(1)
    if not args.only and (untried := MUTATIONS.keys() - caught):
        sys.exit(f"No mutant was caught with {' or '.join(untried)}")


if __name__ == "__main__":
    main()
