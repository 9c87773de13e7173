"""Runs clang-tidy on the files of a build, except those that have passed before as they are now.

A pass is remembered under a hash of all that could change it: the tool, its settings, the command,
and the contents of the file and of everything that it includes.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FOLDERS = ("cli", "examples", "fuzz", "ort", "python", "src", "tests", "tools", "trt")
CLANG_TIDY = Path(sys.executable).with_name("clang-tidy")
# Outside the checkout, like ccache's, so that a fresh clone gains from it too.
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferrule" / "tidy"

Entry = dict[str, str]  # One of compile_commands.json.


@functools.cache
def content_hash(file: Path) -> bytes:
    return hashlib.sha256(file.read_bytes()).digest()


@functools.cache
def tool_version() -> bytes:
    return subprocess.check_output([CLANG_TIDY, "--version"])


def sources(entry: Entry) -> list[Path]:
    """The file, or those that a unity build has joined in it."""
    file = Path(entry["file"]).resolve()
    if file.parent.name != "Unity":
        return [file]
    return [Path(name).resolve() for name in re.findall(r'#include "(.+)"', file.read_text())]


def included_files(entry: Entry) -> list[Path]:
    words = shlex.split(entry["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    rule = subprocess.check_output([*words, "-M"], cwd=entry["directory"], text=True)
    return [Path(entry["directory"], name) for name in shlex.split(rule.replace("\\\n", ""))[1:]]


def pass_marker(entry: Entry) -> Path:
    digest = hashlib.sha256(tool_version() + entry["command"].replace(str(ROOT), "").encode())
    for file in [Path(__file__), ROOT / ".clang-tidy", *included_files(entry)]:
        digest.update(content_hash(file))
    return PASSES / digest.hexdigest()


def check(build: Path, entry: Entry) -> str:
    """Returns "unchanged", "passed" or "failed", and prints the findings."""
    marker = pass_marker(entry)
    if marker.exists():
        return "unchanged"
    command = [str(CLANG_TIDY), "--quiet", "-p", str(build), entry["file"]]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return "failed"
    marker.touch()
    return "passed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a folder with compile_commands.json")
    parser.add_argument("paths", type=Path, nargs="*", help="files or folders; all by default")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    paths = [path.resolve() for path in args.paths] or [ROOT / folder for folder in FOLDERS]
    entries = [
        entry
        for entry in json.loads((args.build / "compile_commands.json").read_text())
        if any(file.is_relative_to(path) for file in sources(entry) for path in paths)
    ]
    if not entries:
        sys.exit(f"{args.build} compiles nothing in {', '.join(map(str, paths))}")

    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(args.jobs) as pool:
        outcomes = list(pool.map(functools.partial(check, args.build), entries))
    counts = (f"{outcomes.count(kind)} {kind}" for kind in ("passed", "unchanged", "failed"))
    print(f"clang-tidy: {', '.join(counts)}")
    sys.exit("failed" in outcomes)


if __name__ == "__main__":
    main()
