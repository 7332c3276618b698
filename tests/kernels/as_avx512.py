"""A plugin that runs the AVX-512 kernels on any processor: python -m pytest -p tests.kernels.as_avx512

The kernels are told that they have it, and its three instructions are written out in portable code.
"""

from importlib import import_module

from llvmlite import ir
from numba.core.codegen import CPUCodegen

describe = CPUCodegen.magic_tuple
# This is also part of the cache's key, so these kernels are kept apart from the real ones.
CPUCodegen.magic_tuple = lambda self: (*describe(self)[:2], f"{describe(self)[2]},+avx512bw,+avx512vnni")
instructions = import_module("certify_kernels.cpu.simd.instructions")


def written_out(builder, name, vectors, result_bits):
    def widened(vector, bits, extend):
        lanes = vector.type.count * vector.type.element.width // bits
        narrow = builder.bitcast(vector, ir.VectorType(ir.IntType(bits), lanes))
        return extend(narrow, ir.VectorType(ir.IntType(result_bits), lanes))

    def added(terms, run):
        return instructions._sums_of_neighbours(builder, terms, run)

    assert vectors[0].type.count * vectors[0].type.element.width % 512 == 0
    match name.removeprefix("llvm.x86.avx512."):
        case "pmaddw.d.512":
            return added(builder.mul(*(widened(vector, 16, builder.sext) for vector in vectors)), 2)
        case "vpdpbusd.512":
            products = builder.mul(widened(vectors[1], 8, builder.zext), widened(vectors[2], 8, builder.sext))
            return builder.add(vectors[0], added(products, 4))
        case "psad.bw.512":
            a, b = (widened(vector, 8, builder.zext) for vector in vectors)
            return added(
                builder.select(builder.icmp_signed(">", a, b), builder.sub(a, b), builder.sub(b, a)), 8
            )
    raise AssertionError(f"{name} is no AVX-512 instruction")


instructions._by_registers = written_out
