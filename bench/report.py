"""Markdown for the benchmarks' results."""

import platform
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench import engines


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"^model name\s*: (.+)", info.read_text(), re.M) if info.exists() else None
    return found[1] if found else platform.processor() or platform.machine()


def print_setup(engine_names: Iterable[str]) -> None:
    versions = ", ".join(f"{engine} {engines.version(engine)}" for engine in engine_names)
    print(f"\n{cpu_name()}; {versions}.\n")


def print_header(titles: Sequence[str]) -> None:
    """Starts a table whose first column is a name and whose others are numbers."""
    print_row(titles)
    print("|---|" + "--:|" * (len(titles) - 1))


def print_row(cells: Iterable[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
