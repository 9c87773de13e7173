"""`ferrule exec`, installed in a prefix whose libonnxruntime only says which one it is."""

import json
import os
import platform
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = Path(os.environ.get("FERRULE_PROGRAM", ROOT / "build" / "release" / "ferrule"))
VARIABLES = ("ORT_DYLIB_PATH", "LD_LIBRARY_PATH", "LD_AUDIT", "PYTHONPATH")
PLAIN = {name: value for name, value in os.environ.items() if name not in VARIABLES}

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="LD_AUDIT is glibc's")


def compile_c(source, output, *flags):
    output.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-xc", "-", "-xnone", "-o", output, *flags], input=source, text=True)
    assert output.exists()
    return output


def library(path, number):
    source = f"int which(void) {{ return {number}; }}"
    return compile_c(source, path, "-shared", "-fPIC", f"-Wl,-soname,{path.name}")


OURS, THEIRS = 11, 22


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("a prefix").resolve()
    (prefix / "bin").mkdir()
    shutil.copy(PROGRAM, prefix / "bin")
    folder = prefix / "lib" / "ferrule"
    left_out = shutil.ignore_patterns("ferrule", "*onnxruntime.so*")
    shutil.copytree(PROGRAM.parent / "drop_in", folder, ignore=left_out)
    library(folder / "libonnxruntime.so.1", OURS)
    return prefix


def ferrule(prefix, *words, env=None, **options):
    command = [prefix / "bin" / "ferrule", *words]
    env = PLAIN | (env or {})
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60, **options)


def variables(prefix, *before, **env):
    lines = ferrule(prefix, "exec", "--", *before, "env", env=env).stdout.splitlines()
    return dict(line.split("=", 1) for line in lines if line.startswith(VARIABLES))


@pytest.mark.parametrize("dashes", [["--"], []])
def test_arguments_pass_untouched(prefix, dashes):
    words = ["--help", "--version", "--", "++", "[a,b]", "", "two words", "run", "é"]
    script = "import json, sys; print(json.dumps(sys.argv[1:]))"
    result = ferrule(prefix, "exec", *dashes, sys.executable, "-c", script, *words)
    assert json.loads(result.stdout) == words


def test_streams_and_status_are_the_commands(prefix):
    result = ferrule(prefix, "exec", "--", "sh", "-c", "cat; echo no >&2; exit 42", input="in")
    assert (result.returncode, result.stdout, result.stderr) == (42, "in", "no\n")


