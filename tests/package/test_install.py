"""What `cmake --install` gives, used from outside the checkout after the prefix has moved."""

import re
import shlex
import sys
from pathlib import Path

import pytest
from outsider import MODEL, PICTURE, ROOT, VERSION, attempt, check_program, copy_project, run

MAJOR, MINOR, _ = map(int, VERSION.split("."))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", ROOT / "build/release", "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


def configure(prefix, folder, version):
    options = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DWANTED_VERSION={version}", "-GNinja"]
    return attempt("cmake", "-S", copy_project(folder), "-B", folder / "build", *options)


def needs_shared_library(program):
    return f"[libferrule.so.{MAJOR}.{MINOR}]" in run("readelf", "--dynamic", program)


def test_a_cmake_project_links_each_library(prefix, tmp_path):
    configured = configure(prefix, tmp_path, f"{MAJOR}.{MINOR}")
    assert configured.returncode == 0, configured.stderr
    run("cmake", "--build", tmp_path / "build")
    for kind in "shared", "static":
        program = tmp_path / "build" / f"with_{kind}"
        assert needs_shared_library(program) == (kind == "shared")
        check_program(program)


def test_cmake_refuses_a_release_with_another_interface(prefix, tmp_path):
    configured = configure(prefix, tmp_path, f"{MAJOR}.{MINOR - 1}")
    assert configured.returncode != 0
    assert f"version: {VERSION}" in configured.stderr


@pytest.mark.parametrize("package", ["ferrule", "ferrule-static"])
def test_pkg_config_gives_the_flags(prefix, tmp_path, package):
    def ask(*questions):
        answer = run("pkg-config", *questions, package, PKG_CONFIG_PATH=prefix / "lib/pkgconfig")
        return shlex.split(answer)

    assert ask("--modversion") == [VERSION]
    source, program = copy_project(tmp_path) / "main.cc", tmp_path / "program"
    run("c++", "-std=c++20", source, "-o", program, *ask("--cflags", "--libs"))
    assert needs_shared_library(program) == (package == "ferrule")
    if package == "ferrule":
        check_program(program, LD_LIBRARY_PATH=prefix / "lib")
    else:
        check_program(program, FERRULE_WORKER=ask("--variable=worker")[0])


def test_a_program_links_its_own_picture_libraries_too(prefix, tmp_path):
    program = tmp_path / "program"
    source = copy_project(tmp_path) / "own_libraries.cc"
    # All of each is linked, so any name that ferrule defined too would be an error.
    archives = [prefix / "lib/libferrule_static.a", "-l:libjpeg.a", "-l:libpng.a", "-l:libz.a"]
    libraries = ["-Wl,--whole-archive", *archives, "-Wl,--no-whole-archive", "-pthread", "-ldl"]
    run("c++", "-std=c++20", f"-I{prefix}/include", source, "-o", program, *libraries)
    assert run(program, PICTURE).splitlines() == ["the same JPEG", "the same PNG"]


def test_the_library_exports_only_what_its_headers_declare(prefix):
    headers = "".join(path.read_text() for path in (prefix / "include/ferrule").glob("*.h"))
    headers = re.sub(r"//.*", "", headers)
    classes = "|".join(re.findall(r"(?:class|struct) FERRULE_API (\w+)", headers))
    functions = "|".join(re.findall(r"(\w+)\(", headers))
    constants = "|".join(re.findall(r"static constexpr .*?(\w+) =", headers))
    spaces = "|".join(set(re.findall(r"namespace (ferrule[:\w]*)", headers)))
    public = re.compile(
        rf"({spaces})::(({classes})::)?(~?({functions})(\[abi:\w+\])?|operator[^:(]+)\(.*"
        rf"|ferrule::({classes})::({constants})"
        r"|(typeinfo|typeinfo name|vtable) for ferrule::Error"
    )
    options = ["--dynamic", "--defined-only", "--demangle", "--just-symbols"]
    exported = run("nm", *options, prefix / "lib/libferrule.so").splitlines()
    assert "ferrule::version()" in exported
    assert [name for name in exported if not public.fullmatch(name)] == []


