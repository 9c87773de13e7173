import os

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime would upload events from every test.

import single_node


def pytest_collectstart():
    """A file's arrays do not depend on the files before it."""
    single_node.reseed()


@pytest.fixture(autouse=True)
def _reseeded():
    """Nor do a test's on the tests before it."""
    single_node.reseed()
