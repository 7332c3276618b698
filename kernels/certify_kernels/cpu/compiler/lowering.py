"""Numba's translation to LLVM, changed to write less code, since LLVM's time grows with what it is given.

An element of an array is read or written in a few instructions, where Numba emits dozens. A variable that is
assigned once needs no memory. An inner function takes its tuples whole, and not field by field. A loop of
unknown length is not unrolled: ours are short or already fill the registers, so unrolling only slows them.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.analysis import compute_cfg_from_blocks
from numba.core.compiler_machinery import register_pass
from numba.core.imputils import user_function
from numba.core.ir import UNDEFINED, Assign
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

from .resolving import RememberedTypes


class _WholeValues:
    """Stands in for Numba's `ArgPacker`, and passes each argument as it is."""

    def __init__(self, context: Any, kinds: Any) -> None:
        self.argument_types = tuple(map(context.get_value_type, kinds))

    def as_arguments(self, builder: Any, values: Any) -> Any:
        return values

    from_arguments = as_arguments

    def assign_names(self, values: Any, names: Any) -> None:
        pass


def _for_inner(context: Any) -> Any:
    return context.subtarget(get_arg_packer=partial(_WholeValues, context))


def call_of_inner(description: Any, library: Any) -> Any:
    """Return the function that emits a call of an inner function."""
    usual = user_function(description, [library])

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return usual(_for_inner(context), builder, signature, values)

    vars(emit).update(vars(usual))
    return emit


class _Lower(Lower):  # type: ignore[misc]
    def init(self) -> None:
        super().init()
        self._offsets = {id(block): offset for offset, block in self.blocks.items()}
        self._loops: dict[int, Any] = {}
        self._types = RememberedTypes(self.context.typing_context)

    def _find_singly_assigned_variable(self) -> None:
        """Keep a variable out of memory if its one assignment comes before all its uses, in any block."""
        if self.context.enable_nrt:  # References are released in blocks that the assignment may not reach.
            return super()._find_singly_assigned_variable()  # type: ignore[no-any-return]
        dominators = compute_cfg_from_blocks(self.func_ir.blocks).dominators()
        homes: dict[str, int] = {}
        in_memory: set[str] = set()
        for offset, block in self.blocks.items():  # This is the order in which they are lowered.
            for line in block.body:
                names = [variable.name for variable in line.list_vars()]
                if isinstance(line, Assign):
                    names.remove(line.target.name)
                in_memory.update(name for name in names if homes.get(name) not in dominators.get(offset, ()))
                if isinstance(line, Assign):
                    if line.target.name in homes:
                        in_memory.add(line.target.name)
                    homes[line.target.name] = offset
        self._singly_assigned_vars = homes.keys() - in_memory
        self._blk_local_varmap: dict[str, Any] = {}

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

    def lower_binop(self, result_type: Any, expression: Any, operator: Any) -> Any:
        if expression.static_lhs is not UNDEFINED or expression.static_rhs is not UNDEFINED:
            return super().lower_binop(result_type, expression, operator)
        signature, function = self.fndesc.calltypes[expression], self._types.resolve_value_type(operator)
        values = tuple(map(self._cast_var, (expression.lhs, expression.rhs), signature.args))
        emit = self.context.get_function(
            function, self._types.resolve_function_type(function, signature.args, {})
        )
        return self.context.cast(self.builder, emit(self.builder, values), signature.return_type, result_type)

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


class _LowerInner(_Lower):
    context: Any

    def lower_normal_function(self, description: Any) -> None:
        context = self.context
        self.context = _for_inner(context)
        self.setup_function(description)
        self.extract_function_arguments()
        self.context = context  # Numba's own functions are called in the usual way.
        self.builder.position_at_end(self.lower_function_body())
        self.builder.branch(self.blkmap[self.firstblk])


@register_pass(mutates_CFG=False, analysis_only=False)
class KernelLowering(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "certify_lowering", _Lower


@register_pass(mutates_CFG=False, analysis_only=False)
class InnerLowering(NativeLowering):  # type: ignore[misc]
    _name, lowering_class = "certify_inner_lowering", _LowerInner
