"""Less code for LLVM to work on than Numba would give it, which is much of the time to compile.

One number of an array is read or written in a few instructions, where Numba emits dozens. And a loop of
unknown length is not unrolled: ours are short or already fill the registers, so that only slows them.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering


class _Lower(Lower):  # type: ignore[misc]
    def init(self) -> None:
        super().init()
        self._offsets = {id(block): offset for offset, block in self.blocks.items()}
        self._loops: dict[int, Any] = {}

    def post_block(self, block: Any) -> None:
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
        """None unless the array is in C order and each axis has an integer."""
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
