"""Runs a file of `programs` on the real ONNX Runtime, and then under `ferrule exec`.

`make test-clients` installs their packages, and names their Python in CLIENTS_PYTHON.
"""

import json
import os
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
FERRULE = ROOT / "build" / "release" / "ferrule"
PYTHON = ROOT / os.environ.get("CLIENTS_PYTHON", ".cache/clients-all-venv/bin/python")
NO_TELEMETRY = {
    "ANONYMIZED_TELEMETRY": "False",  # chromadb's
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "ORT_DISABLE_TELEMETRY": "1",
}
OFFLINE = {"HF_HUB_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "YOLO_OFFLINE": "true"}
RUN_LINE = re.compile(r"ferrule.*\] (?:ran|a run has ended) on (\S+)")


class Outcome(NamedTuple):
    real: Any
    ours: Any
    runs: Counter
    """ferrule's, by the device that they ran on."""


def launch(folder, python, program, *arguments, before=()):
    """The program's report, and ferrule's runs. `folder` is its home and its working folder."""
    folders = {"HOME": str(folder), "YOLO_CONFIG_DIR": str(folder)}
    done = subprocess.run(
        [*before, python, HERE / "launch.py", HERE / "programs" / program, *arguments],
        cwd=folder,
        env=os.environ | NO_TELEMETRY | OFFLINE | folders | {"FERRULE_LOG": "1"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1]), Counter(RUN_LINE.findall(done.stderr))


def on_real(folder, program, *arguments, python=PYTHON, has_own_copy=False):
    """A package that has its own copy of ONNX Runtime does not load the `onnxruntime` package."""
    report, runs = launch(folder, python, program, *arguments)
    assert report["real_engine"] != has_own_copy and not runs
    return report["result"]


def on_ferrule(folder, program, *arguments, python=PYTHON, around=()):
    before = [*around, FERRULE, "exec", "--"]
    report, runs = launch(folder, python, program, *arguments, before=before)
    assert not report["real_engine"]
    return report["result"], runs


def on_both(folder, *command, python=PYTHON, around_ours=(), has_own_copy=False):
    real = on_real(folder, *command, python=python, has_own_copy=has_own_copy)
    return Outcome(real, *on_ferrule(folder, *command, python=python, around=around_ours))


def output_of(*command):
    """Runs a step that prepares a test. It may download."""
    return subprocess.check_output(command, env=os.environ | NO_TELEMETRY, text=True).strip()


def from_hub(repository, *patterns):
    """The folder, in Hugging Face's cache, that has those files of the model."""
    script = """if True:
        import sys, huggingface_hub
        print(huggingface_hub.snapshot_download(sys.argv[1], allow_patterns=sys.argv[2:]))
    """
    return Path(output_of(PYTHON, "-c", script, repository, *patterns))
