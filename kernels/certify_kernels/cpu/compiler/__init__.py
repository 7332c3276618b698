"""The only way in which this package compiles with Numba.

    jit.py         has the decorators (`kernel`, `lean_kernel`, `inner`, `by_type`) and the cache on disk
    pipeline.py    changes Numba's compiler so that a first run spends less time compiling
    resolving.py   finds the types of each call once
    lowering.py    gives LLVM less code to optimise
    ahead.py       compiles a kernel in a second process
    delay.py       says when a slower substitute has cost as much as compiling would

All but the last use private parts of Numba, which is why the range of its releases is capped.
"""

from .ahead import compile_ahead
from .delay import delay_of
from .jit import Index, by_type, inner, is_loaded, kernel, lean_kernel, read_only, timing_compiler

__all__ = [
    "Index",
    "by_type",
    "compile_ahead",
    "delay_of",
    "inner",
    "is_loaded",
    "kernel",
    "lean_kernel",
    "read_only",
    "timing_compiler",
]
