"""Numba's compiler without the work whose result no kernel uses.

Numba optimises every function twice and turns it into machine code, and then does so again inside each of
its callers. An inner function only ever runs inlined, so here it is linked and optimised only in its kernel.
"""

import gc
from typing import Any

from numba.core import typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags

from .lowering import InnerLowering, KernelLowering, call_of_inner
from .resolving import RememberedTypes

_DEFAULTS = Flags().values()
_UNUSED_PASSES = (
    untyped_passes.WithLifting,
    untyped_passes.InlineClosureLikes,
    untyped_passes.MakeFunctionToJitFunction,
    untyped_passes.InlineInlinables,
    untyped_passes.FindLiterallyCalls,
    untyped_passes.LiteralUnroll,
    typed_passes.NopythonRewrites,
    typed_passes.AnnotateTypes,
)
"""No kernel has a `with`, a closure, a comprehension, an array expression or `literal_unroll`."""


class _Flags(Flags):  # type: ignore[misc]
    def values(self) -> Any:
        """Return all flags at once. Each overload look-up compares them, and Numba reads them one by one."""
        return _DEFAULTS | self._values


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    _linking_libraries: list[Any]

    def _optimize_functions(self, module: Any) -> None:
        """Skip the passes over each function. Those over the whole module do the same work."""
        module.data_layout = self._codegen._data_layout

    def add_linking_library(self, library: Any) -> None:
        """Link the callees of an inner function too. A callee must follow every one of its callers."""
        library._ensure_finalized()
        needed = [library, *getattr(library, "callees", ())]
        self._linking_libraries = [old for old in self._linking_libraries if old not in needed] + needed


class _LeanLibrary(_KernelLibrary):
    def add_ir_module(self, module: Any) -> None:
        """Leave unoptimised the wrapper that unpacks the arguments from Python."""
        for function in module.functions:
            if function.name.startswith("_ZN7cpython"):
                function.attributes.update(["noinline", "optnone"])
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        """Skip the first round of passes, which serves only to prune the counting of references."""
        made = self._codegen._module_pass_manager()
        manager, *builder = made if isinstance(made, tuple) else [made]  # Numba 0.61 has no builder.
        manager.run(self._final_module, *builder)


class _InnerLibrary(_KernelLibrary):
    def finalize(self) -> None:
        self.callees, self._finalized = self._linking_libraries, True


class KernelCompiler(Compiler):  # type: ignore[misc]
    _lowering = KernelLowering

    def _library(self) -> type[_KernelLibrary]:
        return _KernelLibrary if self.state.flags.nrt else _LeanLibrary

    def define_pipelines(self) -> Any:
        (manager,) = super().define_pipelines()
        # Legalization marks where each variable ends, which matters only if references are counted.
        unused = (*_UNUSED_PASSES, None if self.state.flags.nrt else typed_passes.IRLegalization)
        manager.passes = [
            (self._lowering if step is typed_passes.NativeLowering else step, title)
            for step, title in manager.passes
            if step not in unused
        ]
        return [manager]

    def compile_extra(self, function: Any) -> Any:
        self.state.flags = _Flags(self.state.flags)
        self.state.typingctx = RememberedTypes(self.state.typingctx)
        self.state.library = self._library()(self.state.targetctx.codegen(), function.__qualname__)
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
    _lowering = InnerLowering

    def _library(self) -> type[_KernelLibrary]:
        return _InnerLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.flags.no_compile = True
        compiled = super().compile_extra(function)
        # Callers find the code by its entry point, which must be a built-in function of its own.
        entry_point, call = object().__sizeof__, call_of_inner(compiled.fndesc, compiled.library)
        compiled.target_context._defns[entry_point].append(call, call.signature)
        return compiled._replace(entry_point=entry_point)
