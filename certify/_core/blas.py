"""Keeping NumPy's and SciPy's matrix products on one thread."""

from certify_kernels.blas import one_blas_thread as single_threaded_blas

__all__ = ["single_threaded_blas"]