def test_a_signal_reaches_the_command(prefix):
    script = "import time; print(flush=True); time.sleep(60)"
    command = [prefix / "bin" / "ferrule", "exec", "--", sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.terminate()
    assert process.returncode == -signal.SIGTERM


def test_commands_that_cannot_run(prefix):
    missing = ferrule(prefix, "exec", "--", "no-such-command")
    assert missing.returncode == 127
    assert 'cannot run "no-such-command": No such file' in missing.stderr
    assert ferrule(prefix, "exec", "--", prefix).returncode == 126
    assert ferrule(prefix, "exec").returncode == 2
    assert ferrule(prefix, "exec", "--").returncode == 2
    assert "A program and its arguments" in ferrule(prefix, "exec", "--help").stdout


def test_lists_keep_what_they_had(prefix):
    folder = prefix / "lib" / "ferrule"
    found = variables(prefix, PYTHONPATH="/a:/b", LD_LIBRARY_PATH="", ORT_DYLIB_PATH="/theirs.so")
    assert found["PYTHONPATH"] == f"{folder}/python:/a:/b"
    assert found["LD_LIBRARY_PATH"] == str(folder)
    assert found["ORT_DYLIB_PATH"] == f"{folder}/libonnxruntime.so.1"


def test_exec_under_exec_adds_nothing(prefix):
    assert variables(prefix, prefix / "bin" / "ferrule", "exec", "--") == variables(prefix)


def test_a_link_to_the_program_finds_the_folder(prefix, tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "ferrule").symlink_to(prefix / "bin" / "ferrule")
    assert variables(tmp_path)["LD_LIBRARY_PATH"] == f"{prefix}/lib/ferrule"


@pytest.mark.parametrize(
    ("name", "left_out", "message"),
    [
        ("moved", "lib", "expected the folder {}/lib/ferrule"),
        ("partial", "*.so.1", "{}/lib/ferrule/libonnxruntime.so.1 is missing"),
        ("partial", "*.py", "{}/lib/ferrule/python/onnxruntime.py is missing"),
        ("a:b", "nothing", "cannot list {}/lib/ferrule, since it has a ':'"),
    ],
)
def test_a_broken_installation_runs_nothing(prefix, tmp_path, name, left_out, message):
    copy = tmp_path.resolve() / name
    shutil.copytree(prefix, copy, ignore=shutil.ignore_patterns(left_out), copy_function=os.link)
    result = ferrule(copy, "exec", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (1, "")
    assert message.format(copy) in result.stderr


@needs_glibc
@pytest.mark.parametrize("tags", ["--enable-new-dtags", "--disable-new-dtags"])  # RUNPATH, RPATH.
@pytest.mark.parametrize("name", ["libonnxruntime.so.1", "libonnxruntime.so.1.16.3"])
def test_a_linked_program_gets_ours(prefix, tmp_path, tags, name):
    theirs = library(tmp_path / name, THEIRS)
    source = "int which(void); int main(void) { return which(); }"
    program = compile_c(source, tmp_path / "program", theirs, f"-Wl,{tags},-rpath,{tmp_path}")
    assert subprocess.run(program, env=PLAIN).returncode == THEIRS
    assert ferrule(prefix, "exec", "--", program).returncode == OURS
    as_cargo_does = ["env", f"LD_LIBRARY_PATH={tmp_path}", program]
    assert ferrule(prefix, "exec", "--", *as_cargo_does).returncode == OURS


@needs_glibc
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("libonnxruntime.so", OURS),
        ("onnxruntime.so", OURS),
        ("libonnxruntime.so.1.22.0", OURS),
        ("libonnxruntime-genai.so", THEIRS),
        ("libonnxruntime.so.plugin", THEIRS),
        ("onnxruntime.so/libother.so", THEIRS),
    ],
)
def test_a_library_opened_by_path(prefix, tmp_path, name, expected):
    script = "import ctypes, sys; sys.exit(ctypes.CDLL(sys.argv[1]).which())"
    path = library(tmp_path / name, THEIRS)
    assert ferrule(prefix, "exec", "--", sys.executable, "-c", script, path).returncode == expected


def test_a_python_without_ferrule_does_not_get_the_real_package(prefix, tmp_path):
    (tmp_path / "onnxruntime.py").write_text("print('the real one')")
    command = [sys.executable, "-S", "-c", "import onnxruntime"]
    result = ferrule(prefix, "exec", "--", *command, env={"PYTHONPATH": str(tmp_path)}, cwd=prefix)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"needs the ferrule package in the Python that it runs, {command[0]}" in result.stderr


def test_python_and_its_children_get_ferrules_package(prefix):
    script = """if True:
        import importlib.metadata, subprocess, sys
        first = sys.path[0]
        assert "ferrule" in importlib.metadata.metadata("onnxruntime")["Summary"]
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert sys.path[0] == first and "_drop_in" in sys.modules["onnxruntime"].__file__
        subprocess.run([sys.executable, "-c", "import onnxruntime as o; print(o.get_build_info())"])
    """
    installed = {"PYTHONPATH": str(PROGRAM.parent / "python")}
    result = ferrule(prefix, "exec", "--", sys.executable, "-c", script, env=installed)
    assert result.stdout.startswith("ferrule "), result.stderr


def test_threads_that_import_at_once_all_get_the_package(prefix):
    script = """if True:
        import concurrent.futures, time
        def build_info(number):
            time.sleep(number / 200)  # Some arrive while the first is still importing.
            import onnxruntime
            return onnxruntime.get_build_info().split()[0]
        print(*set(concurrent.futures.ThreadPoolExecutor(8).map(build_info, range(8))))
    """
    installed = {"PYTHONPATH": str(PROGRAM.parent / "python")}
    result = ferrule(prefix, "exec", "--", sys.executable, "-c", script, env=installed)
    assert result.stdout == "ferrule\n", result.stderr
