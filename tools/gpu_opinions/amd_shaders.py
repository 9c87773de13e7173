"""Compiles every Vulkan variant with RADV, Mesa's driver for AMD's cards, and fails on spills.

Given RADV_FORCE_FAMILY, RADV poses as that card, and can compile but not run.
"""

import argparse
import collections
import dataclasses
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from compile_cuda import SOURCES

SPILLER = Path(__file__).with_name("spiller.kernel")
GLSLANG = "glslangValidator"


@dataclasses.dataclass
class Family:
    title: str
    name: str
    counted_wave: int  # The threads in what RADV counts as one wave.
    has_matrices: bool = False


FAMILIES = [
    Family("Polaris", "polaris10", 64),
    Family("Navi 21", "navi21", 32),
    Family("gfx1100", "navi31", 32, has_matrices=True),
]


@dataclasses.dataclass
class Usage:
    registers: int
    waves: int
    spills: int
    scratch_bytes: int

    @property
    def is_faulty(self) -> bool:
        return self.spills != 0 or self.scratch_bytes != 0

    def __str__(self) -> str:
        return f"{self.registers:9} {self.waves:5} {self.spills:6} {self.scratch_bytes:7}"


def has_cooperative_matrices(folder: Path) -> bool:
    probe = folder / "probe.comp"
    probe.write_text("#version 450\n#extension GL_KHR_cooperative_matrix : require\nvoid main() {}")
    command = [GLSLANG, "--target-env", "vulkan1.2", "-o", os.devnull, str(probe)]
    return subprocess.run(command, capture_output=True).returncode == 0


def compile_spirv(kernel: Path, cooperative: bool, folder: Path) -> None:
    """As the build does. Each variant becomes NAME.spv in the folder."""
    options = [f"-DGLSLANG={GLSLANG}", f"-DCOOPERATIVE={cooperative}"]
    script = SOURCES.parent / "cmake" / "compile_spirv.cmake"
    subprocess.run(["cmake", *options, "-P", script, kernel, folder / kernel.stem], check=True)


def measure(program: Path, radv: Path, family: Family, files: list[Path]) -> dict[str, Usage]:
    environment = os.environ | {
        "RADV_FORCE_FAMILY": family.name,
        "MESA_SHADER_CACHE_DISABLE": "true",
        "NODEVICE_SELECT": "1",
        "VK_DRIVER_FILES": str(next(radv.rglob("radeon_icd*.json"))),
        "LD_LIBRARY_PATH": str(next(radv.rglob("libvulkan_radeon.so")).parent),
    }
    output = subprocess.check_output([program, *files], env=environment, text=True)
    statistics: dict[str, dict[str, int]] = collections.defaultdict(dict)
    for file, name, value in (line.split("\t") for line in output.splitlines()):
        statistics[file][name] = int(value)
    return {
        file.stem: Usage(
            registers=each["VGPRs"],
            waves=each["Subgroups per SIMD"] * family.counted_wave // 64,
            spills=each["Spilled VGPRs"] + each["Spilled SGPRs"],
            scratch_bytes=each["Scratch size"],
        )
        for file in files
        for each in [statistics[str(file)]]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, required=True, help="pipeline_statistics, built")
    parser.add_argument("--radv", type=Path, required=True, help="a folder that holds the driver")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    args = parser.parse_args()

    kernels = [*sorted((SOURCES / "gpu" / "kernels").glob("*.kernel")), SPILLER]
    text = "".join(kernel.read_text() for kernel in kernels)
    matrices = re.findall(r"^//! variant (\w+) .*\bcooperative_matrix\b", text, re.MULTILINE)

    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(args.jobs) as pool:
        folder = Path(name)
        cooperative = has_cooperative_matrices(folder)
        list(pool.map(lambda each: compile_spirv(each, cooperative, folder), kernels))

        def measure_family(family: Family) -> dict[str, Usage]:
            lacking = [] if family.has_matrices else matrices
            files = [file for file in folder.glob("*.spv") if file.stem not in lacking]
            return measure(args.program, args.radv.resolve(), family, files)

        usages = list(pool.map(measure_family, FAMILIES))

    faults = []
    for family, variants in zip((each.title for each in FAMILIES), usages, strict=True):
        print(f"\n{family:28} registers waves spills scratch")
        for variant, usage in sorted(variants.items()):
            print(f"{variant:28} {usage}")
        if not variants.pop(SPILLER.stem).is_faulty:
            faults.append(f"{family}: the spills of {SPILLER.name} went unnoticed")
        faults += [
            f"{family}: {each} spills" for each, usage in variants.items() if usage.is_faulty
        ]

    print("\nWaves are those of 64 threads that fit on a SIMD. Scratch is in bytes.")
    if not cooperative:
        print(f"Not checked, since this glslang is too old: {', '.join(matrices)}")
    if faults:
        sys.exit("\n".join(faults))
    print(f"No kernel spills, apart from {SPILLER.name}, which is meant to.")


if __name__ == "__main__":
    main()
