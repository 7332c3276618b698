"""Refusing a table whose numbers per row cannot fit in memory, before any of it is read."""

import os
from contextlib import suppress
from pathlib import Path

# Labels, hashes, the split and the answers: 80 bytes for a floor, and 120 for blame.
BYTES_PER_ROW = 130


def require_memory(n_rows: float, name: str) -> None:
    if (needed := n_rows * BYTES_PER_ROW) > machine_memory():
        raise ValueError(
            f"{name} has {n_rows:,} rows, which would need at least {needed / 1e9:,.0f} GB of memory "
            f"whatever memory_limit is, and this machine has {machine_memory() / 1e9:,.0f} GB; use a sample"
        )


def machine_memory() -> float:
    """The bytes that this process may hold. Infinite on Windows, which has no `sysconf`."""
    if os.name != "posix":
        return float("inf")
    import resource

    limits = [
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        resource.getrlimit(resource.RLIMIT_DATA)[0],
    ]
    with suppress(OSError, ValueError):  # A container's limit, which may read "max".
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limit for limit in limits if limit > 0)
