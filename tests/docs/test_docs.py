"""The code in the README and in docs/, and the examples. `make test-docs` builds what they need.

- A page's Python blocks run in order, in one interpreter.
- Its `ferrule` commands run too, except an `exec` of something other than Python.
- Each paragraph of a C++ or Rust block must be in one of the examples.
- A block after the line `<!-- not run: REASON -->` is exempt, though Python must still parse.
"""

import ast
import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"
EXAMPLES = ROOT / "examples"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(<!-- not run: .+ -->\n+)?^( *)```(\w*)\n((?s:.*?))^\2```$", re.MULTILINE)
ENVIRONMENT = os.environ | {
    "PATH": os.pathsep.join([str(BUILD), str(Path(sys.executable).parent), os.environ["PATH"]]),
    "PYTHONPATH": str(BUILD / "python"),
}
APP = "import onnxruntime\nassert 'ferrule' in onnxruntime.get_build_info()\n"


def blocks(page, language, exempt=False):
    return [
        textwrap.dedent(code)
        for marker, _, its_language, code in BLOCK.findall(page.read_text())
        if its_language == language and bool(marker) == exempt
    ]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return [line for line in lines if re.match(r"ferrule (?!exec -- (?!python))", line)]


def for_pages(has_something):
    pages = [page for page in PAGES if has_something(page)]
    assert pages
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def run(folder, *command):
    result = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stdout}{result.stderr}"
    return result.stdout


@pytest.fixture
def folder(tmp_path):
    """Has the files that the pages speak of."""
    shutil.copytree(ROOT / "demo", tmp_path / "demo")
    shutil.copy(ROOT / "demo/shapes.onnx", tmp_path / "model.onnx")
    np.save(tmp_path / "images.npy", np.zeros((1, 3, 256, 256), np.float32))
    (tmp_path / "app.py").write_text(APP)
    return tmp_path


@for_pages(lambda page: blocks(page, "python"))
def test_python_runs(page, folder):
    (folder / "page.py").write_text("\n".join(blocks(page, "python")))
    run(folder, sys.executable, "page.py")


@for_pages(lambda page: blocks(page, "python", exempt=True))
def test_exempt_python_parses(page):
    for code in blocks(page, "python", exempt=True):
        ast.parse(code)


@for_pages(commands)
def test_commands_run(page, folder):
    for command in commands(page):
        run(folder, "sh", "-c", command)


@for_pages(lambda page: blocks(page, "cpp") or blocks(page, "rust"))
def test_compiled_code_comes_from_an_example(page):
    def bare(code):
        return "".join(f"\n{line.strip()}" for line in code.strip().splitlines()) + "\n"

    for language, pattern in ("cpp", "*.cc"), ("rust", "rust/src/*.rs"):
        examples = [bare(path.read_text()) for path in EXAMPLES.glob(pattern)]
        for code in blocks(page, language):
            paragraphs = [bare(paragraph) for paragraph in code.split("\n\n")]
            assert any(all(part in each for part in paragraphs) for each in examples), code


@for_pages(lambda page: True)
def test_links_lead_somewhere(page):
    def prose(path):
        return BLOCK.sub("", path.read_text())

    text = re.sub(r"`[^`]*`", "", prose(page))
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.+)", prose(target).lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    "example",
    sorted({*EXAMPLES.glob("*.cc"), *EXAMPLES.glob("*.py")} - {*EXAMPLES.glob("ray*")}),
    ids=lambda example: example.name,
)
def test_an_example_runs(example, folder):
    is_python = example.suffix == ".py"
    command = [sys.executable, example] if is_python else [BUILD / f"example_{example.stem}"]
    assert run(folder, *command)


def test_the_three_languages_agree(folder):
    printed = [
        run(folder, sys.executable, EXAMPLES / "run_model.py"),
        run(folder, BUILD / "example_run_model"),
        run(folder, "ferrule", "exec", "--", ROOT / "build/clients/rust/release/run-model"),
    ]
    firsts = [float(re.match(r"8192 numbers, the first (\S+)", text)[1]) for text in printed]
    assert firsts == pytest.approx([firsts[0]] * 3, rel=1e-5)  # Two of them print six digits.
