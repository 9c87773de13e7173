import os
import sys

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would upload events from every test.

import onnxruntime

import single_node

collect_ignore = []
if sys.platform == "win32":
    onnxruntime.set_default_logger_severity(4)  # Under Wine 8, it crashes whenever it logs.
    # These are about the loader, the modes and the limits of POSIX. tests/windows has their like.
    collect_ignore += ["test_exec.py", "test_output_files.py"]


def pytest_collectstart():
    """A file's arrays do not depend on the files before it."""
    single_node.reseed()


@pytest.fixture(autouse=True)
def _reseeded():
    """Nor do a test's on the tests before it."""
    single_node.reseed()
