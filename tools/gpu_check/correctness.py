"""The stages that show whether the results are right."""

import collections
import functools
import re
from collections.abc import Iterator

import numpy as np

from gpu_check.harness import Harness, tolerance
from gpu_check.results import Check, Fault, Figures


def kernel_tests(harness: Harness) -> dict[str, list[str]]:
    """By suite."""
    listing = harness.processes.run([harness.programs / "gpu_test", "--gtest_list_tests"]).out
    suites = re.findall(r"^(\w+)\.\n((?:  \w+\n)+)", listing, re.MULTILINE)
    if not suites:
        raise Fault(f"gpu_test lists no tests:\n{listing}")
    return {suite: [f"{suite}.{test}" for test in tests.split()] for suite, tests in suites}


def kernels(harness: Harness) -> Iterator[Check]:
    """Each kernel against the plain one. A rehearsal takes one test from each suite.

    A driver opens for one process at a time, so a suite's tests share one. If that fails, each gets
    its own, since a fault may have spoilt the card for those after it.
    """

    def run(device: str, tests: list[str]) -> None:
        command = [harness.programs / "gpu_test", f"--gtest_filter={':'.join(tests)}"]
        variables = {"FERRULE_TEST_DEVICES": device}
        text = harness.processes.run([*command, "--gtest_brief=1"], variables).out
        if f"[  PASSED  ] {len(tests)} test" not in text:
            raise Fault(f"the test did not run:\n{text}")

    def passes(device: str, tests: list[str]) -> bool:
        try:
            run(device, tests)
        except Fault:
            return False
        return True

    def judge(device: str, tests: list[str], test: str) -> Figures:
        if len(tests) == 1 or not harness.once((device, *tests), lambda: passes(device, tests)):
            run(device, [test])
        return {}

    suites = [
        each[: 1 if harness.options.quick else None] for each in kernel_tests(harness).values()
    ]
    # The first test of each suite comes first, so that the suites run side by side.
    for index in range(max(map(len, suites))):
        for tests in (each for each in suites if index < len(each)):
            for device in harness.devices:
                action = functools.partial(judge, device, tests, tests[index])
                yield Check(tests[index], action, device)


def parity(harness: Harness) -> Iterator[Check]:
    return harness.checks("against the CPU", compare_with_cpu)


def compare_with_cpu(harness: Harness, device: str, model: str, precision: str) -> Figures:
    """The first run launches its kernels singly, the second records a graph, the third replays."""
    launched, recorded, replayed = harness.outputs(device, model, precision, 0, 1, 0)
    error = harness.error(model, launched, 0)
    graph_error = harness.error(model, recorded, 1)
    allowed = tolerance(model, precision)
    is_repeated = np.array_equal(launched, replayed)
    if not (max(error, graph_error) <= allowed and is_repeated):
        raise Fault(
            f"the error is {error:.1e} with single launches and {graph_error:.1e} through a graph, "
            f"and may be {allowed}; on one input, the two give "
            f"{'the same' if is_repeated else 'different'} bits"
        )

    steps = harness.ferrule("inspect", harness.model(model), "--device", device, "--json").json()[
        "steps"
    ]
    left = (step["op"] for step in steps if step["device"] == "cpu" and step["kernel"] != "shape")
    on_host = ", ".join(f"{count} {op}" for op, count in collections.Counter(left).items())
    return {"error": error, "graph_error": graph_error, "on_host": on_host or "none"}
