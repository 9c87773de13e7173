"""`ferrule exec`, installed in a prefix whose libonnxruntime only says which one it is."""

import json
import os
import platform
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from places import PROGRAM

VARIABLES = ("ORT_", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH")
PLAIN = {name: value for name, value in os.environ.items() if not name.startswith(VARIABLES)}

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc preloads")
INSTALLED = {"PYTHONPATH": str(PROGRAM.parent / "python")}


def compile_c(source, output, *flags):
    output.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cc", "-xc", "-", "-xnone", "-o", output, *flags], input=source, text=True)
    assert output.exists()
    return output


def shared(source, output, *flags):
    return compile_c(source, output, "-shared", "-fPIC", f"-Wl,-soname,{output.name}", *flags)


def library(path, number, version=None):
    """An ONNX Runtime whose entry point gives `number`, with the symbol version of a release."""
    flags = []
    if version:
        path.parent.mkdir(parents=True, exist_ok=True)
        (script := path.parent / "versions").write_text(f"VERS_{version} {{ global: *; }};")
        flags = [f"-Wl,--version-script={script}"]
    source = f"""
        long OrtGetApiBase(void) {{ return {number}; }}
        long OrtSessionOptionsAppendExecutionProvider_CUDA(long options, int device) {{
            return {number} + options + device;
        }}
    """
    return shared(source, path, *flags)


OURS, THEIRS = 11, 22
WHICH = "long OrtGetApiBase(void); int {}(void) {{ return OrtGetApiBase(); }}"
OPEN = "import ctypes, sys; sys.exit(getattr(ctypes.CDLL(sys.argv[1]), sys.argv[2])())"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix").resolve()
    (prefix / "bin").mkdir()
    shutil.copy(PROGRAM, prefix / "bin")
    folder = prefix / "lib" / "ferrule"
    left_out = shutil.ignore_patterns(
        "ferrule",
        "ferrule-worker",
        "ort_test",
        "libonnxruntime.so",
        "libonnxruntime.so.1",
        "tensorrt",
    )
    shutil.copytree(PROGRAM.parent / "drop_in", folder, ignore=left_out)  # No links, as in a wheel.
    library(folder / "libonnxruntime.so.1", OURS)
    return prefix


def run(*command, env=None, **options):
    env = PLAIN | (env or {})
    return subprocess.run(command, env=env, capture_output=True, text=True, timeout=120, **options)


def ferrule(prefix, *words, **options):
    return run(prefix / "bin" / "ferrule", *words, **options)


def outcome(result):
    return result.returncode, result.stdout, result.stderr


def unharmed(prefix, *command, **options):
    """The output of a command that succeeds, and does just the same under exec."""
    alone = run(*command, **options)
    assert alone.returncode == 0, alone.stderr
    assert outcome(ferrule(prefix, "exec", "--", *command, **options)) == outcome(alone)
    return alone.stdout


def assert_gets_ours(prefix, *command, **options):
    assert outcome(run(*command, **options)) == (THEIRS, "", "")
    assert outcome(ferrule(prefix, "exec", "--", *command, **options)) == (OURS, "", "")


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


@pytest.mark.parametrize(("given", "is_replaced"), [("/", True), ("/theirs.so", False)])
def test_builds_of_rusts_ort_are_sent_to_the_link_folder(prefix, given, is_replaced):
    link = str(prefix / "lib/ferrule/link")
    found = variables(prefix, ORT_LIB_LOCATION="/theirs", ORT_LIB_PATH=given)
    assert found["ORT_LIB_LOCATION"] == link
    assert found["ORT_LIB_PATH"] == (link if is_replaced else given)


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
        ("partial", "*.py", "{}/lib/ferrule/python/onnxruntime/__init__.py is missing"),
        ("partial", "site*", "{}/lib/ferrule/python/sitecustomize.py is missing"),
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
def test_a_prefix_with_a_space(prefix, tmp_path):
    copy = tmp_path.resolve() / "a prefix"
    shutil.copytree(prefix, copy, copy_function=os.link)
    command = [sys.executable, "-c", OPEN, library(tmp_path / "onnxruntime.so", THEIRS)]
    env = {"HOME": str(copy), "XDG_CACHE_HOME": str(tmp_path / "cache"), "XDG_RUNTIME_DIR": ""}
    for _ in range(2):
        assert_gets_ours(copy, *command, "OrtGetApiBase", env=env)
    assert [link.resolve() for link in tmp_path.glob("cache/ferrule/*")] == [copy / "lib/ferrule"]

    result = ferrule(copy, "exec", "--", "echo", "ran", env=env | {"XDG_CACHE_HOME": ""})
    assert (result.returncode, result.stdout) == (1, "")
    assert "since it has a space: set XDG_CACHE_HOME" in result.stderr


# What is reached.

SONAMES = [
    ("libonnxruntime.so.1", "1.22.0"),
    ("libonnxruntime.so.1.16.3", "1.16.3"),
    ("libonnxruntime.so", "1.17.1"),
    ("libonnxruntime-5c2f1e0a.so.1.17.1", "1.17.1"),
    ("librenamed.so", None),
]
TAGS = ["--enable-new-dtags", "--disable-new-dtags"]  # RUNPATH and RPATH.


@needs_glibc
@pytest.mark.parametrize("tags", TAGS)
@pytest.mark.parametrize(("name", "version"), SONAMES)
def test_a_linked_program_gets_ours(prefix, tmp_path, tags, name, version):
    flags = [library(tmp_path / name, THEIRS, version), f"-Wl,{tags},-rpath,{tmp_path}"]
    program = compile_c(WHICH.format("main"), tmp_path / "program", *flags)
    assert_gets_ours(prefix, program)
    assert_gets_ours(prefix, "env", f"LD_LIBRARY_PATH={tmp_path}", program)  # As cargo does.
    assert_gets_ours(prefix, "sh", "-c", '"$0"; exit $?', program, env={"LD_BIND_NOW": "1"})


@needs_glibc
@pytest.mark.parametrize(("name", "version"), SONAMES[:2])
def test_a_linked_program_needs_no_onnx_runtime(prefix, tmp_path, name, version):
    source = """
        long OrtSessionOptionsAppendExecutionProvider_CUDA(long, int);
        int main(void) { return OrtSessionOptionsAppendExecutionProvider_CUDA(100, 3); }
    """
    program = compile_c(source, tmp_path / "program", library(tmp_path / name, THEIRS, version))
    (tmp_path / name).unlink()
    assert outcome(ferrule(prefix, "exec", "--", program)) == (OURS + 103, "", "")


@needs_glibc
@pytest.mark.parametrize("tags", TAGS)
@pytest.mark.parametrize(("name", "version"), SONAMES)
def test_a_module_with_a_bundled_library_gets_ours(prefix, tmp_path, tags, name, version):
    flags = [library(tmp_path / name, THEIRS, version), f"-Wl,{tags},-rpath,$ORIGIN"]
    module = shared(WHICH.format("which"), tmp_path / "onnxruntime_binding.node", *flags)
    assert_gets_ours(prefix, sys.executable, "-c", OPEN, module, "which")


@needs_glibc
@pytest.mark.parametrize(("name", "version"), SONAMES[:2])
def test_a_library_that_is_opened_before_its_binding_as_in_java(prefix, tmp_path, name, version):
    theirs = library(tmp_path / name, THEIRS, version)
    binding = shared(WHICH.format("which"), tmp_path / "libonnxruntime4j_jni.so", theirs)
    unpacked = theirs.rename(tmp_path / "libonnxruntime.so")
    script = f"import ctypes; ctypes.CDLL({str(unpacked)!r}); {OPEN}"
    assert_gets_ours(prefix, sys.executable, "-c", script, binding, "which")


@needs_glibc
@pytest.mark.parametrize(
    "name",
    [
        "libonnxruntime.so",
        "onnxruntime.so",
        "libonnxruntime.so.1.22.0",
        "libonnxruntime-5c2f1e0a.so.1",
    ],
)
def test_a_library_opened_by_path(prefix, tmp_path, name):
    command = [sys.executable, "-c", OPEN, library(tmp_path / name, THEIRS), "OrtGetApiBase"]
    assert_gets_ours(prefix, *command)
    (tmp_path / name).unlink()
    assert ferrule(prefix, "exec", "--", *command).returncode == OURS


@needs_glibc
def test_a_library_opened_in_a_new_namespace(prefix, tmp_path):
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        int main(int count, char** words) {
            void* library = dlmopen(LM_ID_NEWLM, words[1], RTLD_NOW);
            return ((long (*)(void))dlsym(library, "OrtGetApiBase"))();
        }
    """
    program = compile_c(source, tmp_path / "program", "-ldl")
    assert_gets_ours(prefix, program, library(tmp_path / "libonnxruntime.so", THEIRS))


def symbols(file, *flags):
    listing = subprocess.check_output(["nm", "-D", *flags, file], text=True)
    return {line.split()[-1] for line in listing.splitlines()}


@needs_glibc
def test_the_preloaded_library_has_the_engines_exports_and_asks_little():
    engine = PROGRAM.parent / "drop_in/libonnxruntime.so.1"
    preloaded = PROGRAM.parent / "drop_in/libferrule_preload.so"
    own = {"dlopen", "dlmopen", "exit", "ferrule_before_exit"}
    assert symbols(preloaded, "--defined-only") == symbols(engine, "--defined-only") | own

    headers = subprocess.check_output(["objdump", "-p", preloaded], text=True)
    needed = re.findall(r"NEEDED +(\S+)", headers)
    assert "libc.so.6" in needed
    assert [name for name in needed if not name.startswith(("libc.", "libdl.", "ld-"))] == []
    assert " TLS " not in headers
    assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", headers)) <= 17


# Programs that never touch ONNX.


@needs_glibc
@pytest.mark.parametrize(
    "name", ["libonnxruntime-genai.so", "libonnxruntime.so.plugin", "onnxruntime.so/libother.so"]
)
def test_libraries_of_like_names_are_left_alone(prefix, tmp_path, name):
    path = shared("int which(void) { return 0; }", tmp_path / name)
    unharmed(prefix, sys.executable, "-c", OPEN, path, "which")


@needs_glibc
def test_a_thread_has_all_of_its_stack(prefix, tmp_path):
    source = """
        #define _GNU_SOURCE
        #include <pthread.h>
        #include <stdio.h>
        void* work(void* nothing) {
            volatile char used[80 << 10];
            for (int i = 0; i < sizeof used; ++i) used[i] = 1;
            pthread_attr_t own;
            void* end;
            size_t size;
            pthread_getattr_np(pthread_self(), &own);
            pthread_attr_getstack(&own, &end, &size);
            printf("%td bytes left", (char*)used - (char*)end);
            return nothing;
        }
        int main(void) {
            pthread_attr_t small;
            pthread_t thread;
            pthread_attr_init(&small);
            pthread_attr_setstacksize(&small, 128 << 10);
            return pthread_create(&thread, &small, work, 0) || pthread_join(thread, 0);
        }
    """
    assert "bytes left" in unharmed(prefix, compile_c(source, tmp_path / "program", "-pthread"))


@pytest.mark.skipif(os.sysconf("SC_THREAD_STACK_MIN") > 65536, reason="no thread is so small here")
def test_a_small_python_thread_starts(prefix):
    script = "import threading as t; t.stack_size(65536); t.Thread(target=print, args=[1]).start()"
    assert unharmed(prefix, sys.executable, "-c", script) == "1\n"


@needs_glibc
@pytest.mark.parametrize(
    "source",
    [
        # As rustc has.
        """__thread char room[1 << 20] __attribute__((tls_model("initial-exec")));
           void* allocate(void) { return room; }""",
        # An allocator that counts in each thread.
        """__thread int calls;
           void* __libc_malloc(unsigned long);
           void* malloc(unsigned long size) { ++calls; return __libc_malloc(size); }
           void* allocate(void) { return malloc(1); }""",
    ],
    ids=["large", "in malloc"],
)
def test_a_library_with_thread_local_data(prefix, tmp_path, source):
    flags = [shared(source, tmp_path / "libdata.so"), f"-Wl,-rpath,{tmp_path}"]
    main = "void* allocate(void); int main(void) { return !allocate(); }"
    unharmed(prefix, compile_c(main, tmp_path / "program", *flags))


@needs_glibc
@pytest.mark.parametrize("call", ["dlopen(", "dlmopen(LM_ID_BASE, "])
@pytest.mark.parametrize("name", ["libplugin.so", "libonnxruntime_plugin.so"])
def test_dlopen_searches_from_its_caller(prefix, tmp_path, call, name):
    source = f"""
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <stdio.h>
        void try(const char* path) {{
            void* library = {call}path, RTLD_NOW);
            const char* error = dlerror();
            printf("%d %s\\n", library != 0, error ? error : "fine");
            if (library) dlclose(library);
        }}
    """
    shared("", tmp_path / "host/plugins" / name)
    host = shared(source, tmp_path / "host/libhost.so", "-ldl", "-Wl,-rpath,$ORIGIN/plugins")
    main = """
        void try(const char*);
        int main(int count, char** words) { while (count--) try(*++words); }
    """
    program = compile_c(main, tmp_path / "program", host, f"-Wl,-rpath,{host.parent}")
    paths = [name, f"$ORIGIN/plugins/{name}", tmp_path / "host/plugins" / name, tmp_path / name]
    lines = unharmed(prefix, program, *paths).splitlines()
    assert lines[:3] == ["1 fine"] * 3
    assert lines[3].startswith(f"0 {paths[3]}: cannot open")
    assert lines[4:] == ["1 fine"]  # The null path is the program itself.


@needs_glibc
@pytest.mark.parametrize(
    "flags",
    [
        "-fsanitize=address",
        "-fsanitize=address -static-libasan",
        "-fsanitize=thread",
        "-fsanitize=leak",
    ],
)
def test_a_program_with_a_sanitizer(prefix, tmp_path, flags):
    source = """
        #include <dlfcn.h>
        const char* __asan_default_options(void) { return "verify_asan_link_order=1"; }
        int main(void) { return !dlopen("libm.so.6", RTLD_NOW); }
    """
    program = compile_c(source, tmp_path / "program", *flags.split(), "-ldl", "-rdynamic")
    # GCC 12's sanitizers cannot cope with all the random addresses of newer kernels.
    fixed = ["setarch", "-R"] if run("setarch", "-R", "true").returncode == 0 else []
    unharmed(prefix, *fixed, "env", "ASAN_OPTIONS=detect_leaks=0", program)


@needs_glibc
def test_address_sanitizer_still_finds_faults(prefix, tmp_path):
    source = "#include <stdlib.h>\nint main(int n) { char* p = malloc(1); free(p); return p[0]; }"
    program = compile_c(source, tmp_path / "program", "-fsanitize=address")
    assert "heap-use-after-free" in ferrule(prefix, "exec", "--", program).stderr


@needs_glibc
def test_the_users_own_preloaded_dlopen_is_called(prefix, tmp_path):
    source = 'int puts(const char*); void* dlopen(const char* p, int f) { puts("own"); return 0; }'
    env = {"LD_PRELOAD": str(shared(source, tmp_path / "libown.so"))}
    main = '#include <dlfcn.h>\nint main(void) { return !!dlopen("libm.so.6", RTLD_NOW); }'
    assert unharmed(prefix, compile_c(main, tmp_path / "program", "-ldl"), env=env) == "own\n"


@needs_glibc
def test_launchers_that_expand_the_variable_again(prefix, tmp_path):
    unharmed(prefix, "sh", "-c", 'eval "LD_PRELOAD=$LD_PRELOAD /bin/true"')
    (tmp_path / "Makefile").write_text("export LD_PRELOAD := $(LD_PRELOAD)\nall:; @/bin/true\n")
    unharmed(prefix, "make", cwd=tmp_path, env={"MAKEFLAGS": ""})


@needs_glibc
def test_a_static_program(prefix, tmp_path):
    unharmed(prefix, compile_c("int main(void) {}", tmp_path / "program", "-static"))


def with_another_group(program):
    others = [65534] if os.getuid() == 0 else sorted(set(os.getgroups()) - {os.getgid()})
    if not others or os.statvfs(program).f_flag & os.ST_NOSUID:
        pytest.skip("this user cannot make a setgid program here")
    os.chown(program, -1, others[0])
    program.chmod(0o2755)
    return program


@needs_glibc
def test_a_setgid_program(prefix, tmp_path):
    unharmed(prefix, with_another_group(compile_c("int main(void) {}", tmp_path / "program")))


@pytest.mark.parametrize("words", [["freeze"], ["list"]])
def test_pip_lists_what_is_installed(prefix, words):
    listing = unharmed(prefix, sys.executable, "-m", "pip", "--disable-pip-version-check", *words)
    assert "numpy" in listing


def test_pip_does_not_take_the_stand_in_for_an_installed_package(prefix):
    install = ["-m", "pip", "install", "--dry-run", "--no-index", "onnxruntime-directml"]
    result = ferrule(prefix, "exec", "--", sys.executable, *install)
    assert "No matching distribution found for onnxruntime-directml" in result.stderr


@pytest.mark.parametrize("own", [None, "print('own', __name__)", "import no_such_module"])
def test_python_starts_as_it_would_have(prefix, tmp_path, own):
    if own:
        (tmp_path / "sitecustomize.py").write_text(own)
    script = """if True:
        import sys
        print(sys.path, sorted(sys.modules), sys.modules.get("sitecustomize"))
        import importlib.metadata, pkgutil
        print(sorted(each.name for each in importlib.metadata.distributions()))
        print(sorted(each.name for each in pkgutil.iter_modules()))
    """
    unharmed(prefix, sys.executable, "-c", script, env={"PYTHONPATH": str(tmp_path)})


# What is missed.


@pytest.mark.parametrize(
    ("options", "missed"),
    [
        ("-I", "-I"),
        ("-E", "-E"),
        ("-BsE", "-E"),
        ("-W ignore -Xutf8 --check-hash-based-pycs never -I", "-I"),
        ("-s -Wignore::ImportWarning", None),
        ("-X -I", None),
    ],
)
def test_python_that_ignores_its_path(prefix, options, missed):
    result = ferrule(prefix, "exec", "--", sys.executable, *options.split(), "-c", "print(1)", "-E")
    assert (result.returncode, result.stdout) == (0, "1\n")
    if missed:
        assert re.fullmatch(f"ferrule: warning: .* {missed} ignores PYTHONPATH.*\n", result.stderr)
    else:
        assert result.stderr == ""


@pytest.mark.parametrize(
    ("line", "warns"),
    [("{} -Es", True), ("/usr/bin/env -S A=1 {} -I", True), ("{} -u", False), ("/bin/echo", False)],
)
def test_a_scripts_first_line(prefix, tmp_path, line, warns):
    (python := tmp_path / "python3.11").symlink_to(sys.executable)
    (script := tmp_path / "script").write_text(f"#!{line.format(python)}\n# python -I\n")
    script.chmod(0o755)
    result = ferrule(prefix, "exec", "--", "script", "-I", env={"PATH": str(tmp_path)})
    assert result.returncode == 0
    assert "ignores PYTHONPATH" in result.stderr if warns else result.stderr == ""


@pytest.mark.parametrize(
    ("words", "lost"),
    [
        (["-i", "/bin/sh"], "the environment"),
        (["-u", "LD_PRELOAD", "sh"], "LD_PRELOAD"),
        (["A=1", "PYTHONPATH=", sys.executable], "PYTHONPATH"),
        (["-u", "A", "PYTHONPATH=", "sh"], None),
    ],
)
def test_env_that_undoes_exec(prefix, words, lost):
    result = ferrule(prefix, "exec", "--", "env", *words, "-c", "")
    assert result.returncode == 0
    assert f"warning: env resets {lost}" in result.stderr if lost else result.stderr == ""


def test_a_program_with_onnx_runtime_inside(prefix, tmp_path):
    import onnxruntime

    # All that matters is in the file, so the real library will do for the program.
    real = next((Path(onnxruntime.__file__).parent / "capi").glob("libonnxruntime.*1*"))
    program = compile_c("int main(void) { return 5; }", tmp_path / "program")
    program.write_bytes(program.read_bytes() + real.read_bytes())
    result = ferrule(prefix, "exec", "--", program)
    assert result.returncode == 5
    assert f"warning: {program} has ONNX Runtime linked in statically" in result.stderr
    unharmed(prefix, PROGRAM, "--version")


@needs_glibc
def test_a_setgid_program_that_uses_onnx_runtime(prefix, tmp_path):
    flags = [library(tmp_path / "libonnxruntime.so.1", THEIRS), f"-Wl,-rpath,{tmp_path}"]
    program = with_another_group(compile_c(WHICH.format("main"), tmp_path / "program", *flags))
    assert "runs as another user or group" in ferrule(prefix, "exec", "--", program).stderr


@needs_glibc
def test_a_library_of_another_name(prefix, tmp_path):
    path = library(tmp_path / "onnxruntime_arm64.so", THEIRS)
    result = ferrule(prefix, "exec", "--", sys.executable, "-c", OPEN, path, "OrtGetApiBase")
    assert result.returncode == THEIRS
    assert result.stderr.startswith(f"ferrule: warning: this process has opened {path}")


@needs_glibc
def test_a_child_that_imports_the_real_package(prefix):
    command = ["sh", "-c", '"$0" -I -c "import onnxruntime"', sys.executable]
    result = ferrule(prefix, "exec", "--", *command)
    assert result.returncode == 0
    assert re.match("ferrule: warning: this process has opened .*pybind11_state", result.stderr)


# Python's stand-in.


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
    result = ferrule(prefix, "exec", "--", sys.executable, "-c", script, env=INSTALLED)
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
    result = ferrule(prefix, "exec", "--", sys.executable, "-c", script, env=INSTALLED)
    assert result.stdout == "ferrule\n", result.stderr


@pytest.mark.parametrize("how", ["exec", "install_as_onnxruntime"])
def test_metadata_is_found_by_name_and_is_never_listed(prefix, tmp_path, how):
    (script := tmp_path / "script.py").write_text("""if True:
        import importlib.metadata, importlib.util, multiprocessing, sys

        def check(generations):
            for name in ("onnxruntime", "onnxruntime-gpu", "onnxruntime_directml"):
                assert "ferrule" in importlib.metadata.metadata(name)["Summary"]
            assert "ferrule" in importlib.util.find_spec("onnxruntime").origin
            assert not list(importlib.metadata.distributions(name="onnxruntime-openvino"))
            import onnxruntime
            assert onnxruntime.get_build_info().startswith("ferrule")
            listed = [each.metadata["Summary"] or "" for each in importlib.metadata.distributions()]
            assert listed and not any("standing in" in summary for summary in listed)
            print("checked", flush=True)
            if generations > 1:
                child = multiprocessing.get_context("spawn").Process(
                    target=check, args=[generations - 1]
                )
                child.start()
                child.join()

        if __name__ == "__main__":
            if sys.argv[1] != "exec":
                import ferrule
                ferrule.install_as_onnxruntime()
            check(3)
    """)
    before = [prefix / "bin" / "ferrule", "exec", "--"] if how == "exec" else []
    result = run(*before, sys.executable, script, how, env=INSTALLED)
    assert outcome(result) == (0, "checked\n" * 3, "")
