"""Compiles the variants of a GPU kernel with NVRTC, and writes them out as C++ to embed.

Results are remembered under a hash of the compiler's release, its options and the whole source, so
that build folders share them.
"""

import argparse
import base64
import ctypes
import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import os
import re
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent / "src"
PRELUDE = SOURCES / "gpu" / "cuda" / "prelude.h"
NVRTC_PACKAGE = "nvidia-cuda-nvrtc-cu12"
HEADERS_PACKAGE = "nvidia-cuda-runtime-cu12"
# Outside the checkout, like ccache's, so that a fresh clone gains from it too.
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ferrule" / "nvrtc"


@dataclasses.dataclass
class Variant:
    name: str
    words: list[str]

    @property
    def oldest_architecture(self) -> int:
        return 80 if "sm80" in self.words else 0

    @property
    def is_for_hopper(self) -> bool:
        """Its instructions exist on no other card, so no PTX can stand in for it."""
        return "sm90a" in self.words

    def architectures(self, wanted: Iterable[int]) -> list[int]:
        if self.is_for_hopper:
            return [90]
        return [each for each in wanted if each >= self.oldest_architecture]


@dataclasses.dataclass
class Compiled:
    cubin: bytes
    ptx: str
    log: str

    @property
    def threads(self) -> int:
        return int(re.findall(r"\.maxntid (\d+)", self.ptx)[0])

    @property
    def dynamic_shared_bytes(self) -> int:
        return sum(map(int, re.findall(r"dynamic_shared_bytes = (\d+)", self.ptx)))

    @property
    def local_bytes(self) -> int:
        """What a thread keeps in memory: spilled registers, and arrays that could not be in any."""
        return max(map(int, re.findall(r"(\d+) bytes (?:stack frame|spill stores)", self.log)))


def package_file(package: str, pattern: str) -> Path:
    files = importlib.metadata.files(package) or []
    return next(Path(file.locate()) for file in files if re.fullmatch(pattern, file.name))


@functools.cache
def nvrtc() -> ctypes.CDLL:
    # NVRTC looks for its second library by name, and finds the one that is already loaded.
    ctypes.CDLL(str(package_file(NVRTC_PACKAGE, r"(lib)?nvrtc-builtins(\.so[.\d]+|64_\d+\.dll)")))
    return ctypes.CDLL(str(package_file(NVRTC_PACKAGE, r"libnvrtc\.so\.\d+|nvrtc64_\d+_0\.dll")))


def run_nvrtc(source: str, options: list[str]) -> Compiled:
    library = nvrtc()
    program = ctypes.c_void_p()

    def check(status: int) -> None:
        if status != 0:
            sys.exit(f"NVRTC failed with status {status}")

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        check(library[f"nvrtcGet{what}Size"](program, ctypes.byref(size)))
        result = ctypes.create_string_buffer(size.value)
        check(library[f"nvrtcGet{what}"](program, result))
        return result.raw

    check(library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None))
    words = (ctypes.c_char_p * len(options))(*(option.encode() for option in options))
    status = library.nvrtcCompileProgram(program, len(options), words)
    log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
    if status != 0:
        sys.exit(f"NVRTC failed with {' '.join(options)}\n{log}")
    compiled = Compiled(fetch("CUBIN"), fetch("PTX").rstrip(b"\0").decode(), log)
    check(library.nvrtcDestroyProgram(ctypes.byref(program)))
    return compiled


def compile_variant(source: str, variant: Variant, architecture: int) -> Compiled:
    options = [
        f"--gpu-architecture=sm_{architecture}{'a' * variant.is_for_hopper}",
        "--std=c++17",
        "--ptxas-options=--verbose",
        "--diag-suppress=177",  # What kernels share, few use in full.
        f"-DENTRY=ferrule_{variant.name}",
        *(f"-D{word}" for word in variant.words if "=" in word),
    ]
    key = json.dumps([importlib.metadata.version(NVRTC_PACKAGE), options, source])
    entry = CACHE / hashlib.sha256(key.encode()).hexdigest()
    try:
        cubin, ptx, log = json.loads(entry.read_text())
        return Compiled(base64.b64decode(cubin), ptx, log)
    except (OSError, ValueError):
        compiled = run_nvrtc(source, options)
    try:
        CACHE.mkdir(parents=True, exist_ok=True)
        draft = entry.with_suffix(f".{os.getpid()}")
        cubin = base64.b64encode(compiled.cubin).decode()
        draft.write_text(json.dumps([cubin, compiled.ptx, compiled.log]))
        draft.replace(entry)
    except OSError:
        pass  # A build may have no home to write to.
    return compiled


