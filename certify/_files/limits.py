"""How large a file of data may be. docs/limits.md lists the limits."""

from pathlib import Path

from certify._core.limits import MB, machine_memory, past_limit, read_gzip, read_limited, require_count

MAX_BYTES = 16_000 * MB
MAX_COLUMNS = 1_000_000
MAX_SPARSE_COLUMNS = 2**26
FREE_CELLS = 10_000_000
CELLS_PER_BYTE = 4
_COPIES = 4
"""Reading takes at least so many times a file's size."""


def file_bytes(path: Path) -> bytes:
    """Read a whole file, and unpack it if its name ends in .gz."""
    most, kind = min(MAX_BYTES, machine_memory() / _COPIES), "a file that is read into this machine's memory"
    if path.suffix.lower() == ".gz":
        return read_gzip(path, most, kind, "save it as Parquet or .npy")
    if path.is_file() and path.stat().st_size <= most:
        return path.read_bytes()  # Twice as fast as in pieces.
    return read_limited(path, most, kind, "save it as Parquet or .npy")


def require_columns(n_columns: int, source: object) -> None:
    require_count(n_columns, MAX_COLUMNS, "named columns", source, "save the rows as an array, in an .npz")


def require_sparse_columns(n_columns: int, source: object) -> None:
    advice = "number the columns that are used from 0, or hash them into fewer"
    require_count(n_columns, MAX_SPARSE_COLUMNS, "columns of a sparse matrix", source, advice)


def require_cells(n_cells: int, n_bytes: int, source: str) -> None:
    """Refuse a small file that stands for a huge table. A cell that it leaves out still takes memory."""
    if n_cells > max(FREE_CELLS, CELLS_PER_BYTE * n_bytes):
        raise past_limit(
            source,
            f"{FREE_CELLS:,} cells, or {CELLS_PER_BYTE} for each of its bytes",
            "most of its rows lack most of its columns. Give all rows the same columns, or save sparse rows "
            "as libsvm",
        )
