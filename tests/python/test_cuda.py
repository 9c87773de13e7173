"""The CUDA build's own checks, and the tests that need the double of NVIDIA's driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import ferrule
from test_gpu import LIFETIMES

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the double is for Linux")

KERNEL = """//! variant sums {words}
struct Parameters {{ int rounds; }};
#define THREADS 32
BEGIN_KERNEL(Parameters)
OUTPUT(0, y)
MAIN {{
  float sums[{count}];
  UNROLL for (int i = 0; i < {count}; ++i) sums[i] = LOAD(y, i * THREADS + THREAD);
  for (int round = 0; round < p.rounds; ++round) {{
    UNROLL for (int i = 0; i < {count}; ++i) sums[i] *= sums[(i + 1) % {count}];
  }}
  UNROLL for (int i = 0; i < {count}; ++i) STORE(y, i * THREADS + THREAD, sums[i]);
}}
END_KERNEL
"""


def python(*arguments, **variables):
    package = str(Path(ferrule.__file__).parents[1])
    environment = {**os.environ, "PYTHONPATH": package, **variables}
    return subprocess.run(arguments, env=environment, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("count", "words", "passes"), [(8, "hot", True), (300, "hot", False), (300, "", True)]
)
def test_a_hot_kernel_may_not_spill(tmp_path, count, words, passes):
    kernel = tmp_path / "sums.kernel"
    kernel.write_text(KERNEL.format(count=count, words=words))
    tool = ROOT / "tools" / "compile_cuda.py"
    result = python(sys.executable, tool, kernel, tmp_path / "sums.images", "--refuse-spills")
    assert (result.returncode == 0, "sums spills" in result.stderr) == (passes, not passes)


def test_a_driver_that_cannot_be_loaded_is_named_as_the_cause(tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    script = "import ferrule; ferrule.Device('cuda')"
    result = python(sys.executable, "-c", script, LD_LIBRARY_PATH=str(tmp_path))
    assert "DeviceUnavailable" in result.stderr
    assert "NVIDIA's driver is not installed" in result.stderr


def pytest_on_the_double(*arguments):
    """In a process of its own, so that no other test finds a card."""
    launcher = ROOT / "tools" / "with-cuda-double"
    command = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments)
    result = python(launcher, *command, CUDA_DOUBLE_EXPECT_RELEASE="1")
    assert result.returncode == 0, result.stdout + result.stderr


def test_models_and_tensors_on_the_card():
    pytest_on_the_double("tests/gpu/cuda")


EXIT_WHILE_OPENING = """
import threading, time

def open_the_card():
    import ferrule
    imported.set()
    ferrule.Device("cuda")

imported = threading.Event()
threading.Thread(target=open_the_card, daemon=True).start()
imported.wait()
time.sleep(0.2)
"""


def test_exit_while_the_thread_that_imported_ferrule_opens_a_card():
    command = (ROOT / "tools" / "with-cuda-double", sys.executable, "-c", EXIT_WHILE_OPENING)
    result = python(*command, CUDA_DOUBLE_SETUP_MS="500")
    assert (result.returncode, result.stderr) == (0, "")


def test_lifetimes():
    pytest_on_the_double("tests/python/test_lifetimes.py", "-k", LIFETIMES)
