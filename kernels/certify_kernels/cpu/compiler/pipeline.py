"""Numba's compiler without the work whose result no kernel uses.

Numba optimises every function twice and turns it into machine code, and then does so again inside each of
its callers. An inner function only ever runs inlined, so its own machine code is never needed.

Much of the remaining time is LLVM's, so the lowering gives it less code. An element of an array is read or
written in a few instructions, where Numba emits dozens. A loop of unknown length is not unrolled: ours are
short or already fill the registers, so unrolling only slows them.
"""

import gc
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, Flags
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering, NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes

_DEFAULTS = Flags().values()


class _Flags(Flags):  # type: ignore[misc]
    def values(self) -> Any:
        """Return all flags at once. Each overload look-up compares them, and Numba reads them one by one."""
        return _DEFAULTS | self._values


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Skip the passes over each function. Those over the whole module do the same work."""
        module.data_layout = self._codegen._data_layout


class _InnerLibrary(_KernelLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class KernelCompiler(Compiler):  # type: ignore[misc]
    _library = _KernelLibrary

    def define_pipelines(self) -> Any:
        """Drop the rewriting passes: no kernel has a closure, a comprehension or an array expression."""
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


class _Lower(Lower):  # type: ignore[misc]
    def init(self) -> None:
        super().init()
        self._offsets = {id(block): offset for offset, block in self.blocks.items()}
        self._loops: dict[int, Any] = {}

    def post_block(self, block: Any) -> None:
        """Mark each loop that this block closes, so that LLVM does not unroll it."""
        super().post_block(block)
        for start in block.terminator.get_targets():
            if start <= self._offsets[id(block)]:
                if start not in self._loops:
                    hint = self.module.add_metadata(["llvm.loop.unroll.runtime.disable"])
                    node = self._loops[start] = ir.MDValue(self.module, [], str(len(self.module.metadata)))
                    node.operands = node, hint  # LLVM knows a loop by a node that starts with itself.
                self.builder.block.terminator.set_metadata("llvm.loop", self._loops[start])

    def lower_getitem(self, result_type: Any, expression: Any, array: Any, index: Any, signature: Any) -> Any:
        if (address := self._address(array, index)) is None:
            return super().lower_getitem(result_type, expression, array, index, signature)
        dtype = self.typeof(array.name).dtype
        value = self.context.unpack_value(self.builder, dtype, address)
        return self.context.cast(self.builder, value, dtype, result_type)

    def lower_setitem(self, array: Any, index: Any, value: Any, signature: Any) -> Any:
        if (address := self._address(array, index)) is None:
            return super().lower_setitem(array, index, value, signature)
        dtype = self.typeof(array.name).dtype
        return self.context.pack_value(self.builder, dtype, self._cast_var(value, dtype), address)

    def _address(self, array: Any, index: Any) -> Any:
        """Return the element's address if the array is in C order and each index is an integer."""
        array_type, index_type, builder = self.typeof(array.name), self.typeof(index.name), self.builder
        is_tuple = isinstance(index_type, types.BaseTuple)
        kinds = list(index_type) if is_tuple else [index_type]
        is_plain = isinstance(array_type, types.Array) and array_type.layout == "C" and array_type.aligned
        if not is_plain or [isinstance(kind, types.Integer) for kind in kinds] != [True] * array_type.ndim:
            return None
        if self.context.enable_boundscheck:
            return None
        model, fields = self.context.data_model_manager[array_type], self.loadvar(array.name)
        shape, places, offset = model.get(builder, fields, "shape"), self.loadvar(index.name), None
        for axis, kind in enumerate(kinds):
            given = builder.extract_value(places, axis) if is_tuple else places
            place, length = (
                self.context.cast(builder, given, kind, types.intp),
                builder.extract_value(shape, axis),
            )
            if kind.signed:
                is_from_end = builder.icmp_signed("<", place, place.type(0))
                place = builder.select(is_from_end, builder.add(place, length), place)
            offset = place if offset is None else builder.add(builder.mul(offset, length), place)
        return builder.gep(model.get(builder, fields, "data"), [offset])


@register_pass(mutates_CFG=True, analysis_only=False)
class DirectLowering(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "certify_lowering", _Lower