def expand(file: Path, read: list[Path]) -> str:
    """The file with its includes in place. Each file that this takes is added to `read`."""
    read.append(file)
    lines = [f'#line 1 "{file.name}"']
    for number, line in enumerate(file.read_text().splitlines(), 1):
        if included := re.match(r'#include "(.+)"', line):
            lines += [expand(SOURCES / included[1], read), f'#line {number + 1} "{file.name}"']
        else:
            lines.append("" if line == "#pragma once" or line.startswith("//!") else line)
    return "\n".join(lines)


def source_of(kernel: Path, read: list[Path]) -> str:
    return f"{expand(PRELUDE, read)}\nnamespace dialect {{\n{expand(kernel, read)}\n}}\n"


def variants_of(kernel: Path) -> list[Variant]:
    lines = re.findall(r"^//! variant (.+)", kernel.read_text(), re.MULTILINE)
    variants = [Variant(name, words) for name, *words in map(str.split, lines)]
    return [each for each in variants if {"vulkan", "cooperative_matrix"}.isdisjoint(each.words)]


def as_array(name: str, data: bytes) -> str:
    """In words, which compile several times faster than bytes. A zero always follows the data."""
    words = struct.unpack(f"<{len(data) // 8 + 1}Q", data.ljust((len(data) // 8 + 1) * 8, b"\0"))
    return f"const std::uint64_t {name}[] = {{{','.join(map(hex, words))}}};"


def embed(variant: Variant, by_architecture: dict[int, Compiled]) -> tuple[list[str], list[str]]:
    """The arrays of a variant, and its rows in the table of images."""
    images = [("Cubin", each, compiled.cubin) for each, compiled in by_architecture.items()]
    if by_architecture and not variant.is_for_hopper:
        # That for sm_80 serves the most cards with all of the tensor cores' formats.
        portable = min(by_architecture, key=lambda each: (each < 80, each))
        images.append(("Ptx", portable, by_architecture[portable].ptx.encode()))
    arrays, rows = [], []
    for kind, architecture, data in images:
        name = f"{variant.name}_{kind.lower()}{architecture}"
        compiled = by_architecture[architecture]
        arrays.append(as_array(name, data))
        rows.append(
            f'{{"{variant.name}", {compiled.threads}, Image::Kind::{kind}, {architecture}, {name},'
            f" {compiled.dynamic_shared_bytes}}},"
        )
    return arrays, rows


def main() -> None:
    if sys.argv[1:] == ["--find"]:
        nvrtc()
        return
    if sys.argv[1:] == ["--find-headers"]:
        print(package_file(HEADERS_PACKAGE, r"cuda\.h").parent.as_posix())
        return

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernel", type=Path)
    parser.add_argument("output", type=Path, help="its dependencies go to the same name with .d")
    parser.add_argument("--architectures", type=int, nargs="+", default=[80])
    parser.add_argument("--refuse-spills", action="store_true", help="in the variants marked hot")
    parser.add_argument("--verbose", action="store_true", help="print registers and memory")
    args = parser.parse_args()

    read: list[Path] = []
    source = source_of(args.kernel, read)
    arrays, rows = [], []
    for variant in variants_of(args.kernel):
        by_architecture = {
            architecture: compile_variant(source, variant, architecture)
            for architecture in variant.architectures(args.architectures)
        }
        for architecture, compiled in by_architecture.items():
            if args.verbose:
                print(compiled.log)
            if "hot" in variant.words and compiled.local_bytes != 0:
                spills = f"{variant.name} spills {compiled.local_bytes} bytes on sm_{architecture}"
                if args.refuse_spills:
                    sys.exit(f"{args.kernel}: error: {spills}\n{compiled.log}")
                print(f"{args.kernel}: warning: {spills}", file=sys.stderr)
        its_arrays, its_rows = embed(variant, by_architecture)
        arrays += its_arrays
        rows += its_rows

    args.output.write_text("\n".join(["#ifdef ARRAYS", *arrays, "#else", *rows, "#endif", ""]))
    names = [file.resolve().as_posix().replace(" ", r"\ ") for file in (args.output, *read)]
    Path(f"{args.output}.d").write_text(f"{names[0]}: {' '.join(names[1:])}\n")


if __name__ == "__main__":
    main()
