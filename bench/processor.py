"""What the processor is, and what it has. Only Linux tells."""

import functools
import platform
import re
from pathlib import Path


@functools.cache
def field(title: str) -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(rf"^{title}\s*: (.+)", info.read_text(), re.M) if info.exists() else None
    return found[1] if found else ""


def name() -> str:
    return field("model name") or platform.processor() or platform.machine()


def has_vnni() -> bool:
    return not {"avx512_vnni", "avx_vnni"}.isdisjoint(field("flags").split())


def has_bfloat16() -> bool:
    return "avx512_bf16" in field("flags").split()
