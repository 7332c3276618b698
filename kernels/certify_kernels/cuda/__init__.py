"""The GPU's back end: CUDA C++, launched through CuPy. Importing it does not import CuPy."""
