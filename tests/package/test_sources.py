"""The ways in which a user builds ferrule. Each compiles all of it, so they stay out of CI.

Those that clone the repository get its last commit. PYTHON names the interpreter to build for.
"""

import os
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
import tomllib
from outsider import ROOT, VERSION, check_program, copy_project, run

TOOLS = ROOT / ".cache/package-venv/bin/python"


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("sources")


def build(scratch, *command):
    """Every build tree lies two folders below its source, so that ccache serves the later ones."""
    run(*command, TMPDIR=scratch, CCACHE_BASEDIR=scratch, SKBUILD_BUILD_DIR="build/wheel")


def new_environment(folder):
    python = shutil.which(os.environ.get("PYTHON", sys.executable))
    run(python, "-m", "venv", folder)
    return folder / "bin/python"


def use_package(python):
    run(python, ROOT / "tests/package/use_wheel.py")


@pytest.fixture(scope="module")
def sdist(scratch):
    build(scratch, TOOLS, "-m", "build", "--sdist", "--outdir", scratch, ROOT)
    return scratch / f"ferrule-{VERSION}.tar.gz"


@pytest.fixture(scope="module")
def wheel(scratch, sdist):
    python = new_environment(scratch / "builder")
    build(scratch, python, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", scratch, sdist)
    (path,) = scratch.glob("ferrule-*.whl")
    return path


def test_the_packager_need_not_search_the_build_folder():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["scikit-build"]
    assert [name for name in settings["sdist"]["include"] if set(name) & set("*?[")] == []


def test_the_sdist_holds_the_sources_and_nothing_else(sdist):
    with tarfile.open(sdist) as archive:
        held = {name.partition("/")[2] for name in archive.getnames()}
    listed = run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    sources = {name for name in listed.splitlines() if not name.startswith((".ci", ".git"))}
    assert held == sources | {"PKG-INFO"}


def test_the_wheel_holds_no_caches_and_nothing_for_ferrules_own_cxx_interface(wheel):
    with zipfile.ZipFile(wheel) as archive:
        held = [Path(name) for name in archive.namelist()]
    folders = {"ferrule", "_ferrule_program.py", f"ferrule-{VERSION}.dist-info"}
    assert {path.parts[0] for path in held} == folders
    assert [path for path in held if path.suffix in (".pyc", ".a", ".cmake")] == []
    assert {path.parts[-3] for path in held if path.suffix == ".h"} == {"tensorrt"}
    assert {"LICENSE", "NOTICE", "py.typed", "_core.pyi"} <= {path.name for path in held}


def test_an_index_would_take_the_metadata(sdist, wheel):
    run(TOOLS, "-m", "twine", "check", "--strict", sdist, wheel)


def test_the_wheel_works(wheel, tmp_path):
    python = new_environment(tmp_path / "a user's environment")
    run(python, "-m", "pip", "install", wheel)
    use_package(python)


def test_pip_installs_from_git(scratch, tmp_path):
    python = new_environment(tmp_path / "environment")
    build(scratch, python, "-m", "pip", "install", f"git+{ROOT.as_uri()}")
    use_package(python)


def test_a_cmake_project_adds_the_source(scratch):
    source = scratch / "clone"
    run("git", "clone", ROOT, source)
    options = [f"-DFERRULE_SOURCE={source}", "-DCMAKE_BUILD_TYPE=Release", "-GUnix Makefiles"]
    run("cmake", "-S", copy_project(scratch), "-B", source / "build", *options)
    build(scratch, "cmake", "--build", source / "build", "--parallel", os.environ.get("JOBS", "2"))
    check_program(source / "build/with_shared")
    check_program(source / "build/with_static")
