"""Exact distance scans on plain arrays. The package is internal to `certify`, and promises nothing in public.

A scan compares every query with every row, and never holds the matrix of their distances. It finds the
nearest rows (`nearest_other`, `nearest_two`), the number of rows within a radius (`count_within`), or those
rows themselves (`pairs_within`). A call is dispatched like this:

    scans.py                       checks shapes, and reads both tables as the Metric asks (coordinates.py)
       |
    devices.place(scan)            picks a back end
       +-- a table is sparse ----------------------------> sparse/backend.py
       +-- "cuda", or "auto" and a GPU would be faster --> cuda/
       +-- otherwise ------------------------------------> cpu/
       |
    Scan.blocks()                  cuts the work to fit the memory limit (blocks.py, storage.py)
       |
    Backend.nearest / count / pairs, for each block
       |
    scans.py                       merges the blocks' results (results.py)

Every back end follows the distance rule in `rule.py`, so no result depends on the device, the search, the
threads or the blocks. `paired_distances` applies that rule in NumPy alone, which is all that the verifier
needs: Numba and CuPy are imported only when a scan runs.

Four parts hold compiled loops that are not scans. `coverage`, `charging` and `independent_sets` work on the
pairs that a scan has listed, and `trees` searches tree ensembles.
"""

from .execution import Execution
from .metric import Metric, NormName
from .paired import paired_distances
from .results import Nearest, Pairs, TooManyPairsError
from .rule import UnderflowError
from .scans import count_within, nearest_other, nearest_two, pairs_within
from .storage import Rows, RowSubset

__all__ = [
    "Execution",
    "Metric",
    "Nearest",
    "NormName",
    "Pairs",
    "RowSubset",
    "Rows",
    "TooManyPairsError",
    "UnderflowError",
    "count_within",
    "nearest_other",
    "nearest_two",
    "paired_distances",
    "pairs_within",
]
