"""The choice of a back end for a scan."""

from importlib.util import find_spec

from .blocks import Backend, Scan
from .cuda.arrays import DeviceRows
from .cuda.backend import place_on_gpu, standing
from .sparse.rows import SparseScan

# These count queries times rows times columns, per thread of the CPU. The first is about the work that the
# CPU does while CuPy starts, and the other the work that it does during the overhead of any scan on a GPU.
_VALUES_WORTH_STARTING_A_GPU = 2 * 10**11
_VALUES_WORTH_A_STARTED_GPU = 10**9
_LEAST_QUERIES = 256
"""With fewer queries, sending the rows to the GPU takes about as long as scanning them on the CPU."""
_MOST_COLUMNS_FOR_A_TREE = 12
"""Up to this width the CPU's k-d tree skips nearly every pair, whereas the GPU visits them all."""
_LEAST_SHARE_IN_ONE_GROUP = 0.1
"""The GPU also visits the pairs of different groups."""


def place(scan: Scan) -> tuple[Backend, Scan]:
    """Return the back end for a scan, and the scan in the form that this back end needs."""
    if isinstance(scan, SparseScan):
        from .sparse import backend

        return backend, scan
    device = scan.execution.device
    wants_gpu = device.startswith("cuda") or (device == "auto" and _gpu_pays(scan))
    if wants_gpu and (placed := place_on_gpu(scan)):
        return placed
    from . import cpu  # Numba takes a while to import, and checking a certificate never needs it.

    return cpu, cpu.with_rows_as_given(scan)


def _gpu_pays(scan: Scan) -> bool:
    n_columns = scan.rows.shape[1]
    is_started = standing.has_worked or isinstance(scan.rows, DeviceRows)
    least = _VALUES_WORTH_A_STARTED_GPU if is_started else _VALUES_WORTH_STARTING_A_GPU
    return (
        n_columns > _MOST_COLUMNS_FOR_A_TREE
        and len(scan.queries) >= _LEAST_QUERIES
        and not standing.has_failed
        and len(scan.queries) * len(scan.rows) * n_columns >= least * scan.execution.n_threads
        and find_spec("cupy") is not None
        and _share_in_one_group(scan) >= _LEAST_SHARE_IN_ONE_GROUP
    )


def _share_in_one_group(scan: Scan) -> float:
    """Estimate the share of pairs whose query and row belong to the same group."""
    if scan.query_keys is None or scan.row_keys is None:
        return 1.0
    queries, rows = (keys[:: -(-len(keys) // 1000)] for keys in (scan.query_keys, scan.row_keys))
    return float((queries[:, None] == rows).mean())
