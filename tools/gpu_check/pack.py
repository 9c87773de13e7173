"""Puts a bundle together, from a build tree and from what `gpu_check.prepare` has made."""

import argparse
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
MOST_BYTES = 50 << 20

PROGRAMS = (
    "ferrule",
    "tests/gpu/gpu_test",
    "tests/session/scenarios",
    "tools/gpu_check/probe/gpu_probe",
    "drop_in",
    "python",
)
# Links to files that are there under another name, and what no check uses.
LEFT_OUT = re.compile(
    r"drop_in/(libonnxruntime\.so|link/.*|tensorrt|python/ferrule)|.*/(ferrule-worker|__pycache__)"
)

# A machine that has only the card's driver lacks Vulkan's loader, and what NVIDIA's Vulkan needs.
LOADERS = ("libvulkan.so.1", "libEGL.so.1", "libGLX.so.0", "libOpenGL.so.0", "libXext.so.6")
ON_EVERY_MACHINE = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0")


def output_of(*command: str | Path) -> str:
    return subprocess.check_output(command, text=True, cwd=ROOT)


def loader_files() -> set[Path]:
    """With the libraries that they need."""
    files = set()
    for name in LOADERS:
        file = Path(output_of("c++", f"-print-file-name={name}").strip())
        needed = map(Path, re.findall(r"=> (/\S+)", output_of("ldd", file)))
        files |= {file.parent.resolve() / each.name for each in (file, *needed)}
    return {file for file in files if file.name not in ON_EVERY_MACHINE}


def pack_programs(archive: Path, programs: list[Path], preset: int) -> None:
    """They have the same engine in them, so together they compress to little more than one."""

    def keep(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if LEFT_OUT.fullmatch(member.name) else member

    with tarfile.open(archive, "w:xz", preset=preset, dereference=True) as tar:
        for program in programs:
            tar.add(program, program.name, filter=keep)
        for file in loader_files():
            tar.add(file, f"lib/{file.name}")
            package = output_of("dpkg", "--search", f"*/{file.name}").partition(":")[0]
            tar.add(f"/usr/share/doc/{package}/copyright", f"licences/{package}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--tree", type=Path, required=True, help="where the programs were built")
    parser.add_argument("--clients", type=Path, nargs="+", required=True)
    parser.add_argument("--networks", type=Path, nargs="+", required=True, help="their .npz files")
    parser.add_argument("--preset", type=int, default=9, help="xz's")
    options = parser.parse_args()

    bundle: Path = options.bundle
    sources = shutil.ignore_patterns("__pycache__", "probe", "run", "pack.py", "prepare.py")
    shutil.copytree(HERE, bundle / "gpu_check", ignore=sources)
    shutil.copytree(ROOT / "bench", bundle / "bench", ignore=sources)
    for file in (HERE / "run", ROOT / "LICENSE", ROOT / "NOTICE"):
        shutil.copy(file, bundle)
    shutil.copy(ROOT / "docs/gpu-check.md", bundle / "README.md")
    commit = ["git", "describe", "--always", "--dirty"]
    described = subprocess.run(commit, cwd=ROOT, capture_output=True, text=True).stdout
    (bundle / "COMMIT").write_text(described or "no commit\n")

    (bundle / "models").mkdir()
    for network in options.networks:
        for suffix in (".onnx", ".json", ".npz"):
            shutil.copy(network.with_suffix(suffix), bundle / "models")
    programs = [options.tree / program for program in PROGRAMS] + options.clients
    programs.append(min(options.tree.glob("libferrule.so.*")))  # By the name that loaders ask for.
    pack_programs(bundle / "programs.tar.xz", programs, options.preset)

    size = sum(file.stat().st_size for file in bundle.rglob("*"))
    print(f"{bundle} has {size / 2**20:.1f} MiB")
    if size > MOST_BYTES:
        raise SystemExit(f"it may have {MOST_BYTES >> 20}")


if __name__ == "__main__":
    main()
