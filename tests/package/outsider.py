"""What the tests of packaging share: commands that see nothing of the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MODEL = ROOT / "demo/shapes.onnx"
PICTURE = ROOT / "demo/pictures/wide.jpg"
VERSION = re.search(r"\(ferrule VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
LEFT_OUT = ("PYTHONPATH", "LD_LIBRARY_PATH", "FERRULE_WORKER", "MAKEFLAGS")


def attempt(*command, cwd="/", **variables):
    environment = {name: value for name, value in os.environ.items() if name not in LEFT_OUT}
    environment |= {name: str(value) for name, value in variables.items()}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def run(*command, **settings):
    """Gives what the command prints. It must succeed."""
    result = attempt(*command, **settings)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_project(folder):
    return shutil.copytree(Path(__file__).with_name("outside"), folder / "outside")


def check_program(program, **variables):
    """`program` is a build of outside/main.cc."""
    assert run(program, MODEL, PICTURE, **variables).splitlines() == [
        f"ferrule {VERSION}",
        "8192 numbers",
        "8192 numbers from a worker",
        "7 shapes",
        "caught an error",
    ]