def test_every_binary_needs_only_the_c_and_cxx_runtimes(prefix):
    files = {path.resolve() for path in prefix.rglob("*") if path.is_file()}
    binaries = [path for path in files if path.read_bytes().startswith(b"\x7fELF")]
    dynamic = run("readelf", "--dynamic", *binaries)
    needed = re.findall(r"\(NEEDED\).*\[(?!ld-linux)(.+?)\.so", dynamic)
    # The alias is only another name for the drop-in library beside it.
    assert f"=> {prefix}/lib/ferrule/libonnxruntime" in run("ldd", *prefix.rglob("*_alias.so"))
    needed.remove("libonnxruntime")
    for library in prefix.rglob("libnvinfer.so"), prefix.rglob("libonnxruntime.so"):
        assert "not found" not in run("ldd", *library)
    needed = [name for name in needed if name != "libferrule"]
    assert "libc" in needed
    runtimes = {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt", "libstdc++"}
    assert runtimes.issuperset(needed)
    assert str(ROOT) not in dynamic


def test_nothing_that_a_build_reads_names_the_checkout(prefix):
    files = [*prefix.glob("lib/cmake/ferrule/*"), *prefix.rglob("*.pc")]
    assert files
    assert [path for path in files if str(ROOT) in path.read_text()] == []


@pytest.mark.parametrize("isolate", [0, 1])
def test_the_program_finds_shapes(prefix, tmp_path, isolate):
    command = ["detect", MODEL, PICTURE, "--out", tmp_path]
    assert "triangle" in run(prefix / "bin/ferrule", *command, FERRULE_ISOLATE=isolate)


def test_the_program_finds_the_drop_in(prefix):
    script = (
        "import ctypes; ctypes.CDLL('libonnxruntime.so.1').OrtGetApiBase;"
        "print(open('/proc/self/maps').read())"
    )
    mapped = run(prefix / "bin/ferrule", "exec", "--", sys.executable, "-c", script)
    assert f"{prefix}/lib/ferrule/libonnxruntime.so.1" in mapped


def drop_in(prefix):
    return Path(run(prefix / "bin/ferrule", "drop-in").strip())


@pytest.mark.parametrize("is_static", [False, True])
def test_a_program_links_the_stand_in_for_onnx_runtime(prefix, tmp_path, is_static):
    (source := tmp_path / "main.cc").write_text("""
        #include <cstdio>
        struct Base { void* api; const char* (*version)(); };
        extern "C" const Base* OrtGetApiBase();
        int main() { std::puts(OrtGetApiBase()->version()); }
    """)
    path = {"PKG_CONFIG_PATH": drop_in(prefix) / "link"}
    flags = shlex.split(run("pkg-config", "--libs", "libonnxruntime", **path))
    flags = [drop_in(prefix) / "static/libonnxruntime.a"] if is_static else flags
    run("c++", source, "-o", tmp_path / "program", *flags)
    assert run(tmp_path / "program") == run("pkg-config", "--modversion", "libonnxruntime", **path)


def test_a_program_links_the_stand_in_for_tensorrt(prefix, tmp_path):
    (source := tmp_path / "main.cc").write_text("""
        #include <NvOnnxParser.h>
        #include <cstdio>
        struct : nvinfer1::ILogger { void log(Severity, const char*) noexcept override {} } logger;
        int main(int, char** argv) {
          auto* network = nvinfer1::createInferBuilder(logger)->createNetworkV2(0);
          if (!nvonnxparser::createParser(*network, logger)->parseFromFile(argv[1], 0)) return 1;
          std::puts(network->getInput(0)->getName());
        }
    """)
    root = drop_in(prefix) / "tensorrt"
    flags = [f"-I{root}/include", f"-L{root}/lib", f"-Wl,-rpath,{root}/lib"]
    run("c++", source, "-o", tmp_path / "program", *flags, "-lnvinfer", "-lnvonnxparser")
    assert run(tmp_path / "program", MODEL) == "images\n"


def test_exec_reaches_a_path_and_an_old_soname(prefix):
    script = (
        "import ctypes; ctypes.CDLL('/no/such/libonnxruntime.so').OrtGetApiBase;"
        "print(open('/proc/self/maps').read())"
    )
    command = [prefix / "bin/ferrule", "exec", "--", sys.executable, "-c"]
    assert f"{prefix}/lib/ferrule/libonnxruntime.so.1" in run(*command, script)
    assert (prefix / "lib/ferrule/libonnxruntime.so.1.16.3").exists()
    script = "import importlib.metadata as m; print(m.metadata('onnxruntime-gpu')['Summary'])"
    assert "ferrule" in run(*command, script)


def test_the_notices_name_every_library_that_the_build_uses(prefix):
    documents = prefix / "share/doc/ferrule"
    assert "Apache License" in (documents / "LICENSE").read_text()
    rules = "".join(path.read_text() for path in (ROOT / "cmake").glob("*.cmake"))
    libraries = re.findall(r"(?<!function\()ferrule_headers\((\w+)", rules)
    notices = (documents / "NOTICE").read_text().lower()
    assert libraries
    assert [name for name in libraries if name not in notices] == []
