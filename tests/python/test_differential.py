"""ferrule gives what ONNX Runtime gives. `make test-differential` runs the same for long."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import differential
import ferrule
from engines import Engine
from known_differences import KNOWN, UNWRITTEN
from recipes import RECIPES
from single_node import f32, i64

HERE = Path(__file__).parent
CASES = 4000
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="each engine runs in a fork")


@forks
def test_no_difference_is_unlisted():
    done = subprocess.run(
        [sys.executable, HERE / "differential.py", "--seed=0", f"--cases={CASES}"],
        env=os.environ | {"PYTHONPATH": str(Path(ferrule.__file__).parents[1])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"(\d+) equal", done.stdout)[1]) > 0.75 * CASES


def test_the_docs_list_the_known_differences():
    page = (HERE.parents[1] / "docs" / "operators.md").read_text()
    section = page.partition("## Where results differ from ONNX Runtime")[2].partition("\n## ")[0]
    listed = re.findall(r"^\| (.*?) \|", section, re.MULTILINE)[1:]
    assert set(listed) == {case for case, *_ in KNOWN} | {UNWRITTEN}


def test_every_operator_that_both_have_is_drawn():
    from onnxruntime.capi import _pybind_state

    theirs = {
        kernel.op_name for kernel in _pybind_state.get_all_opkernel_def() if not kernel.domain
    }
    missing = (theirs & set(ferrule.supported_operators())) - set(RECIPES)
    assert {name for name in missing if not re.match("Random|Multinomial|Memcpy", name)} == set()


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ([f32([1.001])], [f32([1])]),
        ([f32([np.nan])], [f32([1])]),
        ([f32([np.inf])], [f32([-np.inf])]),
        ([f32([[]])], [f32([])]),
        ([i64([2**62 + 1])], [i64([2**62])]),
        ([i64([1])], [f32([1])]),
        ([[f32(1)]], [[f32(1), f32(1)]]),
        ("refused", [f32(1)]),
    ],
)
def test_a_difference_is_seen(ours, theirs):
    rounding = (np.dtype(np.float32),)
    assert differential.difference(ours, theirs, rounding=rounding)
    assert not differential.difference(theirs, theirs, rounding=rounding)


@forks
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_an_engine_outlives_a_crash():
    engine = Engine(lambda dies: os._exit(1) if dies else [])
    assert [engine(True), engine(False)] == ["crashed", []]
    engine.stop()
