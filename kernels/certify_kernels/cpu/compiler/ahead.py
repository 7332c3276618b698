"""Compiling a kernel into the cache in a second process, while this one does other work.

A thread would not do, since Numba holds the interpreter's lock and one of its own while it compiles.
"""

import atexit
import os
import pickle
import subprocess
import sys
from contextlib import suppress
from importlib import import_module
from threading import Thread
from typing import Any

import numba

from .delay import compiles_at_once

_PROGRAM = f"import gc; gc.disable(); from {__name__} import serve; serve()"


def compile_ahead(kernel: Any, *examples: Any) -> bool:
    """Start to compile a kernel for arguments like these, unless it is in the cache. Say if it started.

    Its first call waits for that. If the second process fails, the call compiles the kernel as usual.
    """
    signature, stored = tuple(map(numba.typeof, examples)), kernel._cache
    if compiles_at_once() or stored.compiler or not stored.lacks(signature, kernel.targetctx):
        return False
    with suppress(OSError):
        # With -P, no module is imported from the working directory, which may hold a stranger's files.
        stored.compiler = process = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )
        atexit.register(process.communicate)  # This closes its input, and waits.
        pickle.dump((kernel.__module__, kernel.__name__, signature), process.stdin)  # type: ignore[arg-type]
    return stored.compiler is not None


def serve() -> None:
    """Compile the kernel that the input names. Exit as soon as the input closes, however its writer ends."""
    module, name, signature = pickle.load(sys.stdin.buffer)

    def exit_at_end_of_input() -> None:
        os.read(sys.stdin.fileno(), 1)
        os._exit(1)

    Thread(target=exit_at_end_of_input, daemon=True).start()
    getattr(import_module(module), name).compile(signature)
    os._exit(0)
