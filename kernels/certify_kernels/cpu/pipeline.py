"""Numba's compiler, less the work whose result no kernel uses.

Numba optimises every function twice and turns it into machine code, and then does so again inside each of
its callers. An inner function only ever runs inlined, so its own machine code is never needed.
"""

import gc
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

from .lowering import DirectLowering

_DEFAULTS = Flags().values()


class _Flags(Flags):  # type: ignore[misc]
    def values(self) -> Any:
        """Each look-up of an overload compares these, and Numba would read them one property at a time."""
        return _DEFAULTS | self._values


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole module do all that those over each function would."""
        module.data_layout = self._codegen._data_layout


class _InnerLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(Compiler):  # type: ignore[misc]
    _library = _KernelLibrary

    def define_pipelines(self) -> Any:
        """No kernel has a closure, a comprehension or an expression of whole arrays to rewrite."""
        (manager,) = super().define_pipelines()
        manager.passes = [
            (DirectLowering if step is NativeLowering else step, title)
            for step, title in manager.passes
            if step not in (NopythonRewrites, InlineClosureLikes)
        ]
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        self.state.flags = _Flags(self.state.flags)
        self.state.library = self._library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        # Compiling makes millions of objects, and each full collection visits those of every loaded library.
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_collecting:
                gc.enable()


class InnerCompiler(KernelCompiler):
    _library = _InnerLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = True
        compiled = super().compile_extra(function)
        # Callers find the code by its entry point, which must be a built-in function of its own.
        entry_point = object().__sizeof__
        compiled.target_context.insert_user_function(entry_point, compiled.fndesc, [compiled.library])
        return compiled._replace(entry_point=entry_point)
