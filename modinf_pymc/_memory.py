"""Refuse work that cannot fit in memory, before it starts."""

import os
from functools import cache
from pathlib import Path

from modinf_pymc.errors import SpecError


@cache
def total_memory() -> float:
    """Give the bytes that this process may use: the machine's, or a container's limit where that is lower."""
    if not hasattr(os, "sysconf"):
        return float("inf")
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    try:
        return min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    except (OSError, ValueError):
        return total


def require_memory(size: float, work: str, advice: str) -> None:
    """Raise if `size` bytes would take most of the memory."""
    if size > 0.8 * total_memory():
        raise SpecError(
            f"{work} would need about {size / 1e9:,.1f} GB of memory, "
            f"and this machine has {total_memory() / 1e9:,.1f} GB. {advice}"
        )
