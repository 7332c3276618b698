"""Vector types and instructions for kernels.

vectors.py         has the operations that LLVM compiles well for every processor
instructions.py    has dot products and sums of differences in AVX2 or AVX-512, with portable forms
"""
