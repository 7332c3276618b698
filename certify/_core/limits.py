"""Refusing a table whose numbers per row cannot fit in memory, before any of it is read."""

import os

# Labels, hashes, the split and the answers: 80 bytes for a floor, and 120 for blame.
BYTES_PER_ROW = 130


def require_memory(n_rows: float, name: str) -> None:
    if (needed := n_rows * BYTES_PER_ROW) > machine_memory():
        raise ValueError(
            f"{name} has {n_rows:,} rows, which would need at least {needed / 1e9:,.0f} GB of memory "
            f"whatever memory_limit is, and this machine has {machine_memory() / 1e9:,.0f} GB; use a sample"
        )


def machine_memory() -> float:
    """In bytes; infinite on Windows, which has no `sysconf`."""
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if os.name == "posix" else float("inf")
