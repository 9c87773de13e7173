"""Programs that never touch ONNX do just the same under `ferrule exec`.

`make test-bystanders` installs what they need. Those in C and Python are in tests/python.
"""

import os
import platform
import subprocess
from pathlib import Path

import pytest

PROGRAM = Path(__file__).resolve().parents[2] / "build/release/ferrule"


def outcome(*command):
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    return result.returncode, result.stdout, result.stderr


def unharmed(*command):
    """The output of a command that succeeds, and does just the same under exec."""
    status, output, errors = alone = outcome(*command)
    assert status == 0, errors
    assert outcome(PROGRAM, "exec", "--", *command) == alone
    return output


def test_java_starts_a_process(tmp_path):
    (source := tmp_path / "Start.java").write_text("""
        class Start {
            public static void main(String[] words) throws Exception {
                System.out.print(new ProcessBuilder("true").start().waitFor());
            }
        }
    """)
    assert unharmed("java", source) == "0"


def test_node_has_its_inspector_and_workers():
    assert unharmed("node", "-e", "1") == ""
    script = """
        new (require("inspector").Session)().connect();
        new (require("worker_threads").Worker)("console.log(1)", {eval: true});
    """
    assert unharmed("node", "-e", script) == "1\n"


def test_rustc_starts():
    rustc = Path(os.environ.get("CARGO") or "cargo").with_name("rustc")
    assert unharmed(rustc, "--version").startswith("rustc ")


def bare_program(folder, source, *flags):
    """One that needs no headers and no start-up files of its C library."""
    command = ["cc", "-xc", "-", "-xnone", "-nostdlib", "-o", folder / "program", *flags]
    subprocess.run(command, input=source, text=True, check=True)
    return folder / "program"


MUSL = f"/lib/ld-musl-{platform.machine()}.so.1"
OTHER_LOADERS = {"musl": [MUSL, f"-Wl,--dynamic-linker={MUSL}"]}
if platform.machine() == "x86_64":
    OTHER_LOADERS["32-bit"] = ["-m32", "/lib32/libc.so.6"]
EXITS = "void _exit(int); void _start(void) { _exit(0); }"


@pytest.mark.parametrize("kind", OTHER_LOADERS)
def test_another_loader_is_silent(tmp_path, kind):
    unharmed(bare_program(tmp_path, EXITS, *OTHER_LOADERS[kind]))


@pytest.mark.parametrize("kind", OTHER_LOADERS)
def test_exec_warns_if_such_a_program_uses_onnx_runtime(tmp_path, kind):
    source = EXITS + 'const char entry[] = "OrtGetApiBase";'
    program = bare_program(tmp_path, source, *OTHER_LOADERS[kind])
    status, _, errors = outcome(PROGRAM, "exec", "--", program)
    assert status == 0
    assert kind in errors.replace(str(program), "") and "cannot replace its ONNX Runtime" in errors
