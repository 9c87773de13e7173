"""Counts the machine instructions in the main loop of each tensor-core tile, with nvdisasm.

The loop is the shortest one that multiplies, that for operands that are copied as they lie.
"""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

from compile_cuda import SOURCES, compile_variant, package_file, source_of, variants_of

MULTIPLIES = re.compile(r"\bHG?MMA\b")


def disassemble(cubin: bytes) -> str:
    program = package_file("nvidia-cuda-nvdisasm", r"nvdisasm(\.exe)?")
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "kernel.cubin")).write_bytes(cubin)
        command = [str(program), "--print-code", str(file)]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def main_loop(listing: str) -> list[str]:
    instructions: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for line in listing.splitlines():
        if label := re.fullmatch(r"(\.L\w+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.match(r"\s+/\*[0-9a-f]+\*/\s+(.*);", line):
            instructions.append(instruction[1])
            if (target := re.search(r"\bBRA\b.*\((\.L\w+)\)", line)) and target[1] in labels:
                loops.append(instructions[labels[target[1]] :])
    return min((loop for loop in loops if any(map(MULTIPLIES.search, loop))), key=len)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--architectures", type=int, nargs="+", default=[75, 86])
    args = parser.parse_args()

    kernel = SOURCES / "gpu" / "kernels" / "product_mma.kernel"
    print("| Tile | Card | Instructions | MMAs | For each |\n|---|---|--:|--:|--:|")
    for variant in variants_of(kernel):
        for architecture in variant.architectures(args.architectures):
            cubin = compile_variant(source_of(kernel, []), variant, architecture).cubin
            loop = main_loop(disassemble(cubin))
            mmas = sum(bool(MULTIPLIES.search(instruction)) for instruction in loop)
            counts = f"{len(loop)} | {mmas} | {len(loop) / mmas:.1f}"
            print(f"| {variant.name} | sm_{architecture} | {counts} |", flush=True)


if __name__ == "__main__":
    main()
