"""The CPU back end, compiled by Numba.

All three scans are one search for the rows that come before a limit. They differ only in what the collector
does with such a row: keep it and tighten the limit, add its weight, or list the pair.

    backend.nearest / count / pairs (block)
       |
       +-- collector.py     holds each query's limits and results
       +-- groups.py        orders the rows by group key
       |
    backend.choose_search   estimates the intrinsic dimension from 256 rows
       |
       +-- a small scan, until compiling pays --> brute_force.BruteForceSearch
       |
       +-- few dimensions --> kdtree.search.KDTreeSearch
       |                         +-- nearest rows -----> kdtree/nearest.py   batches, on a float32 copy
       |                         +-- counts and pairs -> kdtree/radius.py    one query at a time
       |
       +-- many dimensions -> sketch.search.SketchSearch
                                 +-- usually ----------> run, for each batch of queries
                                 +-- dense self-join --> run_symmetric, which tests each pair once
       |
    workers.py              runs the tasks on a thread pool

All searches give the same results, because faster arithmetic only settles the pairs that lie beyond a
margin, which is proved beside its code. The rest go to the distance rule, whose compiled form is in
`distances.py`. `normalisation.py` prepares rows for the cosine.

Two folders hold the tools: `compiler` is the only way in which kernels are compiled and cached, and `simd`
gives them vector types and instructions.
"""

from .backend import count, nearest, pairs
from .normalisation import with_rows_as_given

__all__ = ["count", "nearest", "pairs", "with_rows_as_given"]
